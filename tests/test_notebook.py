"""Training, and looking at an agent, from Python."""

import re
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
import wandb

import iql
import plain_offline_rl
import td3_bc
from helpers import DEMO, ROOT, assert_same_run, read_checkpoint, train
from plain_offline_rl.reporting.runs import read_run
from plain_offline_rl.training import tracking
from recipes import RECIPES, fork

TINY = {"hidden_sizes": (16, 16), "batch_size": 16, "eval_episodes": 2, "max_timesteps": 20, "eval_freq": 10}
TINY |= {"dataset": DEMO, "device": "cpu"}


def test_a_call_gives_the_run_of_the_command_with_the_papers_settings():
    last = read_checkpoint(plain_offline_rl.train("iql", **TINY) / "last.pt")
    assert last["args"]["normalize_reward"]
    assert_same_run(last, train(iql))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"discount": 2}, "--discount"),
        ({"discout": 0.9}, "discout"),
        ({"resume": True}, "run_dir"),
        ({"seed": "a"}, "seed"),
    ],
)
def test_a_bad_flag_is_a_value_error_and_writes_nothing(flags, cause):
    with pytest.raises(ValueError, match=cause):
        plain_offline_rl.train("iql", **TINY | flags)
    assert not list(Path().iterdir())


def test_a_loaded_agent_has_all_the_weights_and_acts_as_the_policy():
    mine = fork(RECIPES["Ten critics"])
    path = plain_offline_rl.train("mine.py", **TINY) / "last.pt"
    with pytest.raises(ValueError, match="mine.py"):
        plain_offline_rl.load_agent(path)
    agent = plain_offline_rl.load_agent(path, "mine.py")
    torch.testing.assert_close(agent.state_dict(), read_checkpoint(path)["agent"], rtol=0, atol=0)
    obs = torch.randn(4, 11)
    actions = agent.actor((obs - agent.scaling["obs_mean"]) / agent.scaling["obs_std"])
    np.testing.assert_allclose(actions.detach(), mine.load_policy(path)(obs.numpy()), atol=1e-6)


def test_a_dictionary_of_arrays_trains_as_its_file_does_and_resumes():
    with h5py.File(DEMO) as file:
        arrays = {key: file[key][()] for key in file}
    arrays["rewards"] = torch.tensor(arrays["rewards"])
    flags = TINY | {"dataset": arrays, "run_dir": "mine", "resume": True}
    plain_offline_rl.train("td3_bc", **flags | {"max_timesteps": 10})
    resumed = read_checkpoint(plain_offline_rl.train("td3_bc", **flags) / "last.pt")
    assert_same_run(resumed, read_checkpoint(plain_offline_rl.train("td3_bc", **TINY) / "last.pt"))
    with pytest.raises(ValueError, match="actions is not an array of numbers"):
        plain_offline_rl.train("td3_bc", **TINY | {"dataset": arrays | {"actions": [None]}})


def test_a_module_trains_with_the_agent_that_it_has_now_and_the_report_says_so(monkeypatch):
    class Counting(iql.Agent):
        def __init__(self, shapes, args):
            super().__init__(shapes, args)
            self.updates = torch.nn.Buffer(torch.zeros(()))

        def update(self, data):
            self.updates += 1
            return super().update(data)

    assert "agent" not in read_run(plain_offline_rl.train(iql, **TINY)).changes
    monkeypatch.setattr(iql, "Agent", Counting)
    folder = plain_offline_rl.train(iql, **TINY)
    assert plain_offline_rl.load_agent(folder / "last.pt", iql).updates == 20
    assert read_run(folder).changes["agent"].endswith("Counting")


def test_each_call_sees_the_files_that_the_fork_imports_as_they_are_now():
    patches = ["+import my_losses\n+\n Tensors = dict[str, Tensor]\n"]
    patches.append('-        return metrics\n+        return metrics | {"weight": my_losses.WEIGHT}\n')
    for weight in (1, 2):
        Path("my_losses.py").write_text(f"WEIGHT = {weight}\n")
        fork(patches) if weight == 1 else None
        assert read_run(plain_offline_rl.train("mine.py", **TINY)).loss_curve("weight")[20] == weight


def test_the_callers_wandb_run_stays_open_and_an_online_one_keeps_ours_online(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    study = wandb.init(project="study")
    folder = plain_offline_rl.train("bc", **TINY)
    assert wandb.run is study
    study.log({"held_out_error": 0.5})
    assert read_checkpoint(folder / "last.pt")["wandb_id"] != study.id
    assert len(list(folder.glob("wandb/offline-run-*"))) == 1

    wandb.setup().settings.mode = "online"
    assert tracking.choose_mode() == "offline"
    monkeypatch.setattr(type(study), "offline", False)  # there is no server for a real one
    assert tracking.choose_mode() == "online"


def test_the_manuals_example_runs_as_written(capsys, monkeypatch):
    section = (ROOT / "docs/runs.md").read_text(encoding="utf-8").split("## From Python")[1]
    Path("demo").symlink_to(ROOT / "demo")
    monkeypatch.setattr("td3_bc.Agent", td3_bc.Agent)  # which the example replaces
    names = {}
    for code in re.findall(r"(?s)```python\n(.*?)```", section):
        exec(code, names)
    assert re.search(r"Q tensor\(\[\[ *-?\d+\.\d", capsys.readouterr().out)
    assert "agent" in read_run(names["folder"]).changes
