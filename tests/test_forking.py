"""The recipes of docs/forking.md work as written."""

import copy
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import td3_bc
from helpers import (
    MARKER,
    TINY,
    assert_same_run,
    make_agent,
    random_tensors,
    refusal,
    same_weights,
    stopping_at,
    train,
)
from plain_offline_rl.exporting import export
from plain_offline_rl.fast_update.layers import FusibleLinear
from plain_offline_rl.training.speed import BFloat16Linear
from recipes import RECIPES, fork

SCRIPTS = ["td3_bc"]


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_trains_and_resumes_exactly(name):
    mine = fork(RECIPES[name])
    flags = ["--offline-updates", 0] if hasattr(mine.Args, "offline_updates") else []
    whole = train(mine, *flags, folder="whole")
    assert same_weights(whole, train(td3_bc, folder="original")) == (name == "A new diagnostic")
    with stopping_at(mine, 15):
        train(mine, *flags)
    assert_same_run(train(mine, *flags, "--resume"), whole)


@pytest.mark.parametrize("original", ["td3_bc.py", "algorithms/fql.py"])
def test_a_fine_tuned_fork_resumes_exactly_while_it_acts_and_draws_half_from_the_dataset(original):
    patches = RECIPES["Fine-tuning online"]
    mine = fork(
        patches if original == "td3_bc.py" else [each for each in patches if "only_clones" not in each], original
    )
    flags = ["--offline-updates", 5, "--max-timesteps", 30]
    with stopping_at(mine, 15):
        train(mine, *flags)
    whole = train(mine, *flags, folder="whole")
    assert_same_run(train(mine, *flags, "--resume"), whole)
    assert [row["step"] for row in whole["evals"]] == [0, 5, 10, 20, 30]
    assert whole["buffer"][-1][1] == 10_000 + 25
    for size, own in ((10, set()), (13, {10, 11, 12})):
        data = {"actions": torch.arange(20), "size": torch.tensor(size), "dataset_rows": torch.tensor(10)}
        rows = mine.sample(data, 1000)["actions"]
        assert {*rows.tolist()} == {*range(10)} | own
        assert (rows >= 10).sum() == 500 * bool(own)


def test_cloning_alone_steps_as_alpha_zero_does():
    cloner = fork(RECIPES["Cloning alone"])
    data = random_tensors()
    agents = [make_agent(script, data, alpha=0.0) for script in (cloner, td3_bc)]
    for agent in agents:
        for seed in range(5):
            torch.manual_seed(seed)  # as TD3+BC draws noise between its batches
            agent.update(data, True)
    torch.testing.assert_close(*(agent.actor.state_dict() for agent in agents), rtol=0, atol=0)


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


def test_a_fork_does_not_resume_another_scripts_run():
    train(td3_bc)
    assert "a run of td3_bc.py" in refusal(fork(RECIPES["A new diagnostic"]), *TINY, "--run-dir=run", "--resume")


class Gain:
    value = 1.0

    def state_dict(self):
        return {"value": self.value}

    def load_state_dict(self, state):
        self.value = state["value"]


def test_plain_state_reaches_the_policy_and_plain_numbers_are_logged(script, monkeypatch):
    class Agent(script.Agent):
        def __init__(self, *inputs):
            super().__init__(*inputs)
            self.gain = Gain()
            self.actor.register_forward_hook(lambda _, __, action: self.gain.value * action)

        def update(self, *inputs):
            self.gain.value = np.float64(0)
            return super().update(*inputs) | {"gain": 0.0}

    monkeypatch.setattr(script, "Agent", Agent)
    train(script)
    assert script.load_policy("run/last.pt")(np.ones(11)).tolist() == [0, 0, 0]


@pytest.mark.parametrize("max_norm", [0.01, 100.0])
def test_minimize_clips_as_torch_does(max_norm):
    ours = torch.nn.Linear(3, 2)
    theirs, x = copy.deepcopy(ours), torch.ones(3)
    td3_bc.minimize(
        ours(x).sum(), torch.optim.SGD([*ours.parameters(), torch.ones(1, requires_grad=True)], 1), max_norm
    )
    theirs(x).sum().backward()
    torch.nn.utils.clip_grad_norm_(theirs.parameters(), max_norm)
    torch.optim.SGD(theirs.parameters(), 1).step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("layer", [FusibleLinear, BFloat16Linear])
def test_a_layer_may_have_no_bias(layer):
    layer = layer(2, 1, bias=False)
    torch.nn.init.ones_(layer.weight)
    for forward in (layer, torch.compile(layer, backend="eager", fullgraph=True)):
        torch.testing.assert_close(forward(torch.tensor([1.0, 2.0])), torch.tensor([3.0]))


def test_a_chunk_never_crosses_an_episodes_end_and_sums_its_rewards():
    mine, rows = fork(RECIPES["Chunks of actions"]), torch.arange(6.0)
    data = dict.fromkeys(["observations", "next_observations", "rewards"], rows) | {"actions": rows[:, None]}
    data |= {"terminals": rows == 2, "episode_ends": (rows == 2) | (rows == 5)}
    data = mine.prepare(data, mine.Args(chunk=2, discount=0.5, device="cpu"))
    assert data["actions"].squeeze(-1).tolist() == [[0, 1], [1, 2], [3, 4], [4, 5]]
    assert data["rewards"].tolist() == [0.5, 2, 5, 6.5]
    assert data["next_observations"].tolist() == [1, 2, 4, 5]
    assert data["terminals"].tolist() == [0, 1, 0, 0]


def test_a_fork_that_acts_in_chunks_plays_each_to_its_end_and_exports():
    mine = fork(RECIPES["Chunks of actions"])
    below = [Path(script.__file__).read_text(encoding="utf-8").split(MARKER)[1] for script in (mine, td3_bc)]
    assert below[0] == below[1]
    last = train(mine, "--eval-episodes", 1)
    policy = mine.load_policy("run/last.pt")
    env = mine.make_env("hopper-medium-v2")
    obs, _ = env.reset(seed=0)
    rewards, queue, over = [], [], False
    while not over:
        queue = queue or list(policy(obs))
        obs, reward, over, *_ = env.step(queue.pop(0))
        rewards.append(reward)
    assert last["evals"][-1]["return_mean"] == pytest.approx(sum(rewards))

    export.main(["run/last.pt", "--script", "mine.py", "--out", "policy.onnx"])
    batch = np.random.default_rng(0).normal(size=(5, 11)).astype(np.float32)
    (chunks,) = onnxruntime.InferenceSession("policy.onnx").run(["actions"], {"observations": batch})
    assert chunks.shape == (5, 4, 3)
    np.testing.assert_allclose(chunks, policy(batch), atol=1e-5)
