"""Score a checkpoint of maddpg.py against two baselines: python tools/score_team.py runs/mine/last.pt"""

from plain_offline_rl.scoring.score_team import main

if __name__ == "__main__":
    main()
