"""Score a checkpoint of maddpg.py against two baselines: python tools/score_team.py runs/mine/last.pt"""

from plain_offline_rl.online_tasks.score_team import main
from plain_offline_rl.streams import escape_unprintable

if __name__ == "__main__":
    escape_unprintable()
    main()
