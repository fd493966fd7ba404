"""What is particular to BC, AWAC, CQL and one-step RL, and what their traces skip."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import awac
import bc
import cql
import onestep
from helpers import (
    TINY,
    assert_same_run,
    load_tensors,
    make_agent,
    prepared,
    random_columns,
    random_tensors,
    read_checkpoint,
    refusal,
    stopping_at,
    train,
    write,
)
from plain_offline_rl.files import read_csv
from traces import replay


def linear_layers(net):
    return [layer for layer in net.modules() if isinstance(layer, nn.Linear)]


def assert_orthogonal(layer, gain):
    assert torch.linalg.svdvals(layer.weight.detach()).numpy() == pytest.approx(gain, rel=1e-5)
    assert not layer.bias.any()


def assert_uniform(layer, bound):
    assert 0.9 * bound < layer.weight.abs().max() <= bound


def inputs_of(net):
    """A list that gains the input of each later call."""
    seen = []
    net.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    return seen


def shuffled_file():
    columns = random_columns() | {"next_observations": random_columns(seed=1)["observations"]}
    return write("shuffled.npz", columns)


def test_bc_takes_adams_step_on_the_mean_squared_error_at_the_cosines_rate(monkeypatch):
    monkeypatch.setattr(bc, "sample", lambda data, _: data)
    data = {key: column.double() for key, column in prepared(bc).items()}
    agent = make_agent(bc, data, dropout=0.0, max_timesteps=3).double()
    before = [param.detach().clone().requires_grad_() for param in agent.parameters()]
    w0, b0, w1, b1, w2, b2 = before
    actions = (((data["observations"] @ w0.T + b0).relu() @ w1.T + b1).relu() @ w2.T + b2).tanh()
    loss = (actions - data["actions"]).square().sum() / actions.numel()
    assert agent.update(data, *agent.schedule(2))["bc_loss"].item() == pytest.approx(loss.item(), rel=1e-12)
    for new, old, grad in zip(agent.parameters(), before, torch.autograd.grad(loss, before), strict=True):
        torch.testing.assert_close(new, old - 0.75e-3 * grad / (grad.abs() + 1e-8), rtol=0, atol=1e-9)


def test_bc_starts_orthogonal_and_drops_out_only_in_training():
    agent, obs = make_agent(bc, random_tensors()), torch.ones(8, 11)
    for layer in linear_layers(agent):
        assert_orthogonal(layer, math.sqrt(2))
    assert not torch.equal(agent.actor(obs), agent.actor(obs))
    assert torch.equal(agent.eval().actor(obs), agent.actor(obs))


@pytest.mark.parametrize(("fraction", "kept"), [(0, [4]), (0.59, [3, 4]), (0.6, [1, 3, 4]), (1, [0, 1, 2, 3, 4])])
def test_bc_keeps_the_best_episodes_by_number_and_the_later_of_equals(fraction, kept, capsys):
    """The returns are 4, 4, 3, 4 and 6. Episodes 1 and 2 meet a time limit, and the last is unfinished."""
    episode = np.repeat(range(5), [2, 4, 6, 2, 3])
    row = np.arange(17)
    columns = {"observations": np.tile(row[:, None], 11), "next_observations": np.tile(row[:, None] + 1, 11)}
    columns |= {"actions": np.ones((17, 3)), "rewards": np.array([2, 1, 0.5, 2, 2])[episode]}
    columns |= {"terminals": np.isin(row, [1, 13]), "timeouts": np.isin(row, [5, 11])}
    args = bc.Args(top_fraction=fraction, device="cpu")
    data = bc.prepare(load_tensors(bc, write("data.npz", columns), args)[0], args)
    rows = row[np.isin(episode, kept)]
    assert data["observations"][:, 0].tolist() == rows.tolist()
    assert torch.equal(data["actions"], torch.full((len(rows), 3), 0.99999))
    assert (f"best {len(kept)} of 5 episodes, which have {len(rows)} rows" in capsys.readouterr().out) == (fraction < 1)


def test_bc_clones_a_shuffled_file_but_cannot_rank_its_episodes():
    flags = ["--dataset", shuffled_file()]
    assert "--top-fraction 1" in refusal(bc, *TINY, *flags, "--top-fraction", 0.1)
    assert train(bc, *flags)["evals"][-1]["step"] == 20


def test_bc_clones_the_best_of_a_log_that_never_explored(capsys):
    columns = random_columns(600, 1, 1) | {"terminals": np.zeros(600), "timeouts": np.isin(np.arange(600), [299, 599])}
    columns |= {"actions": np.tanh(columns["observations"]), "rewards": columns["rewards"] - 1}
    columns["rewards"][300:] -= 1
    flags = ["--env", "none", "--dataset", write("quiet.npz", columns)]
    assert "algorithms/bc.py" in refusal(awac, *TINY, *flags)
    train(bc, *flags, "--top-fraction", 0.5)
    assert "best 1 of 2 episodes, which have 299 rows" in capsys.readouterr().out


def test_awac_scales_its_first_weights_by_each_layers_outputs():
    agent = make_agent(awac, random_tensors(), hidden_sizes=(256, 64), critic_hidden_sizes=(64, 256))
    for net, bounds in [(agent.actor, [1 / 16, 1 / 8, 1e-3]), *[(q, [1 / 8, 1 / 16, 3e-3]) for q in agent.critics]]:
        for layer, bound in zip(linear_layers(net), bounds, strict=True):
            assert_uniform(layer, bound)
            assert not layer.bias.any()
    assert not agent.std_logit.any()


def test_awac_does_not_clip_its_draws():
    agent = make_agent(awac, data := random_tensors())
    agent.std_logit.data.fill_(9)
    live, target = inputs_of(agent.critics[0]), inputs_of(agent.critics_target[0])
    agent.update(data)
    assert live[-1][:, -3:].abs().max() > 1
    assert target[-1][:, -3:].abs().max() > 1


def test_cqls_antmaze_trace_replays(monkeypatch):
    assert max(replay(cql, monkeypatch, name="cql_antmaze")) < 1e-9


def test_cql_starts_with_small_outputs():
    agent = make_agent(cql, random_tensors(), orthogonal=False, hidden_sizes=(256,), critic_hidden_sizes=(256,))
    for hidden, output in map(linear_layers, (agent.actor, *agent.critics)):
        assert_uniform(hidden, hidden.in_features**-0.5)
        assert_uniform(output, 0.01 * math.sqrt(6 / (256 + output.out_features)))
        assert hidden.bias.all()
        assert not output.bias.any()
    assert (agent.actor.log_std_scale, agent.actor.log_std_shift, agent.log_alpha) == (1, -1, 0)


@pytest.mark.parametrize(
    ("env", "expected"),
    [("hopper-medium-v2", (10, 3e-5, True, 3, 3)), ("antmaze-umaze-v2", (5, 1e-4, False, 2, 3))],
)
def test_cql_has_corls_settings_but_young_gengs_on_antmaze(env, expected):
    args = cql.parse_args(["--env", env])
    layers = len(args.hidden_sizes), len(args.critic_hidden_sizes)
    assert (args.gap_weight, args.actor_lr, args.normalize, *layers) == expected


def test_cql_starts_orthogonal_on_antmaze():
    agent = make_agent(cql, random_tensors(), **vars(cql.task_settings("antmaze-umaze-v2")))
    for *hidden, output in map(linear_layers, (agent.actor, *agent.critics)):
        for layer in hidden:
            assert_orthogonal(layer, math.sqrt(2))
        assert_orthogonal(output, 0.01)
    assert (agent.actor.log_std_scale, agent.log_multiplier) == (0, 1)


def test_cql_clips_actions_and_scales_antmazes_rewards_before_it_shifts_them():
    data = {"actions": torch.tensor([[-1.0, 0.5, 3.0]]), "rewards": torch.tensor([0.0, 1.0])}
    assert cql.prepare(data, cql.parse_args([]))["rewards"].tolist() == [0, 1]
    data = cql.prepare(data, cql.parse_args(["--env", "antmaze-umaze-v2"]))
    assert data["rewards"].tolist() == [-5, 5]
    assert torch.equal(data["actions"], torch.tensor([[-0.999, 0.5, 0.999]]))


@pytest.mark.parametrize(("beyond", "limit"), [(-30, -20), (6, 2)])
def test_cql_clips_the_log_std(beyond, limit):
    actor = make_agent(cql, random_tensors()).actor
    actor.log_std_shift.data.fill_(beyond)
    assert actor.gaussian(torch.ones(11)).stddev.log().tolist() == pytest.approx([limit] * 3)


def test_cql_caps_the_multiplier():
    agent = make_agent(cql, data := prepared(cql), allowed_gap=0.2)
    agent.log_multiplier.data.fill_(20)
    assert agent.update(data, False)["multiplier"] == 1e6


@pytest.mark.only("cql", "onestep")
def test_the_policy_acts_by_its_gaussians_mean(script):
    actor, obs = make_agent(script, random_tensors()).actor, 100 * random_tensors()["observations"]
    mean = actor.gaussian(obs).mean
    assert torch.equal(actor(obs), mean.tanh() if script is cql else mean)


def test_onestep_has_the_papers_phases():
    assert (*onestep.phase_ends(onestep.Args()), onestep.Args.max_timesteps) == (500_000, 2_500_000, 2_600_000)


def test_onestep_starts_from_pytorchs_default_weights():
    for layer in linear_layers(make_agent(onestep, random_tensors(), hidden_sizes=(256, 256))):
        assert_uniform(layer, layer.in_features**-0.5)


def test_onesteps_next_action_is_never_another_episodes_unless_it_is_multiplied_by_zero():
    data = random_tensors(40) | {"actions": torch.arange(40.0)[:, None]}
    data = onestep.prepare(data, onestep.Args())
    assert data["actions"][:, 0].tolist() == [row for row in range(40) if row not in (19, 39)]
    assert torch.equal(data["next_actions"], data["actions"] + 1)


def test_onestep_clips_the_cloned_action_but_not_the_behaviours_draws():
    def update(action):
        agent = make_agent(onestep, data := prepared(onestep), beta=0.0)
        linear_layers(agent.behaviour)[-1].bias.data.fill_(9)
        seen = inputs_of(agent.critic)
        loss = agent.update(data | {"actions": torch.full_like(data["actions"], action)}, "actor", False)["actor_loss"]
        assert seen[0][..., -3:].max() > 1
        return loss.item()

    assert update(1.0) == update(0.9999) != update(0.9998)


def test_onestep_resumes_exactly_within_and_between_its_phases():
    flags = ["--behaviour-share", 0.3, "--critic-share", 0.45, "--eval-freq", 3, "--log-freq", 1, "--resume"]
    whole = train(onestep, *flags, folder="whole")
    for step in (5, 8, 11, 17, 20):
        with stopping_at(onestep, step):
            train(onestep, *flags)
    assert_same_run(train(onestep, *flags), whole)
    assert read_csv(Path("run/losses.csv")) == read_csv(Path("whole/losses.csv"))
    returns = [row["return_mean"] for row in whole["evals"]]
    assert returns[0] != returns[2] == returns[5] != returns[6], "the clone is scored while the critic learns"


def test_onestep_reuses_its_first_phases_for_another_temperature():
    first = train(onestep, "--critic-share", 0.5, folder="first")
    moved = read_checkpoint("first/last.pt")
    moved["agent"]["actor.net.0.weight"] += 1
    torch.save(moved, "moved.pt")
    flags = ["--behaviour-share", 0, "--critic-share", 0, "--beta", 10]
    second = train(onestep, *flags, "--init-from", "first/last.pt")["agent"]
    for key, weight in first["agent"].items():
        assert torch.equal(second[key], weight) != key.startswith("actor")
    third = train(onestep, *flags, "--init-from", "moved.pt", folder="third")["agent"]
    torch.testing.assert_close(third, second, rtol=0, atol=0)


def test_onestep_refuses_a_phase_without_updates_and_a_shuffled_file():
    assert "the actor would get no update" in refusal(onestep, *TINY, "--critic-share", 0.9)
    assert "--init-from" in refusal(onestep, *TINY, "--critic-share", 0)
    assert "shuffled" in refusal(onestep, *TINY, "--dataset", shuffled_file())
