"""sarsa.py against the book's cliff, and against exact values."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import sarsa
from acting import run, run_tiny, stopping_before_saving
from helpers import assert_same_run, refusal
from offline_tasks import tables
from plain_offline_rl.online_tasks.discrete import DiscreteTask

DEEP_SEA = "--env offline_tasks.tables:DeepSea-v0 --discount 0.9 --eval-freq 100000"


@pytest.mark.parametrize("method", ["sarsa", "q_learning"])
def test_sarsa_keeps_off_the_cliffs_edge_and_q_learning_walks_it(method):
    last = run(sarsa, f"--method {method} --max-timesteps 40000 --eval-freq 40000")["evals"][-1]
    assert last["return_mean"] in ([-15, -17] if method == "sarsa" else [-13])
    assert (last["training_return"] > -30) == (method == "sarsa")


@pytest.mark.parametrize(("method", "epsilon"), [("q_learning", 0), ("expected_sarsa", 0.9)])
def test_the_table_converges_to_value_iteration(method, epsilon):
    last = run(sarsa, f"{DEEP_SEA} --method {method} --explore-start 0.9 --alpha 1 --max-timesteps 5000")
    reachable = [5 * row + column for row in range(5) for column in range(row + 1)]
    exact = tables.value_iteration(tables.deep_sea(), 0.9, epsilon)
    np.testing.assert_allclose(last["agent"]["table"][reachable], exact[reachable], rtol=0, atol=1e-12)


def test_sarsa_learns_its_own_policys_values_on_a_slippery_chain():
    flags = "--env offline_tasks.tables:NChain-v0 --discount 0.5 --explore-start 0.8 --max-episode-steps 20"
    table = run(sarsa, f"{flags} --alpha 0.02 --max-timesteps 20000 --eval-freq 20000")["agent"]["table"].numpy()
    own, optimal = (tables.value_iteration(tables.n_chain(), 0.5, epsilon) for epsilon in (0.8, 0))
    assert abs(table - own).mean() < 0.3 < abs(table - optimal).mean()


def test_value_iteration_gives_known_values():
    assert tables.value_iteration(gym.make("CliffWalking-v1").unwrapped.P, 1)[36].max() == -13
    assert tables.value_iteration(tables.deep_sea(), 1)[0, 1] == pytest.approx(0.99)
    for table in (tables.river_swim(), tables.n_chain()):
        assert tables.as_arrays(table)[0].sum(2) == pytest.approx(1)
        assert (tables.value_iteration(table, 0.99).argmax(1) == (len(table) == 6)).all()


@pytest.mark.parametrize("lr", [1e-3, 0])
def test_the_network_learns_cartpole_unless_it_is_frozen(lr):
    flags = "--explore-start 1 --explore-end 0.05 --explore-decay 4000 --eval-freq 2000"
    flags += f" --max-timesteps {12000 if lr else 2000}"
    evals = run(sarsa, f"--env CartPole-v1 {flags} --eval-episodes 3 --lr {lr}")["evals"]
    assert (np.mean([row["return_mean"] for row in evals[-3:]]) > 100) == (lr > 0)


@pytest.mark.parametrize("method", ["sarsa", "q_learning"])
def test_sarsa_alone_takes_the_action_that_it_bootstrapped_from(monkeypatch, method):
    rows = []
    monkeypatch.setattr(sarsa.Agent, "update_table", lambda _, row: rows.append(row) or {})
    run(sarsa, f"--method {method} --max-timesteps 200 --max-episode-steps 5 --slip 0.5")
    taken = np.array([a["next_action"] == b["actions"] for a, b in zip(rows, rows[1:], strict=False)])
    ends = np.arange(199) % 5 == 4
    assert (taken[~ends].all(), taken[ends].all()) == (method == "sarsa", False)
    assert not any(row["terminals"] for row in rows)
    assert any(row["next_observations"] != 36 for row in rows[4::5]), "the true last observation"
    moves_up = {row["next_observations"] for row in rows if (row["observations"], row["actions"]) == (36, 0)}
    assert moves_up == {24, 36}, "a slip is credited to the chosen action"


@pytest.mark.parametrize(("method", "value"), [("sarsa", 2), ("expected_sarsa", 3.5), ("q_learning", 4)])
def test_the_network_steps_on_the_semi_gradient(method, value):
    args = sarsa.Args(method=method, tabular=False, batch_size=1, target_freq=1, tau=1.0, discount=0.5)
    agent = sarsa.Agent({"observations": 3, "actions": 2, "is_discrete": True}, args)
    agent.network_target[-1].weight.zero_()
    agent.network_target[-1].bias.copy_(torch.tensor([2, 4]))
    q = agent.q_values(0)[1]
    row = {"observations": 0, "actions": 1, "rewards": 1, "next_observations": 2, "terminals": False}
    agent.update_network([row | {"next_action": 0, "next_chances": [0.25, 0.75]}], 1)
    assert agent.network[-1].bias.grad.tolist() == pytest.approx([0, 2 * (q - 1 - 0.5 * value)])
    torch.testing.assert_close(agent.network_target.state_dict(), agent.network.state_dict())


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(st.floats(-100, 100), min_size=1, max_size=5).map(np.array), st.floats(0.01, 50))
def test_mellowmaxs_policy_has_the_mellowmax_as_its_value(q, omega):
    mellowmax = (np.logaddexp.reduce(omega * q) - np.log(len(q))) / omega
    assert sarsa.probabilities(q, "mellowmax", omega) @ q == pytest.approx(mellowmax, abs=1e-4)


def test_ties_are_broken_at_random_and_the_uniform_draw_includes_the_greedy_action():
    for exploration in ("epsilon", "softmax", "mellowmax"):
        for parameter in (0, 0.5):
            assert sarsa.probabilities(np.zeros(4), exploration, parameter) == pytest.approx([0.25] * 4)
    assert sarsa.probabilities(np.array([0, 1, 1, 0]), "epsilon", 0.2) == pytest.approx([0.05, 0.45, 0.45, 0.05])
    assert sarsa.probabilities(2 * np.log([1, 3]), "softmax", 2) == pytest.approx([0.25, 0.75])
    assert "probability" in refusal(sarsa, "--explore-start", 2)


@pytest.mark.parametrize("env", ["Taxi-v4", "Blackjack-v1", "offline_tasks.tables:RiverSwim-v0"])
def test_a_table_resumes_exactly_on_any_discrete_task(env):
    flags = f"--env {env} --exploration mellowmax --resume"
    with stopping_before_saving(sarsa, 74):
        run_tiny(sarsa, flags)
    assert_same_run(run_tiny(sarsa, flags), run_tiny(sarsa, flags, "whole"))
    task = sarsa.make_env(env)
    assert task.action_space.contains(sarsa.load_policy("run/last.pt")(task.reset(seed=0)[0]))


@pytest.mark.parametrize("env", ["CliffWalking-v1", "FrozenLake-v1", "CartPole-v1"])
def test_gymnasiums_plain_tasks_train_as_they_would_through_the_package(monkeypatch, env):
    flags = f"--env {env} --slip 0 --max-episode-steps 20"
    wrapped = run_tiny(sarsa, flags)
    monkeypatch.setattr(sarsa, "HAS_ADDONS", False)
    assert_same_run(run_tiny(sarsa, flags, "bare"), wrapped)


def test_too_many_observations_for_a_table_go_to_the_network():
    env = gym.Env()
    env.observation_space, env.action_space = gym.spaces.MultiDiscrete([10] * 12), gym.spaces.Discrete(2)
    assert sarsa.find_shapes(DiscreteTask(env, 0)) == {"observations": 120, "actions": 2, "is_discrete": False}
