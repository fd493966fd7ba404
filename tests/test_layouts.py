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
    with pytest.warns(UserWarning, match="no 'timeouts', .* after the task's 5 steps"):
        iql.prepare(load_tensors(iql, path, args, spaces(1, 1, limit=LIMIT))[0], args)
    assert f"scaled by {1000 / (31 + 32 + 33 + 34 - 10):.5g}, from the returns of 5 episodes" in capsys.readouterr().out


def test_a_task_with_no_limit_counts_none():
    core, ends = episodes([5, 5])
    with pytest.warns(UserWarning, match="no 'timeouts'"):
        assert (
            len(td3_bc.load_dataset(write("a.npz", core | {"dones": ends["terminated"]}), spaces(1, 1))["rewards"]) == 9
        )


@pytest.mark.parametrize("key", ["obs2", "NextState", "TimeLimit.truncated", "is_last", "episode_starts", "terminated"])
def test_an_unused_key_that_looks_like_a_flag_or_a_next_observation_is_named(key):
    columns = random_columns() | {"qpos": np.zeros(60), "infos/goal": np.zeros(60)}
    with warnings.catch_warnings(action="error"):
        td3_bc.load_dataset(write("data.npz", columns), spaces())
    with pytest.warns(UserWarning, match=f"key '{key}' is not used"):
        td3_bc.load_dataset(write("data.npz", columns | {key: np.zeros(60)}), spaces())


@pytest.mark.parametrize("unfilled", [1, 500])
def test_a_buffer_with_unfilled_rows_is_refused(script, unfilled):
    columns = {
        key: np.concatenate([column, 0 * column[:1].repeat(unfilled, 0)]) for key, column in random_columns().items()
    }
    for masks in ({}, {"masks": np.ones(60 + unfilled)}):
        assert "unfilled rows" in refusal(script, *TINY, "--dataset", write("data.npz", columns | masks))
