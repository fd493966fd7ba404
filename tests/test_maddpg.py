"""maddpg.py, and the tool that scores its checkpoints."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete, MultiBinary, Sequence
from mpe2 import simple_speaker_listener_v4

import maddpg
import toys
from acting import run, run_tiny, stored_rows
from helpers import assert_same_run, read_evals, refusal
from plain_offline_rl.collecting import collect
from plain_offline_rl.exporting import export
from plain_offline_rl.online_tasks import score_team


def make_agent(env="simple_speaker_listener_v4", **settings):
    torch.manual_seed(0)
    return maddpg.Agent(maddpg.make_env(env).shapes, maddpg.Args(**settings))


@pytest.mark.parametrize("actor_lr", [0.01, 0])
def test_it_beats_both_baselines_unless_its_actors_are_frozen(actor_lr):
    flags = "--warmup-steps 200 --update-freq 8 --batch-size 256 --hidden-sizes 32 32 --tau 0.1"
    run(maddpg, f"--env toys:parallel_env {flags} --actor-lr {actor_lr} --max-timesteps {3000 if actor_lr else 400}")
    leads = [row[2].split(" ± ") for row in score_team.compare(score_team.play_all(maddpg, "run/last.pt", 200))[1:]]
    assert all(float(lead) > 3 * float(error) and float(lead) > 0.5 for lead, error in leads) == (actor_lr > 0)


@pytest.mark.parametrize("central", [True, False])
def test_the_update_is_the_authors(monkeypatch, central):
    agent = make_agent(central_critics=central, max_norm=0.01)
    for param in agent.learners[0].actor_target.parameters():
        param += 0.1
    old = copy.deepcopy(agent.learners)
    obs, next_obs, actions = torch.randn(32, 14), torch.randn(32, 14), torch.rand(32, 8)
    rewards, terminals, uniform = torch.randn(32, 2), torch.rand(32, 2).round(), torch.rand(32, 5)
    batch = {"observations": obs, "next_observations": next_obs, "actions": actions}
    monkeypatch.setattr(maddpg, "sample", lambda *_: batch | {"rewards": rewards, "terminals": terminals})
    monkeypatch.setattr(torch, "rand_like", lambda x: uniform[:, : x.shape[1]])
    agent.update({}, 1)

    def gumbel(logits):
        return (logits - (-uniform[:, : logits.shape[1]].log()).log()).softmax(1)

    def q(critic, obs, speaker, listener):
        return critic(torch.cat([obs, speaker, listener] if central else [obs[:, 3:], listener], 1))[:, 0]

    new = agent.learners[1]
    next_actions = gumbel(old[0].actor_target(next_obs[:, :3])), gumbel(old[1].actor_target(next_obs[:, 3:]))
    target = rewards[:, 1] + 0.95 * (1 - terminals[:, 1]) * q(old[1].critic_target, next_obs, *next_actions)
    critic_loss = (q(old[1].critic, obs, actions[:, :3], actions[:, 3:]) - target).square().mean()
    logits = old[1].actor(obs[:, 3:])
    actor_loss = -q(new.critic, obs, actions[:, :3], gumbel(logits)).mean() + 1e-3 * logits.square().mean()
    for loss, name in [(critic_loss, "critic"), (actor_loss, "actor")]:
        before, after, moved = getattr(old[1], name), getattr(new, name), getattr(new, f"{name}_target")
        grads = torch.autograd.grad(loss, [*before.parameters()])
        assert max(grad.norm() for grad in grads) > 0.01
        clipped = [grad * min(1, 0.01 / grad.norm()) for grad in grads]
        torch.testing.assert_close([param.grad for param in after.parameters()], clipped)
        torch.testing.assert_close(moved[0].weight, before[0].weight.lerp(after[0].weight, 0.01), rtol=0, atol=1e-7)
    torch.testing.assert_close(agent.learners[0].state_dict(), old[0].state_dict(), rtol=0, atol=0)


def test_an_agent_that_moves_and_speaks_has_a_soft_draw_for_each():
    action = make_agent("simple_reference_v3").explore(np.zeros(42, np.float32), 1)
    assert [part.sum().item() for part in action.split([5, 10, 5, 10])] == pytest.approx([1] * 4)
    assert 0 < action.min() < action.max() < 1


def test_each_exploration_falls_from_its_own_value_to_the_floor():
    agent = make_agent(action_noise=0.5, random_action=0.1)
    assert [*agent.exploration(50_000).values()] == pytest.approx([0.475, 0.075])
    assert [*agent.exploration(10**7).values()] == [0.05, 0.05]
    assert [*make_agent().exploration(10**7).values()] == [0, 0]
    for noisy in (make_agent(action_noise=0.5), make_agent(random_action=1.0)):
        assert noisy.explore(np.zeros(14, np.float32), 1).sum().item() != pytest.approx(2)


def test_rounds_wait_for_the_warm_up_and_the_step_limit_is_no_terminal():
    last = run_tiny(maddpg, "--warmup-steps 50 --buffer-size 200 --max-episode-steps 30 --eval-episode-steps 40")
    assert {optimizer["state"][0]["step"].item() for optimizer in last["optimizers"].values()} == {8}
    rows = stored_rows()
    assert (np.flatnonzero(rows["episode_ends"]).tolist(), rows["terminals"].any()) == ([29, 59, 89, 119], False)
    assert last["evals"][-1]["episode_length"] == 40


def test_only_the_named_agents_learn_and_every_return_is_recorded():
    last = run_tiny(maddpg, "--env simple_tag_v4 --learners adversary_0 adversary_2")
    assert last["agent"]["learners.1.critic.0.weight"].shape[1] == 2 * (16 + 5)
    row = {key: float(value or 0) for key, value in read_evals("run")[-1].items()}
    assert len([key for key in row if key.startswith("return/")]) == 4
    assert row["return_mean"] == pytest.approx((row["return/adversary_0"] + row["return/adversary_2"]) / 2)
    assert "agent_0" in refusal(maddpg, "--env", "simple_tag_v4", "--learners", "prey")
    assert "but the checkpoint" in refusal(maddpg, "--evaluate", "run/last.pt", "--learners", "agent_0")


def test_an_agent_that_does_not_learn_may_have_any_spaces(monkeypatch):
    task = toys.Signal()
    task.observation_space = {"speaker": task.observation_space("speaker"), "pointer": Sequence(Discrete(4))}.get
    task.action_space = {"speaker": task.action_space("speaker"), "pointer": MultiBinary(1)}.get
    monkeypatch.setattr(toys, "parallel_env", lambda: copy.copy(task))
    assert [*run_tiny(maddpg, "--env toys:parallel_env --learners speaker")["shapes"]] == ["speaker"]
    assert "but pointer has" in refusal(maddpg, "--env", "toys:parallel_env")


@pytest.mark.parametrize("env", ["simple_spread", "simple_spred_v4", "toys:Signal"])
def test_an_unknown_id_is_refused_with_an_example(env):
    assert "such as simple_spread_v4" in refusal(maddpg, "--env", env)


def test_the_loaded_policy_plays_the_bare_task_as_evaluation_does():
    last = run_tiny(maddpg, "--env simple_speaker_listener_v4 --eval-episodes 1")["evals"][-1]
    policy, env = maddpg.load_policy("run/last.pt"), simple_speaker_listener_v4.parallel_env(continuous_actions=True)
    observations, _ = env.reset(seed=np.random.SeedSequence([0, 0]).generate_state(1).item())
    total = 0
    while env.agents:
        observations, rewards, *_ = env.step(policy(observations))
        total += rewards["listener_0"]
    assert total == pytest.approx(last["return_mean"])
    assert "load_policy" in refusal(export, "run/last.pt", "--out", "policy.onnx")
    assert "single actor" in refusal(collect, "--checkpoint", "run/last.pt", "--out", "data.hdf5")


def test_episodes_of_one_step_are_saved_with_their_infos_and_actions(monkeypatch, capsys):
    monkeypatch.setattr(toys, "parallel_env", lambda: toys.Signal(steps=1))
    last = run_tiny(maddpg, "--env toys:parallel_env")["evals"][-1]
    assert (last["episode_length"], last["training_episodes"], stored_rows()["terminals"].all()) == (1, 120, True)
    score_team.main(["run/last.pt", "--episodes", "2", "--out", "episodes.json"])
    assert "| Do nothing | -1.00 ± 0.00 |" in capsys.readouterr().out
    episodes = json.loads(Path("episodes.json").read_text())
    assert np.mean([episode["return"] for episode in episodes]) == pytest.approx(last["return_mean"])
    for episode in episodes:
        (actions,) = episode["actions"]
        assert episode["return"] == pytest.approx(
            -abs(actions["pointer"][0] - episode["first_info"]["speaker"]["sign"])
        )
        assert episode["last_info"]["pointer"] == {"time": 1}


@pytest.mark.parametrize("learners", ["0", "0 1"])
def test_numbered_agents_that_leave_early_resume_exactly(monkeypatch, learners):
    monkeypatch.setattr(toys, "parallel_env", toys.Numbered)
    flags = f"--env toys:parallel_env --learners {learners} --resume"
    run_tiny(maddpg, f"{flags} --max-timesteps 37")
    assert_same_run(run_tiny(maddpg, flags), run_tiny(maddpg, flags, "whole"))
    assert stored_rows()["terminals"].mean(0).round(1).tolist() == pytest.approx([0.5, 1][: len(learners.split())])
