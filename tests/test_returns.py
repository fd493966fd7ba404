"""What learns from rewards needs some, and what compares returns needs whole episodes."""

import numpy as np
import pytest
import torch

import bc
import dt
import iql
import onestep
import td3_bc
from helpers import DEMO, OFFLINE, random_columns, refusal, spaces, stopping_at, tiny, train, write
from plain_offline_rl.errors import InputError
from plain_offline_rl.tasks.whole_episodes import whole_episodes

PENDULUM = ["--env", "Pendulum-v1", "--eval-episodes", "1", "--dataset"]


def episodes(*kinds, reward=-1.0):
    """Each is a length, which is negative for one that terminates. An observation holds its episode's number."""
    lengths = np.abs(kinds)
    numbers = np.repeat(np.arange(len(kinds)), lengths)
    steps = np.concatenate([np.arange(length) for length in lengths])
    ends = steps == lengths[numbers] - 1
    terminals = ends & (np.array(kinds) < 0)[numbers]
    observations = np.stack([numbers, steps, 0 * steps], 1).astype(np.float32)
    return {
        "observations": observations,
        "next_observations": observations + np.float32([0, 1, 0]),
        "actions": np.random.default_rng(0).uniform(-1, 1, (len(steps), 1)),
        "rewards": reward * (1 + numbers / 100),
        "terminals": terminals,
        "timeouts": ends & ~terminals,
    }


def kept(columns, env="Pendulum-v1"):
    data = {key: torch.tensor(column).float() for key, column in columns.items()}
    data["episode_ends"] = data["terminals"].maximum(data.pop("timeouts"))
    return whole_episodes(data, {"env": env})["observations"]


@pytest.mark.parametrize(
    ("kinds", "whole"),
    [
        ((50, 50, 6, 50, 49, 20), [0, 1, 3, 4]),
        ((-30, -5, 50, -7, 12), [0, 1, 2, 3]),
        ((-50, 10, -20, -40, -50), [0, 3, 4]),  # rows are missing between the second and the third
    ],
)
def test_an_episode_is_whole_if_it_lasts_or_terminates_after_a_proper_end(kinds, whole):
    assert kept(episodes(*kinds))[:, 0].unique().tolist() == whole
    assert len(kept(episodes(*kinds), "hopper-medium-replay-v2")) == np.abs(kinds).sum()


def test_with_any_rows_missing_no_piece_is_kept():
    rng = np.random.default_rng(0)
    for _ in range(50):
        kinds = [*rng.choice([60, -45, -30, -10], 30), 60, 60]
        columns = episodes(*kinds)
        stays = np.ones(len(columns["rewards"]), bool)
        stays[rng.choice(np.flatnonzero(np.isin(columns["observations"][:, 1], range(4, 8))), 3)] = False
        columns["timeouts"] |= np.append(~stays[1:], False)
        rows = kept({key: column[stays] for key, column in columns.items()})
        assert (rows[:, 1].diff()[rows[:, 0].diff() != 0] <= 0).all()
        for number, count in zip(*rows[:, 0].long().unique(return_counts=True), strict=True):
            assert count == abs(kinds[number])


def test_a_recording_that_goes_on_at_its_goal_is_one_episode_up_to_its_first_success():
    columns = episodes(20, 20, 20)
    columns["terminals"][[5, 6, 7, 12, 13, 45, 46, 47]] = True
    assert kept(columns, "antmaze-umaze-v2")[:, 0].long().bincount().tolist() == [6, 20, 6]


@pytest.mark.parametrize(("kinds", "cause"), [((500,), "one long episode"), ((20, 30, 40, 50, 60), "in pieces")])
def test_a_dataset_without_whole_episodes_is_refused(kinds, cause):
    with pytest.raises(InputError, match=cause):
        kept(episodes(*kinds))


def test_a_stub_is_not_the_best_episode():
    flags = [*PENDULUM, write("data.npz", episodes(50, 50, 6, 50, 50))]
    assert train(bc, *flags, "--top-fraction", 0.1)["shapes"]["actions"][0] == 50
    assert train(dt, *flags, folder="dt")["agent"]["actor.best_return"] == pytest.approx(-50)
    data = {key: torch.tensor(column).float() for key, column in iql.load_dataset("data.npz", spaces(3, 1)).items()}
    scaled = iql.prepare(data, iql.Args(env="Pendulum-v1", normalize_reward=True))["rewards"]
    assert scaled[0] == pytest.approx(-1000 / (52 - 50), rel=1e-4)


@pytest.mark.only("dt", "bc", "iql")
def test_a_locomotion_file_with_missing_rows_is_refused(script):
    columns = td3_bc.load_dataset(DEMO, spaces())
    rows = np.random.default_rng(0).random(10_000) < 0.8
    path = write(
        "some.npz",
        {key: columns[key][rows] for key in columns if key != "episode_ends"} | {"timeouts": rows[rows] == 0},
    )
    top = ["--top-fraction", 0.1] if script is bc else []
    assert "are pieces" in refusal(script, *tiny(script), "--dataset", path, *top)


def test_dt_aims_for_the_new_datasets_best_in_the_old_units():
    old = train(dt, *PENDULUM, write("old.npz", episodes(50, 50)), folder="old")["agent"]
    new = train(dt, *PENDULUM, write("new.npz", episodes(50, 50, reward=-0.5)), "--init-from", "old/last.pt")["agent"]
    assert (new["actor.best_return"], new["actor.return_scale"]) == (-25, old["actor.return_scale"])


def test_dt_asks_halfcheetah_for_a_return_that_its_data_has():
    targets = [dt.task_settings(f"halfcheetah-{kind}-v2").target_return for kind in ("medium", "medium-expert")]
    assert targets == [6_000, 12_000]


@pytest.mark.only(*OFFLINE)
def test_only_cloning_and_goals_need_no_rewards(script):
    path = write("data.npz", {key: column for key, column in random_columns().items() if key != "rewards"})
    if script.PAPER in ("bc", "gciql"):
        assert train(script, "--dataset", path)["evals"][-1]["step"] == 20
    else:
        assert "rewards are missing" in refusal(script, *tiny(script), "--dataset", path)


def test_a_constant_reward_says_something_only_if_episodes_terminate():
    for script, flags in [(td3_bc, []), (bc, ["--top-fraction", 0.5])]:
        ones = {"rewards": np.ones(60)}
        path = write("data.npz", episodes(30, 30) | ones)
        assert "every reward is 1" in refusal(script, *tiny(script), *PENDULUM, path, *flags)
        train(script, *PENDULUM, write("data.npz", episodes(-20, -40) | ones), *flags, folder=script.PAPER)


def test_one_step_rl_skips_only_phases_that_were_finished_and_returns_to_none():
    with stopping_at(onestep, 15):
        train(onestep, folder="first")
    skip = ["--init-from", "first/last.pt", "--behaviour-share", 0, "--critic-share", 0]
    assert "its critic trains until step 19" in refusal(onestep, *tiny(onestep), *skip)
    train(onestep, "--resume", folder="first")
    assert train(onestep, *skip)["evals"][-1]["step"] == 20
    longer = ["--run-dir", "first", "--resume", "--max-timesteps", 40]
    assert "another phase" in refusal(onestep, *tiny(onestep), *longer)
