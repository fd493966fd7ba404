"""The runs behind the results on the pages of the scripts that learn by acting."""

from typing import NamedTuple


class Check(NamedTuple):
    label: str
    env: str
    flags: str
    seeds: str = "0 1 2"
    random_rows: int = 0  # the size of its dataset of random actions, if it needs one


TEN = "0 1 2 3 4 5 6 7 8 9"
FINETUNE = "--hidden-sizes 64 64 --max-timesteps 30000 --eval-freq 5000 --eval-episodes 20 --compile --normalize False"
PENDULUM = "--max-timesteps 45000"
DDPG = "--critics 1 --policy-noise 0 --policy-freq 1"
CAR = "--hidden-sizes 64 64 --max-timesteps 40000 --warmup-steps 1000 --noise-std 0.3 --eval-freq 10000 --compile"
PUSH = "--cycle-episodes 16 --batch-size 1024 --max-timesteps 520000 --eval-freq 40000 --eval-episodes 50"
TEAM = "--max-timesteps 100000"
CARTPOLE = "--explore-start 1 --explore-end 0.05 --eval-freq 2500"
CHECKS = {  # by script
    "iql_finetune": [
        Check("25,000 steps online", "InvertedPendulum-v5", f"{FINETUNE} --offline-updates 5000", random_rows=1000),
        Check("Offline throughout", "InvertedPendulum-v5", f"{FINETUNE} --offline-updates 30000", random_rows=1000),
    ],
    "td3": [
        Check("TD3", "Pendulum-v1", f"{PENDULUM} --compile"),
        Check("DDPG", "Pendulum-v1", f"{PENDULUM} {DDPG} --compile", "0"),
        Check("Ornstein-Uhlenbeck noise", "MountainCarContinuous-v0", f"{CAR} --noise ou"),
        Check("Gaussian noise", "MountainCarContinuous-v0", CAR),
    ],
    "her": [
        Check("HER", "FetchReach-v4", ""),
        Check("No relabelling", "FetchReach-v4", "--strategy none"),
        Check("HER", "FetchPush-v4", f"{PUSH} --compile", "0"),
    ],
    "maddpg": [
        Check("MADDPG", "simple_spread_v4", TEAM),
        Check("Actors' rate 0", "simple_spread_v4", "--max-timesteps 30000 --actor-lr 0"),
        Check("MADDPG", "simple_speaker_listener_v4", TEAM),
        Check("Actors' rate 0", "simple_speaker_listener_v4", "--max-timesteps 30000 --actor-lr 0"),
    ],
    "sarsa": [
        Check("SARSA", "CliffWalking-v1", "", TEN),
        Check("Expected SARSA", "CliffWalking-v1", "--method expected_sarsa", TEN),
        Check("Q-learning", "CliffWalking-v1", "--method q_learning", TEN),
        Check("Neural SARSA", "CartPole-v1", CARTPOLE),
    ],
}
