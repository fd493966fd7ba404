"""The scripts compute what the authors' code computes."""

import math

import numpy as np
import pytest
import torch
from torch import nn

import iql
import td3_bc
from helpers import (
    TINY,
    WITH_CRITICS,
    load_tensors,
    make_agent,
    random_columns,
    random_tensors,
    refusal,
    same_weights,
    spaces,
    train,
    write,
)
from traces import replay


@pytest.mark.only(*WITH_CRITICS)
def test_the_authors_trace_replays(script, monkeypatch):
    weight_error, loss_error = replay(script, monkeypatch)
    assert weight_error < 1e-9
    assert loss_error < 1e-9


def linear_layers(agent):
    return [layer for layer in agent.modules() if isinstance(layer, nn.Linear)]


def test_td3_bc_starts_from_pytorchs_default_weights():
    for layer in linear_layers(make_agent(td3_bc, random_tensors(), hidden_sizes=(256, 256))):
        bound = layer.in_features**-0.5
        assert 0.9 * bound < layer.weight.abs().max() <= bound
        assert 0 < layer.bias.abs().max() <= bound


def test_iql_starts_orthogonal_with_gain_root_two():
    agent = make_agent(iql, random_tensors())
    for layer in linear_layers(agent):
        assert torch.linalg.svdvals(layer.weight.detach()).numpy() == pytest.approx(math.sqrt(2), abs=1e-5)
        assert not layer.bias.any()
    assert not agent.log_std.any()


@pytest.mark.only(*WITH_CRITICS)
def test_targets_start_as_copies(script):
    state = make_agent(script, random_tensors()).state_dict()
    targets = [key for key in state if "_target" in key]
    assert targets
    assert all(torch.equal(state[key], state[key.replace("_target", "")]) for key in targets)


@pytest.mark.only("td3_bc", "iql", "rebrac", "fql")
def test_batches_are_uniform_with_replacement(script):
    torch.manual_seed(0)
    batch = script.sample({"actions": torch.arange(4), "twice": 2 * torch.arange(4)}, 40_000)
    assert torch.equal(batch["twice"], 2 * batch["actions"])
    assert batch["actions"].bincount().numpy() == pytest.approx([10_000] * 4, abs=400)


def test_td3_bc_clips_the_target_action_to_the_range():
    data = random_tensors()
    agent, seen = make_agent(td3_bc, data, policy_noise=5.0, noise_clip=5.0), []
    agent.critics_target[0].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][:, -3:]))
    agent.update(data, False)
    assert (seen[0].min(), seen[0].max()) == (-1, 1)


def test_alpha_zero_is_behaviour_cloning():
    data = random_tensors()
    metrics = make_agent(td3_bc, data, alpha=0.0).update(data, True)
    assert metrics["actor_loss"] == metrics["bc_loss"]


@pytest.mark.parametrize(("beyond", "limit"), [(-9.0, -5.0), (6.0, 2.0)])
def test_iql_clips_the_log_std(beyond, limit):
    def loss(log_std):
        agent = make_agent(iql, data := random_tensors())
        agent.log_std.data.fill_(log_std)
        return agent.update(data)["actor_loss"].item()

    assert loss(beyond) == loss(limit) != loss(0.99 * limit)


def test_iql_clips_actions_and_shifts_rewards():
    data = {"actions": torch.tensor([[-1.0, 0.5, 3.0]]), "rewards": torch.tensor([1.0])}
    data = iql.prepare(data, iql.Args(reward_shift=-1.0))
    assert torch.equal(data["actions"], torch.tensor([[-0.99999, 0.5, 0.99999]]))
    assert data["rewards"].item() == 0


def test_iql_scales_the_real_sample_as_the_authors_do(samples, capsys):
    args = iql.parse_args(["--device", "cpu"])
    data, _ = load_tensors(iql, samples / "datasets/d4rl_samples/hopper-medium-v2.npz", args)
    assert (iql.prepare(data, args)["rewards"] / data["rewards"]).median() == pytest.approx(0.70758, abs=1e-5)
    assert "0.70758, from the returns of 21 episodes" in capsys.readouterr().out


def test_timed_out_episodes_count_separately_in_the_reward_scale():
    columns = random_columns(3000) | {"terminals": np.zeros(3000), "timeouts": np.arange(3000) % 1000 == 999}
    columns |= {"observations": np.zeros((3000, 11)), "rewards": np.repeat([1.0, 3.0, 2.0], 1000)}
    args = iql.Args(normalize_reward=True, device="cpu")
    data, _ = load_tensors(iql, write("data.npz", columns), args)
    assert iql.prepare(data, args)["rewards"][0] == pytest.approx(1000 / (3 * 999 - 999))


