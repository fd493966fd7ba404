"""tools/export.py, from a checkpoint to ONNX."""

import json
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import iql
import td3_bc
from helpers import DATA, random_columns, refusal, train, write
from plain_offline_rl.exporting import export
from plain_offline_rl.files import as_hdf5
from plain_offline_rl.scripts import import_script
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
        expected = script.load_policy("run/last.pt")(obs, goals)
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
    assert "other actions" in refusal(export, "run/last.pt", "--script", td3_bc.__file__, *OUT)


def test_an_export_that_disagrees_is_not_written():
    train(fork([ACTOR + "+        self.actor.register_forward_hook(lambda _, __, a: a + torch.randn_like(a))\n"]))
    assert "differs from load_policy" in refusal(export, "run/last.pt", "--script", "mine.py", *OUT)
    assert "not a zip file" in refusal(export, "run/evals.csv", *OUT)
    assert ".onnx" in refusal(export, "run/last.pt", "--script", "mine.py", "--out", "run/last.pt")


def test_the_file_has_the_names_and_limits_and_never_leaves_them(capfd):
    rng = np.random.default_rng(0)
    columns = random_columns(400, 2, 2)
    columns["actions"] = np.c_[3000 * (rng.random(400) < 0.005), rng.choice([0.1, 0.7], 400)]  # a heater that idles
    facts = {"observation_names": ["T °C", "p"], "action_names": ["heater", "valve"]}
    facts |= {"action_low": [0, 0.1], "action_high": [3000, 0.7]}
    Path("log.hdf5").write_bytes(as_hdf5(columns, facts))
    train(td3_bc, "--env", "none", "--dataset", "log.hdf5", "--max-timesteps", 200, "--actor-lr", 0.03)
    capfd.readouterr()
    with warnings.catch_warnings(record=True, action="always") as warned:
        export.main(["run/last.pt", *OUT])
    assert (warned, capfd.readouterr().err) == ([], "")

    session = onnxruntime.InferenceSession("policy.onnx")
    stored = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    assert stored == {key: pytest.approx(value) for key, value in facts.items()}
    obs = (1e4 * rng.normal(size=(1000, 2))).astype(np.float32)
    for actions in (session.run(None, {"observations": obs})[0], td3_bc.load_policy("run/last.pt")(obs)):
        np.testing.assert_array_equal(actions.astype(float).clip(facts["action_low"], facts["action_high"]), actions)
        assert actions[:, 1].min() == pytest.approx(0.1) or actions[:, 1].max() == pytest.approx(0.7)


SAMPLING = """
class Actor(nn.Module):
    memory_shape = (1,)
    noise_shape = (2, 3)

    def __init__(self, *_):
        super().__init__()
        self.net = nn.Linear(11, 3)

    def calibrate(self, *_):
        pass

    def forward(self, obs, reward, memory, noise=None):
        noise = torch.randn(len(obs), 2, 3) if noise is None else noise
        return (self.net(obs) + noise.sum(1) + memory).tanh(), memory + reward[:, None]


Agent.update = lambda *_: {}


"""


@pytest.mark.only("dt")
def test_an_actor_with_memory_may_take_noise_of_its_own_shape(script):
    source = Path(script.__file__).read_text(encoding="utf-8")
    Path("mine.py").write_text(source.replace("def fit(", SAMPLING + "def fit("), encoding="utf-8")
    train(import_script(Path("mine.py")))
    export.main(["run/last.pt", "--script", "mine.py", *OUT])
    inputs = {each.name: each.shape[1:] for each in onnxruntime.InferenceSession("policy.onnx").get_inputs()}
    assert inputs == {"observations": [11], "rewards": [], "memory": [1], "noise": [2, 3]}
