"""tools/export.py, from a checkpoint to ONNX."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import iql
import td3_bc
from helpers import DATA, random_columns, refusal, train, write
from plain_offline_rl.exporting import export
from recipes import fork

OUT = ["--out", "policy.onnx"]
ACTOR = "         self.actor = mlp(obs_dim, action_dim, args).append(nn.Tanh())\n"


def assert_acts_as(policy, obs_dim):
    session = onnxruntime.InferenceSession("policy.onnx")
    for rows in (1, 37):
        obs = np.random.default_rng(0).normal(1, 3, (rows, obs_dim)).astype(np.float32)
        (actions,) = session.run(["actions"], {"observations": obs})
        np.testing.assert_allclose(actions, policy(obs), rtol=0, atol=1e-5)


@pytest.mark.only("td3_bc")
def test_the_export_takes_raw_observations_and_gives_the_environments_units(script):
    data = write("data.npz", random_columns(obs_dim=3, action_dim=1))
    train(script, "--env", "Pendulum-v1", "--dataset", data, "--normalize", True, "--precision", "bf16")
    export.main(["run/last.pt", *OUT])
    assert_acts_as(script.load_policy("run/last.pt"), 3)
    assert script.__file__.encode() not in Path("policy.onnx").read_bytes()


@pytest.mark.only("fql", "gciql")
def test_noise_and_goals_are_inputs(script):
    checkpoint = train(script, "--normalize", True)
    export.main(["run/last.pt", *OUT])
    obs, goals = np.random.default_rng(0).normal(1, 3, (2, 37, 11)).astype(np.float32)
    torch.manual_seed(0)
    if script.PAPER == "fql":
        inputs = {"noise": torch.randn(37, 3).numpy()}
        torch.manual_seed(0)
        expected = script.make_policy(checkpoint)(obs)
    else:
        inputs = {"goals": goals}
        expected = script.make_policy(checkpoint)(obs, goals)
    (actions,) = onnxruntime.InferenceSession("policy.onnx").run(["actions"], {"observations": obs, **inputs})
    np.testing.assert_allclose(actions, expected, rtol=0, atol=1e-5)


def test_a_checkpoint_of_format_1_is_exported():
    path = DATA / "checkpoints/format1/iql.pt"
    export.main([str(path), *OUT])
    assert_acts_as(iql.load_policy(path), 11)


def test_a_fork_is_exported_with_its_own_actor():
    mine = fork([ACTOR + "+        self.actor.append(nn.Softsign())\n"])
    train(mine)
    assert "--script" in refusal(export, "run/last.pt", *OUT)
    export.main(["run/last.pt", "--script", "mine.py", *OUT])
    assert_acts_as(mine.load_policy("run/last.pt"), 11)
    with pytest.warns(UserWarning, match="differs from the run's source-"):
        export.main(["run/last.pt", "--script", td3_bc.__file__, *OUT])


def test_an_export_that_disagrees_is_not_written():
    train(fork([ACTOR + "+        self.actor.register_forward_hook(lambda _, __, a: a + torch.randn_like(a))\n"]))
    assert "differs from load_policy" in refusal(export, "run/last.pt", "--script", "mine.py", *OUT)
    assert "not a zip file" in refusal(export, "run/evals.csv", *OUT)
    assert ".onnx" in refusal(export, "run/last.pt", "--script", "mine.py", "--out", "run/last.pt")
