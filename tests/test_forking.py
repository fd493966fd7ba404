"""The recipes of docs/forking.md work as written."""

import pytest
import torch

import td3_bc
from helpers import assert_same_run, make_agent, random_tensors, same_weights, stopping_at, train
from recipes import RECIPES, fork


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_trains_and_resumes_exactly(name):
    mine = fork(RECIPES[name])
    whole = train(mine, folder="whole")
    assert same_weights(whole, train(td3_bc, folder="original")) == (name == "A new diagnostic")
    with stopping_at(mine, 15):
        train(mine)
    assert_same_run(train(mine, "--resume"), whole)


def test_n_step_returns_stop_at_the_end_of_an_episode():
    mine, rows = fork(RECIPES["n-step returns"]), torch.arange(6.0)
    data = {
        "rewards": rows + 1,
        "next_observations": rows,
        "terminals": rows == 3,
        "episode_ends": (rows == 3) | (rows == 5),
    }
    data = mine.prepare(data, mine.Args(discount=0.5, device="cpu"))
    assert data["rewards"].tolist() == [2.75, 4.5, 5, 4, 8, 6]
    assert data["discounts"].tolist() == [0.125, 0.125, 0.25, 0.5, 0.25, 0.5]
    assert data["next_observations"].tolist() == [2, 3, 3, 3, 5, 5]
    assert data["terminals"].tolist() == [0, 1, 1, 1, 0, 0]


def test_prioritised_sampling_follows_the_priorities():
    mine = fork(RECIPES["Prioritised sampling"])
    torch.manual_seed(0)
    rows = mine.sample({"row": torch.arange(3)}, 10_000, torch.tensor([1.0, 0.0, 3.0]))["row"]
    assert rows.bincount().tolist() == pytest.approx([2500, 0, 7500], abs=200)
    assert train(mine)["agent"]["priorities"].std() > 0


def test_ten_critics_fit_iql_too():
    assert "critics_target.9.0.weight" in train(fork(RECIPES["Ten critics"], "iql.py"))["agent"]


def test_a_new_diagnostic_is_returned():
    agent = make_agent(fork(RECIPES["A new diagnostic"]), data := random_tensors())
    assert agent.update(data, False)["q_spread"] > 0
