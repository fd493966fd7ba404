"""One set of episodes gives the same transitions in every layout, and what is not understood is named."""

import warnings

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import iql
import td3_bc
from helpers import TINY, load_tensors, random_columns, refusal, spaces, write

SCRIPTS = ["td3_bc"]
LIMIT = 5
LAYOUTS = [  # each key, and the ends that it marks
    {"terminals": "terminated", "timeouts": "truncated"},
    {"terminations": "terminated", "truncations": "truncated"},
    {"terminated": "terminated", "truncated": "truncated"},
    {"terminal": "terminated", "timeout": "truncated"},
    {"dones": "either", "truncated": "truncated"},
    {"dones": "terminated", "timeouts": "truncated"},
    {"done": "either", "terminals": "terminated"},
    {"dones": "either", "masks": "not terminated"},
    {"dones_float": "either", "masks": "not terminated"},
    {"terminals": "either", "masks": "not terminated"},
    {"terminals": "terminated", "episode_terminals": "either"},
    {"dones": "terminated", "episode_terminals": "either"},
    {"dones": "terminated", "masks": "not terminated"},
    {"terminals": "terminated"},
    {"dones": "either"},
    {"dones": "terminated"},
    {"not_done": "not terminated"},
]


def episodes(lengths):
    """An episode that is shorter than the limit terminates. An observation is 10 x episode + step + 1."""
    rows = [(number, step, length) for number, length in enumerate(lengths) for step in range(length)]
    number, step, length = np.array(rows).T
    obs = (10 * number + step + 1)[:, None]
    last = step == length - 1
    ends = {"terminated": last & (length < LIMIT), "truncated": last & (length == LIMIT), "either": last}
    return {"observations": obs, "actions": 1 / obs, "rewards": -obs[:, 0]}, ends | {
        "not terminated": ~ends["terminated"]
    }


