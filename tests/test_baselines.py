"""What is particular to ReBRAC, FQL and GCIQL, and what their traces skip."""

import math

import numpy as np
import pytest
import torch
from torch import nn

import fql
import gciql
import rebrac
from helpers import (
    TINY,
    load_tensors,
    make_agent,
    prepared,
    random_columns,
    random_tensors,
    refusal,
    spaces,
    write,
)
from traces import replay


def test_fqls_trace_with_the_minimum_of_the_critics_replays(monkeypatch):
    assert max(replay(fql, monkeypatch, name="fql_min")) < 1e-9


def linear_layers(net):
    return [layer for layer in net.modules() if isinstance(layer, nn.Linear)]


def assert_uniform(weight, bound):
    assert 0.95 * bound < weight.abs().max() <= bound
    assert weight.abs().mean().item() == pytest.approx(bound / 2, rel=0.15)


def test_rebrac_starts_with_small_outputs():
    agent = make_agent(rebrac, random_tensors(), hidden_sizes=(256, 256, 256))
    for net, bound in [(agent.actor, 1e-3), (agent.critics[0], 3e-3), (agent.critics[1], 3e-3)]:
        *hidden, output = linear_layers(net)
        for layer in hidden:
            assert_uniform(layer.weight, layer.in_features**-0.5)
            assert (layer.bias == 0.1).all()
        assert_uniform(output.weight, bound)
        assert 0 < output.bias.abs().max() <= bound


@pytest.mark.only("fql", "gciql")
def test_glorot_weights_and_zero_biases(script):
    agent = make_agent(script, random_tensors(), hidden_sizes=(256, 256))
    for layer in linear_layers(agent):
        gain = 0.1 if script is gciql and layer is agent.actor.net[-1] else 1
        assert_uniform(layer.weight, gain * math.sqrt(6 / (layer.in_features + layer.out_features)))
        assert not layer.bias.any()


@pytest.mark.parametrize("stores_next_observations", [False, True])
def test_rebracs_next_action_is_never_another_episodes_unless_it_is_multiplied_by_zero(stores_next_observations):
    columns = random_columns()  # rows 9, 29 and 49 are terminations, and 19, 39 and 59 time limits
    columns["actions"][:, 0] = np.arange(60) / 64
    if stores_next_observations:
        columns["next_observations"] = np.roll(columns["observations"], -1, 0)
    args = rebrac.Args(reward_scale=100.0, device="cpu")
    data = rebrac.prepare(load_tensors(rebrac, write("data.npz", columns), args)[0], args)
    rows = (64 * data["actions"][:, 0]).long()
    assert rows.tolist() == [row for row in range(60) if row % 20 < (19 if stores_next_observations else 18)]
    assert rows[data["terminals"] == 1].tolist() == [9, 29, 49]
    np.testing.assert_array_equal(data["next_actions"], columns["actions"][rows + 1])
    np.testing.assert_allclose(data["rewards"], 100 * columns["rewards"][rows])


@pytest.mark.parametrize(
    ("module", "cause"), [(rebrac, "--critic-bc-coef 0"), (gciql, "shuffled")], ids=["rebrac", "gciql"]
)
def test_a_shuffled_file_is_refused_where_the_order_matters(module, cause):
    columns = random_columns() | {"next_observations": random_columns(seed=1)["observations"]}
    assert cause in refusal(module, *TINY, "--env", "none", "--dataset", write("data.npz", columns))


def test_rebrac_clips_the_target_action_to_the_range():
    data, seen = prepared(rebrac), []
    agent = make_agent(rebrac, data, policy_noise=5.0, noise_clip=5.0)
    agent.critics_target[0].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][:, -3:]))
    agent.update(data, False)
    assert (seen[0].min(), seen[0].max()) == (-1, 1)


@pytest.mark.only("rebrac", "fql")
@pytest.mark.parametrize(("terminal", "value"), [(0, 10), (1, 1)])
def test_only_terminations_stop_bootstrapping(script, terminal, value):
    data = prepared(script)
    data = {key: column if "actions" in key else torch.zeros_like(column) for key, column in data.items()}
    data["rewards"] += 1
    data["terminals"] += terminal
    settings = {"critic_bc_coef": 0.0} if script is rebrac else {"flow_steps": 1}
    agent = make_agent(script, data, discount=0.9, tau=0.5, critic_lr=1e-2, actor_lr=0.0, **settings)
    for step in range(1, 601):
        metrics = agent.update(data, *agent.schedule(step))
    assert metrics["q_mean"].item() == pytest.approx(value, rel=0.05)


def test_fql_clips_actions_and_shifts_rewards():
    data = {"actions": torch.tensor([[-1.0, 0.5, 3.0]]), "rewards": torch.tensor([1.0])}
    data = fql.prepare(data, fql.Args(reward_shift=-1.0))
    assert torch.equal(data["actions"], torch.tensor([[-0.99999, 0.5, 0.99999]]))
    assert data["rewards"].item() == 0


