"""Actions that are locked, whole numbers, or masked."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box

import maddpg
import sarsa
import td3
import td3_bc
import toys
from acting import run_tiny
from helpers import random_columns, refusal, train, write

pytestmark = pytest.mark.filterwarnings("ignore:.*Overriding environment", "ignore:.*maximum and minimum values")


class Strict(toys.Aim):
    def __init__(self, space):
        super().__init__()
        self.action_space = space

    def step(self, action):
        assert self.action_space.contains(action)
        return super().step(action[:1])


def register(space):
    gym.register("Strict-v0", Strict, max_episode_steps=7, kwargs={"space": space})
    return "test_action_spaces:Strict-v0"


def test_a_locked_action_trains_and_keeps_exactly_its_value():
    task = register(Box(np.float32([-1, 0.3]), np.float32([1, 0.3])))
    columns = random_columns(obs_dim=2, action_dim=2)
    columns["actions"][:, 1] = 0.3
    train(td3_bc, "--env", task, "--dataset", write("data.npz", columns))
    run_tiny(td3, f"--env {task}", "online")
    for script, folder in [(td3_bc, "run"), (td3, "online")]:
        assert (script.load_policy(f"{folder}/last.pt")(columns["observations"])[:, 1] == np.float32(0.3)).all()


def test_a_box_of_whole_numbers_is_refused(monkeypatch):
    whole = Box(0, 5, (1,), np.int64)
    team = toys.Signal()
    team.action_space = lambda _: whole
    monkeypatch.setattr(toys, "parallel_env", lambda: team)
    for script, task in [(td3, register(whole)), (td3_bc, register(whole)), (maddpg, "toys:parallel_env")]:
        assert "round the action in its step" in refusal(script, "--env", task)


class Masked(toys.Signal):
    """The speaker's info has a mask, which forbids a word from step `start` on."""

    def __init__(self, start):
        super().__init__()
        self.start = start

    def masked(self, *result):
        result[-1]["speaker"] = {"action_mask": np.int8([1, 1, self.time < self.start])}
        return result

    def reset(self, seed=None):
        return self.masked(*super().reset(seed))

    def step(self, actions):
        return self.masked(*super().step(actions))


def test_a_teams_mask_is_refused_as_soon_as_it_forbids_a_player_an_action(monkeypatch):
    monkeypatch.setattr(toys, "parallel_env", lambda: Masked(0))
    assert "action_mask forbids" in refusal(maddpg, "--env", "toys:parallel_env")
    monkeypatch.setattr(toys, "parallel_env", lambda: Masked(1))
    with pytest.raises(SystemExit, match="action_mask forbids"):
        run_tiny(maddpg, "--env toys:parallel_env", "later")
    monkeypatch.setattr(toys, "parallel_env", lambda: Masked(2))  # when the episode is over
    assert run_tiny(maddpg, "--env toys:parallel_env")["evals"][-1]["step"] == 120


def test_sarsa_refuses_a_mask_in_the_observation_but_takes_taxis_hint():
    def masked():
        env = gym.make("FrozenLake-v1")
        space = gym.spaces.Dict(state=env.observation_space, action_mask=gym.spaces.MultiBinary(4))
        mask = np.int8([1, 0, 1, 1])
        return gym.wrappers.TransformObservation(env, lambda state: {"state": state, "action_mask": mask}, space)

    gym.register("Masked-v0", masked)
    with pytest.raises(SystemExit, match="action_mask forbids"):
        run_tiny(sarsa, "--env test_action_spaces:Masked-v0", "masked")
    assert not sarsa.make_env("Taxi-v4", slip=0.1).reset(seed=0)[1]["action_mask"].all()