@settings(max_examples=300, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck))
@given(
    lengths=st.lists(st.integers(1, LIMIT), min_size=2, max_size=6),
    layout=st.sampled_from(LAYOUTS),
    next_key=st.sampled_from([None, "next_observations", "next_observation", "next_obs", "next_states"]),
    flag_type=st.sampled_from([bool, np.uint8, np.float64]),
    name=st.sampled_from(["data.npz", "data.h5"]),
)
@pytest.mark.filterwarnings("ignore:.*no 'timeouts'")
def test_every_layout_gives_the_same_transitions(lengths, layout, next_key, flag_type, name):
    core, ends = episodes(lengths)
    columns = core | {key: ends[kind].astype(flag_type) for key, kind in layout.items()}
    if "not terminated" in layout.values() and ends["terminated"].mean() > 0.5:
        with pytest.raises(ValueError, match="0 in most rows"):
            td3_bc.load_dataset(write(name, columns), spaces(1, 1, limit=LIMIT))
        return
    kept = np.ones(sum(lengths), bool)
    if next_key:
        columns[next_key] = core["observations"] + 1
    else:
        kept = np.append(~ends["truncated"][:-1], False)
    data = td3_bc.load_dataset(write(name, columns), spaces(1, 1, limit=LIMIT))

    obs = core["observations"][kept]
    going = ~ends["terminated"][kept]
    np.testing.assert_array_equal(data["observations"], obs)
    np.testing.assert_array_equal(data["rewards"], -obs[:, 0])
    np.testing.assert_array_equal(data["terminals"], ~going)
    np.testing.assert_array_equal(data["next_observations"][going], obs[going] + 1)
    np.testing.assert_array_equal(data["episode_ends"], np.append(np.diff(obs[:, 0] // 10) > 0, True))


def test_without_a_time_limit_flag_the_reward_scale_is_that_of_the_real_episodes(capsys):
    core, ends = episodes([5, 5, 2, 5, 3])
    path = write("data.npz", core | {"terminals": ends["terminated"]})
    args = iql.Args(normalize_reward=True, device="cpu")
    with pytest.warns(UserWarning, match="no 'timeouts', .* after 5 steps"):
        iql.prepare(load_tensors(iql, path, args, spaces(1, 1, limit=LIMIT))[0], args)
    assert f"scaled by {1000 / (31 + 32 + 33 + 34 - 10):.5g}, from the returns of 5 episodes" in capsys.readouterr().out


def test_a_task_with_no_limit_counts_none():
    core, ends = episodes([5, 5])
    with pytest.warns(UserWarning, match="no 'timeouts'"):
        assert (
            len(td3_bc.load_dataset(write("a.npz", core | {"dones": ends["terminated"]}), spaces(1, 1))["rewards"]) == 9
        )


@pytest.mark.parametrize("key", ["Timeouts", "TimeLimit.truncated", "is_last", "episode_starts", "terminated"])
def test_an_unused_flag_is_refused_if_it_marks_other_rows_than_the_ends(key):
    columns = random_columns() | {"qpos": np.zeros(60), "infos/goal": np.zeros(60), "contact": np.arange(60) % 2}
    ends = columns["terminals"] | columns["timeouts"]
    for harmless in (ends, ~ends, np.roll(ends, 1), np.zeros(60)):
        with warnings.catch_warnings(action="error"):
            td3_bc.load_dataset(write("data.npz", columns | {key: harmless}), spaces())
    path = write("data.h5", columns | {key: ends | (np.arange(60) == 14)})
    assert f"'{key}' marks row 14" in refusal(td3_bc, *TINY, "--dataset", path)


def test_unused_next_observations_are_refused_if_the_following_rows_are_not_those():
    columns = random_columns()
    td3_bc.load_dataset(write("data.npz", columns | {"obs2": np.roll(columns["observations"], -1, 0)}), spaces())
    path = write("data.npz", columns | {"obs2": random_columns(seed=1)["observations"]})
    assert "'obs2' looks like next observations" in refusal(td3_bc, *TINY, "--dataset", path)


@settings(max_examples=40, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck))
@given(length=st.integers(20, 80), limit=st.sampled_from([None, 20, 40, 80]))
@pytest.mark.filterwarnings("ignore:.*no 'timeouts'")
def test_guessed_time_limits_never_lead_across_a_reset(length, limit):
    step = np.tile(np.arange(length), 5)
    columns = random_columns(len(step), 1, 1) | {"observations": step + 1, "terminals": 0 * step}
    del columns["timeouts"]
    path = write("data.npz", columns)
    if limit and length % limit == 0:
        data = td3_bc.load_dataset(path, spaces(1, 1, limit=limit))
        np.testing.assert_array_equal(data["next_observations"], data["observations"] + 1)
    else:
        with pytest.raises(ValueError, match="observations jump"):
            td3_bc.load_dataset(path, spaces(1, 1, limit=limit))


@pytest.mark.parametrize(
    ("masks", "dropped", "cause"),
    [
        ({"mask": np.ones(60)}, [], "'mask' goes on in row 9"),
        ({"masks": np.ones(60)}, [], "'masks' goes on in row 9"),
        ({"masks": np.ones(60)}, ["timeouts"], "'masks' goes on in row 9"),
        ({"mask": np.arange(60) < 55}, [], "'mask' is 0 in row 55"),
        ({"masks": np.arange(60) % 10 == 9}, ["terminals"], "0 in most rows"),
    ],
)
def test_masks_that_mean_something_else_are_refused(script, masks, dropped, cause):
    columns = {key: column for key, column in random_columns().items() if key not in dropped}
    assert cause in refusal(script, *TINY, "--dataset", write("data.npz", columns | masks))


@pytest.mark.parametrize("factors", [3, [1, 100, 1]])
def test_actions_in_other_units_are_refused(script, factors):
    columns = random_columns()
    path = write("data.npz", columns | {"actions": factors * columns["actions"]})
    assert "other units" in refusal(script, *TINY, "--dataset", path)


@pytest.mark.parametrize("unfilled", [1, 500])
def test_a_buffer_with_unfilled_rows_is_refused(script, unfilled):
    columns = {
        key: np.concatenate([column, 0 * column[:1].repeat(unfilled, 0)]) for key, column in random_columns().items()
    }
    for masks in ({}, {"masks": np.ones(60 + unfilled)}):
        assert "unfilled rows" in refusal(script, *TINY, "--dataset", write("data.npz", columns | masks))