def test_fqls_normalised_q_loss_is_free_of_the_critics_scale():
    def actor_gradient(scale, normalize):
        agent = make_agent(fql, data := prepared(fql), alpha=0.0, normalize_q_loss=normalize)
        for critic in agent.critics:
            critic[-1].weight.data *= scale
            critic[-1].bias.data.fill_(10 * scale)  # Q is positive, so a gradient through the divisor would cancel all
        agent.update(data)
        return agent.actor.net[0].weight.grad

    assert actor_gradient(1, True).abs().max() > 1e-4
    torch.testing.assert_close(actor_gradient(64, True), actor_gradient(1, True))
    torch.testing.assert_close(actor_gradient(64, False), 64 * actor_gradient(1, False))


def test_fql_acts_on_fresh_standard_noise():
    agent, seen = make_agent(fql, random_tensors()).eval(), []
    agent.actor.net.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][:, -3:]))
    for _ in range(2):
        agent.actor(torch.zeros(5000, 11))
    assert not torch.equal(*seen)
    assert (seen[0].mean().item(), seen[0].std().item()) == pytest.approx((0, 1), abs=0.03)


def goals_of_one_row(row, **settings):
    """Batches from ten trajectories of 100 rows, whose observations are their numbers, cut down to one row's."""
    rows = torch.arange(1000.0)[:, None]
    data = {"observations": rows, "actions": rows, "next_observations": rows + 1}
    args = gciql.Args(**settings)
    data = gciql.prepare(data | {"episode_ends": (rows[:, 0] % 100 == 99).float()}, args)
    torch.manual_seed(0)
    batch = gciql.sample(data, 2_000_000, args)
    chosen = batch["observations"][:, 0] % 100 == row
    start = batch["observations"][chosen, 0]
    return {key: column[chosen].flatten() for key, column in batch.items()}, start


def test_value_goals_are_the_row_a_later_one_or_any():
    batch, start = goals_of_one_row(50, discount=0.9)
    ahead = batch["value_goals"] - start
    any_row = 0.3 / 1000
    for steps, chance in [(0, 0.2), (1, 0.5 * 0.1), (2, 0.5 * 0.09), (49, 0.5 * 0.9**48)]:
        assert (ahead == steps).float().mean().item() == pytest.approx(
            chance + any_row, abs=4 * (chance / 20_000) ** 0.5
        )
    assert ((ahead < 0) | (ahead > 49)).float().mean().item() == pytest.approx(950 * any_row, abs=0.013)
    assert torch.equal(batch["masks"], (ahead != 0).float())
    assert torch.equal(batch["rewards"], -batch["masks"])


@pytest.mark.parametrize(("row", "shares"), [(95, [0, 1 / 6, 1 / 3, 1 / 3, 1 / 6]), (98, [0, 1]), (99, [1])])
def test_actor_goals_are_later_in_the_trajectory(row, shares):
    batch, start = goals_of_one_row(row)
    counts = (batch["actor_goals"] - start).long().bincount()
    assert (counts / counts.sum()).tolist() == pytest.approx(shares, abs=0.013)


def test_gciql_never_bootstraps_from_another_episode():
    columns = random_columns(obs_dim=1) | {"observations": np.arange(60)}  # 10 x episode + t
    data, _ = load_tensors(gciql, write("data.npz", columns), gciql.Args(device="cpu"), spaces(obs_dim=1))
    assert torch.equal(data["observations"] // 10, data["next_observations"] // 10)
    assert torch.equal((data["next_observations"] - data["observations"])[:, 0], 1 - data["terminals"])


def test_actor_goals_may_be_any_row():
    batch, start = goals_of_one_row(99, actor_random_goals=0.5)
    assert (batch["actor_goals"] == start).float().mean().item() == pytest.approx(0.5, abs=0.014)


@pytest.mark.parametrize(
    ("module", "env", "expected"),
    [
        (rebrac, "hopper-medium-replay-v2", {"actor_bc_coef": 0.05, "critic_bc_coef": 0.5, "batch_size": 1024}),
        (rebrac, "d4rl/antmaze-large-play-v2", {"critic_bc_coef": 0.001, "reward_scale": 100, "discount": 0.999}),
        (rebrac, "antmaze-large-navigate-singletask-v0", {"reward_scale": 1, "actor_bc_coef": 0.003}),
        (fql, "antmaze-giant-navigate-singletask-task3-v0", {"q_agg": "min", "discount": 0.995, "reward_shift": 0}),
        (fql, "antmaze-large-play-v2", {"alpha": 3, "reward_shift": -1, "max_timesteps": 500_000}),
        (gciql, "pointmaze-giant-stitch-v0", {"alpha": 0.003, "discount": 0.995, "actor_random_goals": 0.5}),
        (gciql, "antmaze-large-explore-v0", {"alpha": 0.01, "actor_random_goals": 1}),
        (gciql, "cube-single-noisy-v0", {"alpha": 0.03, "discount": 0.99}),
    ],
)
def test_the_id_selects_the_tuned_settings(module, env, expected, capsys):
    args = module.parse_args(["--env", env])
    assert expected.items() <= vars(args).items()
    module.prepare(random_tensors(), args)
    assert "Untuned" not in capsys.readouterr().out


@pytest.mark.parametrize(("module", "flag"), [(rebrac, "--actor-bc-coef"), (fql, "--alpha"), (gciql, "--alpha")])
def test_a_run_without_tuned_settings_names_the_flag_to_tune(module, flag, capsys):
    module.prepare(random_tensors(), module.parse_args(["--env", "none"]))
    assert f"tune {flag}" in capsys.readouterr().out