@pytest.mark.parametrize("fault", ["one episode", "equal returns", "shuffled"])
def test_a_meaningless_reward_scale_is_refused(fault):
    columns = random_columns() | {"timeouts": np.zeros(60), "terminals": np.arange(60) % 10 == 9}
    columns["next_observations"] = np.roll(columns["observations"], -1, 0)
    if fault == "one episode":
        columns["terminals"] = np.zeros(60)
    elif fault == "equal returns":
        columns["rewards"] = np.full(60, 0.1)
    else:
        columns = {key: column[np.random.default_rng(0).permutation(60)] for key, column in columns.items()}
    assert "--normalize-reward False" in refusal(iql, *TINY, "--dataset", write("data.npz", columns))


def test_iql_drops_out_in_training_and_not_in_evaluation():
    agent, obs = make_agent(iql, random_tensors(), dropout=0.5), torch.ones(8, 11)
    assert not torch.equal(agent.actor(obs), agent.actor(obs))
    assert torch.equal(agent.value(obs), agent.value(obs))
    policy = iql.make_policy(train(iql, "--dropout", 0.5))
    assert np.array_equal(policy(obs.numpy()), policy(obs.numpy()))


@pytest.mark.only("td3_bc", "iql", "rebrac", "fql")
def test_layer_norm_is_in_the_critics_only(script):
    modules = make_agent(script, random_tensors(), layer_norm=True).named_modules()
    assert {name.split(".")[0] for name, m in modules if isinstance(m, nn.LayerNorm)} == {"critics", "critics_target"}


@pytest.mark.only("td3_bc")
def test_observations_are_standardised_and_constant_columns_stay_zero(script):
    columns = random_columns()
    columns["observations"] = obs = np.c_[5 + 3 * columns["observations"][:, :10], np.zeros(60)]
    columns["next_observations"] = 2 * obs
    data, _ = load_tensors(script, write("data.npz", columns), script.Args(normalize=True, device="cpu"))
    for key in ("observations", "next_observations"):
        np.testing.assert_allclose(data[key], (columns[key] - obs.mean(0)) / (obs.std(0) + 1e-3), atol=1e-5)
        assert not data[key][:, 10].any()
    assert {column.dtype for column in data.values()} == {torch.float32}


@pytest.mark.only("td3_bc")
def test_actions_are_rescaled_from_and_to_the_environments_range(script):
    columns = random_columns() | {"timeouts": np.zeros(60)}
    path = write("data.npz", columns | {"actions": 3 + 2 * columns["actions"]})
    data, scaling = load_tensors(script, path, script.Args(normalize=True, device="cpu"), spaces(low=1.0, high=5.0))
    np.testing.assert_allclose(data["actions"], columns["actions"][:-1], atol=1e-6)
    checkpoint = train(script) | {"scaling": scaling}
    agent = make_agent(script, data, hidden_sizes=(16, 16))
    agent.load_state_dict(checkpoint["agent"])
    expected = 3 + 2 * agent.actor(data["observations"]).detach()
    np.testing.assert_allclose(script.make_policy(checkpoint)(columns["observations"][:-1]), expected, atol=1e-5)


@pytest.mark.parametrize(("key", "value"), [("timeouts", 10), ("terminals", 1)])
@pytest.mark.only("td3_bc", "iql")
def test_only_terminations_stop_bootstrapping(script, key, value):
    columns = {"observations": np.ones((8, 11)), "next_observations": np.ones((8, 11)), "actions": np.zeros((8, 3))}
    columns |= {"rewards": np.ones(8), "terminals": np.zeros(8), "timeouts": np.zeros(8), key: np.ones(8)}
    data, _ = load_tensors(script, write("data.npz", columns), script.Args(normalize=False, anyway=True))
    settings = {"alpha": 0.0, "policy_noise": 0.0} if script is td3_bc else {"value_lr": 1e-2}
    agent = make_agent(script, data, discount=0.9, tau=0.5, critic_lr=1e-2, **settings)
    for step in range(1, 601):
        metrics = agent.update(data, *agent.schedule(step))
    assert metrics["q_mean"].item() == pytest.approx(value, rel=0.05)


