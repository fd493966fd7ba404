"""Training, and looking at an agent, from Python."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch

import iql
import plain_offline_rl
from helpers import DEMO, ROOT, assert_same_run, read_checkpoint, train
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


def test_the_manuals_example_runs_as_written(capsys):
    section = (ROOT / "docs/runs.md").read_text(encoding="utf-8").split("## From Python")[1]
    Path("demo").symlink_to(ROOT / "demo")
    exec(re.search(r"(?s)```python\n(.*?)```", section)[1], {})
    assert re.search(r"-?\d+\.\d", capsys.readouterr().out.splitlines()[-1])
