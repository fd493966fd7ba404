"""her.py: relabelling, the update and the statistics."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch

import her
import toys
from acting import run, run_tiny, stored_rows
from helpers import refusal


def parts(env_id="toys:Reach-v0", **settings):
    args = her.Args(env=env_id, device="cpu", hidden_sizes=(16, 16), **settings)
    env, checkpoint = her.make_task(args), {"args": vars(args)}
    torch.manual_seed(0)
    agent, data = her.set_up(env, args, checkpoint)
    return args, env, agent, her.Buffer(data, Path(), checkpoint)


def fill(buffer, agent, lengths):
    """Row t of episode e reaches (e, t, 0), and has the goal (9, 9, 9)."""
    for number, length in enumerate(lengths):
        obs = np.array([0, 0, 0, 9, 9, 9.0])
        row = {"observations": obs, "next_observations": obs, "actions": [0, 0, 0], "rewards": 0, "terminals": 0}
        infos = [{"goals": obs[3:], "reached": [number, t, 0], "failures": 0} for t in range(length)]
        her.store([row | {"episode_ends": 0, "info": info} for info in infos], buffer, agent)


@pytest.mark.parametrize(("strategy", "low", "high"), [("future", 0.8, 1), ("none", 0, 0.2)])
def test_it_reaches_goals_only_with_relabelling(strategy, low, high):
    flags = "--hidden-sizes 64 64 --batch-size 128 --cycle-updates 10 --cycle-episodes 1 --tau 0.3 --action-penalty 0.3"
    last = run(her, f"--env toys:Reach-v0 {flags} --max-timesteps 1200 --strategy {strategy}")["evals"][-1]
    assert low <= last["success_rate"] <= high
    assert last["normalized_score"] == pytest.approx(100 * last["success_rate"])


def test_goals_come_from_later_in_the_same_episode_when_the_ring_wraps():
    args, env, agent, buffer = parts(buffer_size=13)
    lengths = [5, 7, 3, 6]
    fill(buffer, agent, lengths)
    batch = her.relabel(buffer.data, her.sample_rows(buffer.data, 20_000), args)
    changed = batch["goals"][:, 0] != 9
    assert changed.float().mean().item() == pytest.approx(0.8, abs=0.01)
    goals, reached = batch["goals"][changed], batch["reached"][changed]
    assert torch.equal(goals[:, 0], reached[:, 0])
    for number, t in {(int(row[0]), int(row[1])) for row in reached}:
        drawn = goals[(reached[:, 0] == number) & (reached[:, 1] == t), 1].long().bincount()
        assert len(drawn) == lengths[number]
        assert not drawn[:t].any()
        assert drawn[t:].min() > 0.7 * drawn.max()
    for key in ("observations", "next_observations"):
        assert torch.equal(batch[key][:, 3:], batch["goals"])
    assert (buffer.data["observations"][:, 3:] == 9).all()
    outcomes = her.with_outcomes(batch, env, args)
    assert torch.equal(outcomes["rewards"] == 0, (batch["goals"] == batch["reached"]).all(1))
    assert not outcomes["terminals"].any()


def test_a_task_that_terminates_gets_the_new_goals_terminal_and_keeps_its_failures():
    args, env, agent, buffer = parts("toys:ReachAndStop-v0")
    fill(buffer, agent, [5, 5])
    buffer.data["failures"][4] = 1
    rows = her.sample_rows(buffer.data, 500)
    batch = her.with_outcomes(her.relabel(buffer.data, rows, args), env, args)
    assert torch.equal(batch["terminals"].bool(), (batch["rewards"] == 0) | (rows == 4))


def test_the_statistics_are_of_relabelled_rows_and_clip():
    _, _, agent, buffer = parts()
    fill(buffer, agent, 200 * [5])
    assert agent.normalizer.count == 1001
    assert agent.normalizer.mean[5].item() == pytest.approx(0.2 * 9, abs=0.4)
    assert agent.normalizer.std[0].item() == pytest.approx(0.01)
    assert agent.normalizer(torch.ones(6))[0] == 5
    assert agent.normalizer(torch.full([6], 1e9))[3] == (200 - agent.normalizer.mean[3]) / agent.normalizer.std[3]


def test_the_update_is_the_authors_with_both_gradients_at_the_old_weights():
    _, _, agent, _ = parts()
    agent.critics_target[0][-1].weight *= 100
    old = copy.deepcopy(agent)
    obs, next_obs, actions = torch.randn(64, 6).clamp(-5, 5), torch.randn(64, 6).clamp(-5, 5), torch.rand(64, 3)
    batch = {"observations": obs, "next_observations": next_obs, "actions": actions}
    agent.update(batch | {"rewards": -torch.ones(64), "terminals": torch.zeros(64)}, True)

    def q(critics, obs, actions):
        return critics[0](torch.cat([obs, actions], 1))

    target = -1 + 11 / 12 * q(old.critics_target, next_obs, old.pi_target(next_obs))
    assert target.min() < -12 < 0 < target.max()
    critic_loss = (q(old.critics, obs, actions) - target.clamp(-12, 0)).square().mean()
    actor_loss = -q(old.critics, obs, old.pi(obs)).mean() + old.pi(obs).square().mean()
    for loss, before, after in [(critic_loss, old.critics, agent.critics), (actor_loss, old.pi, agent.pi)]:
        expected = torch.autograd.grad(loss, [*before.parameters()])
        torch.testing.assert_close(tuple(param.grad for param in after.parameters()), expected)
    torch.testing.assert_close(agent.critics_target.state_dict(), old.critics_target.state_dict())


def test_a_cycle_has_its_updates_and_then_one_move_of_the_targets(monkeypatch):
    moves = []
    monkeypatch.setattr(her.Agent, "move_targets", lambda agent: moves.append(agent.normalizer.count.item()))
    optimizers = run_tiny(her, "--env toys:Reach-v0 --critics 2 --policy-noise 0.2 --policy-freq 2")["optimizers"]
    assert moves == [1 + 22 * cycle for cycle in range(1, 6)]
    assert [optimizers[f"{name}_optimizer"]["state"][0]["step"] for name in ("critic", "actor")] == [15, 7]
    rows = stored_rows()
    assert np.array_equal(rows["reached"], rows["next_observations"][:, :3])


def test_exploration_mixes_noise_and_uniform_actions():
    _, _, agent, _ = parts(noise_std=0.001)
    actions = torch.stack([agent.explore(np.zeros(6)) for _ in range(2000)])
    uniform = actions.abs().amax(1) > 0.01
    assert uniform.float().mean().item() == pytest.approx(0.3, abs=0.03)
    assert (actions[uniform].std(), actions[~uniform].std()) == pytest.approx((3**-0.5, 0.001), rel=0.05)


def test_success_counts_on_the_last_step_alone():
    steps = iter(range(40))

    def passing(batch):
        (obs,) = batch
        towards = (4 * (obs[3:] - obs[:3])).clip(-1, 1)
        return [towards if next(steps) < 30 else -np.sign(obs[3:])]

    args = her.Args(env="toys:Reach-v0", max_episode_steps=40, eval_episodes=1)
    result = her.evaluate(passing, her.make_envs(args), args)
    assert (result["return_mean"] > -30, result["success_rate"]) == (True, 0)


def test_tasks_that_break_its_assumptions_are_refused(monkeypatch):
    assert "--clip-target False" in refusal(her, "--env", "toys:ReachForBonus-v0")
    assert run_tiny(her, "--env toys:ReachForBonus-v0 --clip-target False")["evals"][-1]["step"] == 120
    assert "--clip-target False" in refusal(her, "--env", "toys:Reach-v0", "--discount", 1)
    monkeypatch.setattr(toys.Reach, "compute_reward", lambda _, reached, goal, info: info["reward"])
    monkeypatch.setattr(toys.Reach, "step", lambda env, _: (env.observe(), -1.0, False, False, {}))
    assert "must take an empty info" in refusal(her, "--env", "toys:Reach-v0")


def test_a_task_without_a_step_limit_needs_the_flag():
    assert "give --max-episode-steps" in refusal(her, "--env", "toys:ReachForEver-v0")
    assert run_tiny(her, "--env toys:ReachForEver-v0 --max-timesteps 1")["evals"][-1]["episode_length"] == 11


@pytest.mark.parametrize("task", ["Reach", "Push", "Slide", "PickAndPlace"])
def test_fetch_builds_and_has_the_authors_discount(task):
    assert parts(f"Fetch{task}-v4")[2].discount == 0.98


def test_a_row_keeps_the_goal_that_it_was_paid_for_when_the_goal_moves(monkeypatch):
    step = toys.Reach.step

    def moving(env, action):
        obs, *rest = step(env, action)
        env.goal = env.point + 0.1
        return obs | {"desired_goal": env.goal}, *rest

    monkeypatch.setattr(toys.Reach, "step", moving)
    run_tiny(her, "--env toys:Reach-v0")
    rows = stored_rows()
    assert {*rows["rewards"]} == {-1, 0}
    assert np.array_equal(her.make_env("toys:Reach-v0").rewards(rows["reached"], rows["goals"]), rows["rewards"])
