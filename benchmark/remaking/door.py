"""door-human-v1: DAPG's 25 demonstrations, replayed with clipped actions as D4RL did."""

from pathlib import Path

import numpy as np

from plain_offline_rl.contract import Arrays
from plain_offline_rl.tasks.envs import make_env
from remaking.sources import read_arrays


def make(env_id: str, sources: Path) -> Arrays:
    demos = read_arrays(sources, "door.npz")
    actions = demos["actions"].clip(-1, 1)
    ends = demos["lengths"].cumsum()
    hand = make_env(env_id).unwrapped
    hand.reset(seed=0)
    observations = []
    rewards = []
    for i, episode in enumerate(np.split(actions, ends[:-1])):
        hand.model.body("frame").pos = demos["door_body_pos"][i]
        hand.set_state(demos["qpos"][i], demos["qvel"][i])
        obs = hand._get_obs()
        for action in episode:
            observations.append(obs)
            obs, reward, *_ = hand.step(action)
            rewards.append(reward)
    return {
        "observations": np.array(observations, np.float32),
        "actions": actions.astype(np.float32),
        "rewards": np.array(rewards, np.float32),
        "terminals": np.zeros(len(actions), bool),
        "timeouts": np.isin(np.arange(len(actions)), ends - 1),
    }