CHANGES = ["--seed 1", "--max-timesteps 11", "--batch-size 8", "--discount 0.5", "--tau 0.5", "--actor-lr 0.01"]
CHANGES += ["--critic-lr 0.01", "--hidden-sizes 16 16 16", "--activation tanh"]
OWN_CHANGES = {
    "td3_bc": ["--alpha 1", "--policy-noise 0.1", "--noise-clip 0.1", "--policy-freq 3"],
    "iql": ["--expectile 0.9", "--beta 1", "--dropout 0.1", "--value-lr 0.01"]
    + ["--normalize-reward False", "--reward-shift=-1"],
    "rebrac": ["--actor-bc-coef 1", "--critic-bc-coef 1", "--policy-noise 0.1", "--noise-clip 0.1"]
    + ["--policy-freq 3", "--reward-scale 2"],
    "fql": ["--alpha 1", "--q-agg min", "--flow-steps 3", "--normalize-q-loss True", "--reward-shift=-1"],
    "gciql": ["--alpha 1", "--expectile 0.7", "--value-lr 0.01", "--value-own-goals 0.5"]
    + ["--value-random-goals 0.6", "--actor-random-goals 0.5"],
    "dt": ["--return-scale 10", "--context 3", "--episode-steps 5", "--dropout 0", "--warmup-updates 5"]
    + ["--weight-decay 100", "--max-grad-norm 0.001"],
    "bc": ["--top-fraction 0.5", "--dropout 0"],
    "awac": ["--temperature 0.01", "--weight-decay 0", "--critic-hidden-sizes 8"],
    "cql": ["--gap-weight 1", "--gap-samples 3", "--gap-floor 9", "--allowed-gap 1", "--target-samples 3"]
    + ["--cloning-updates 5", "--orthogonal False", "--log-std-scale 0", "--reward-scale 2", "--reward-shift=-1"]
    + ["--critic-hidden-sizes 8"],
    "onestep": ["--beta 10", "--value-samples 3", "--behaviour-share 0.1", "--critic-share 0.4", "--target-freq 3"],
}


def test_every_setting_changes_the_computation(script):
    quick = ["--max-timesteps", 10, "--eval-episodes", 1]
    if script.PAPER == "onestep":
        quick += ["--critic-share", 0.5]  # which leaves the actor some of the ten
    default = train(script, *quick)
    settings = default["args"]
    shared = [change for change in CHANGES if change.split()[0][2:].replace("-", "_") in settings]
    flips = [f"--{name} {not settings[name]}" for name in ("normalize", "layer_norm") if name in settings]
    changes = shared + flips + OWN_CHANGES.get(script.__name__, [])
    for number, change in enumerate(changes):
        assert not same_weights(default, train(script, *quick, *change.split(), folder=f"run{number}")), change


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ("hopper-medium-v2", (0.7, 3, True, 0, 0, 10, 5000)),
        ("legacy/walker2d-expert-v0", (0.7, 3, True, 0, 0, 10, 5000)),
        ("antmaze-medium-play-v2", (0.9, 10, False, -1, 0, 100, 100_000)),
        ("d4rl/antmaze-umaze-v0", (0.9, 10, False, -1, 0, 100, 100_000)),
        ("kitchen-mixed-v0", (0.7, 0.5, False, 0, 0.1, 10, 5000)),
        ("pen-human-v1", (0.7, 0.5, False, 0, 0.1, 10, 5000)),
        *[
            (env, (0.7, 3, False, 0, 0, 10, 5000))
            for env in ("ant-medium-v2", "bullet-hopper-medium-v0", "D4RL/door/human-v2", "Hopper-v5")
        ],
    ],
)
def test_the_id_alone_selects_the_papers_settings(env, expected):
    args = iql.parse_args(["--env", env])
    names = "expectile", "beta", "normalize_reward", "reward_shift", "dropout", "eval_episodes", "eval_freq"
    assert tuple(getattr(args, name) for name in names) == expected
    assert args.normalize == (env == "Hopper-v5")
    assert td3_bc.parse_args(["--env", env]).normalize == ("antmaze" not in env)


def test_a_flag_given_by_hand_wins():
    args = iql.parse_args(["--env", "antmaze-umaze-v2", "--expectile", "0.7", "--max_timesteps=5"])
    assert (args.expectile, args.beta, args.max_timesteps) == (0.7, 10, 5)
    assert not td3_bc.parse_args(["--normalize=False"]).normalize
