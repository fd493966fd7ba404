"""iql_finetune.py: iql.py's update, with rows from its own actions."""

import inspect

import numpy as np
import pytest
import torch

import iql
import iql_finetune
from acting import run, run_tiny, stored_rows, tiny
from helpers import make_agent, random_columns, random_tensors, refusal, scores, train, write

AIM = "--env toys:Aim-v0 --dataset poor.npz --dropout 0"


@pytest.fixture(autouse=True)
def poor_dataset(isolated):
    """Its actions lie in [0, 1], and 3 is best."""
    rng, time = np.random.default_rng(0), np.arange(70) % 7
    obs, actions = np.c_[time, rng.random(10).repeat(7)], rng.random((70, 1))
    columns = {"observations": obs, "next_observations": obs + [1, 0], "actions": actions, "rewards": actions[:, 0] - 3}
    write("poor.npz", columns | {"terminals": 0 * time, "timeouts": time == 6})


def test_its_update_and_networks_are_those_of_iql():
    assert inspect.getsource(iql_finetune.Agent.update) == inspect.getsource(iql.Agent.update)
    ours, theirs = (make_agent(script, random_tensors(), dropout=0.1) for script in (iql_finetune, iql))
    assert repr(ours) == repr(theirs)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)


def test_acting_lifts_it_above_the_same_updates_offline():
    flags = f"{AIM} --hidden-sizes 32 32 --batch-size 64 --discount 0.5 --tau 0.05 --max-timesteps 1200"
    flags += " --actor-lr 3e-3 --critic-lr 3e-3 --value-lr 3e-3 --eval-episodes 5"
    online = run(iql_finetune, f"{flags} --offline-updates 200")["evals"]
    offline = run(iql_finetune, f"{flags} --offline-updates 1200", "offline")["evals"]
    assert [row["step"] for row in online] == [0, 200, 1200]
    assert online[-1]["return_mean"] > -7
    assert offline[-1]["return_mean"] < -14, "the dataset's best action gives -14"


def test_online_rows_get_the_datasets_scaling_and_returns_stay_raw():
    flags = f"{AIM} --normalize True --normalize-reward True --reward-shift=-1 --dataset-rows None --buffer-size 500"
    last = run_tiny(iql_finetune, flags)
    poor, rows = np.load("poor.npz"), stored_rows()
    scale = 1000 / np.ptp(poor["rewards"].reshape(10, 7).sum(1))
    assert last["reward_scale"] == pytest.approx(scale, rel=1e-5)
    raw = -abs(2 + 2 * rows["actions"][:, 0] - 3)
    np.testing.assert_allclose(rows["rewards"], scale * raw - 1, atol=1e-2)
    np.testing.assert_allclose(rows["observations"][:, 0], (np.arange(100) % 7 - 3) / 2, atol=1e-5)
    assert last["evals"][-1]["training_return"] == pytest.approx(raw[:98].sum() / 14, rel=1e-4)
    assert abs(rows["actions"]).max() == 1


def test_it_acts_by_its_gaussian_without_dropout():
    agent = make_agent(iql_finetune, random_tensors(), dropout=0.5)
    agent.log_std.data.fill_(np.log(0.01))
    actions = torch.stack([agent.explore(np.full(11, 0.1)) for _ in range(1000)])
    assert actions.std(0).numpy() == pytest.approx([0.01] * 3, rel=0.1)
    assert agent.actor.training


def test_a_checkpoint_of_iql_brings_its_moments_but_not_its_spent_rate():
    source = train(iql, "--dropout", 0.1, folder="source")
    assert source["optimizers"]["actor_optimizer"]["param_groups"][0]["lr"] < 1e-5
    start = "--init-from source/last.pt --offline-updates None"
    last = run_tiny(iql_finetune, start)
    assert scores(last)[0]["return_mean"] == scores(source)[-1]["return_mean"]
    assert last["buffer"][-1][1] == 30 + 120, "it acts from its first step"
    for optimizer in last["optimizers"].values():
        assert (optimizer["param_groups"][0]["lr"], optimizer["state"][0]["step"]) == (3e-4, 20 + 120)
    flags = [*tiny(iql_finetune), *start.split()]
    assert "--reward_shift 0" in refusal(iql_finetune, *flags, "--reward-shift=-1")
    assert "own dataset" in refusal(iql_finetune, *flags, "--dataset", write("other.npz", random_columns()))


def test_sizes_that_do_not_fit_are_refused():
    assert "--buffer-size" in refusal(iql_finetune, *tiny(iql_finetune), "--dataset-rows", 61)
    assert "--offline-updates 1000000" in refusal(iql_finetune, "--max-timesteps", 5000)
    assert "--dataset" in refusal(iql_finetune, "--env", "Pendulum-v1")


def test_antmaze_has_the_authors_settings():
    args = iql_finetune.parse_args(["--env", "antmaze-umaze-v2"])
    assert (args.expectile, args.beta, args.reward_shift, args.eval_freq, args.eval_episodes) == (
        0.9,
        10,
        -1,
        10**5,
        100,
    )
