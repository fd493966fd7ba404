"""Files as other tools write them give the transitions of D4RL's layout."""

import h5py
import numpy as np
import pytest

import bc
import td3_bc
from helpers import TINY, refusal, spaces, train, write

LIMIT = 8
SEEN = "observations", "actions", "rewards", "terminals"


def random_episodes(rng):
    """More than ten, so that their numbers do not sort as text. Those shorter than the limit terminate."""
    lengths = [*rng.integers(2, LIMIT + 1, 10), LIMIT, LIMIT]
    return [
        {
            "states": rng.normal(size=(length + 1, 3)).astype(np.float32),
            "actions": rng.uniform(-1, 1, (length, 1)).astype(np.float32),
            "rewards": rng.normal(size=length).astype(np.float32),
            "ends": np.arange(length) == length - 1,
            "falls": length < LIMIT,
        }
        for length in lengths
    ]


def joined(episodes, part):
    return np.concatenate([part(episode) for episode in episodes])


def minari(episodes):
    columns = {}
    for i, each in enumerate(episodes):
        own = {"observations/a": each["states"][:, :1], "observations/b": each["states"][:, 1:]}
        own |= {"terminations": each["ends"] & each["falls"], "truncations": each["ends"] & (not each["falls"])}
        columns |= {f"episode_{i}/{key}": value for key, value in (own | {key: each[key] for key in SEEN[1:3]}).items()}
    return write("minari.hdf5", columns)


def robomimic(episodes):
    columns = {"mask/train": np.array([b"demo_0"])}
    for i, each in enumerate(episodes):
        own = {"obs/pose": each["states"][:-1], "next_obs/pose": each["states"][1:], "states": each["ends"]}
        own |= {"dones": (each["ends"] & each["falls"]).astype(int)} | {key: each[key] for key in SEEN[1:3]}
        columns |= {f"data/demo_{i}/{key}": value for key, value in own.items()}
    return write("robomimic.hdf5", columns)


def d3rlpy(episodes):
    columns = {"num_episodes": len(episodes)}
    for i, each in enumerate(episodes):
        own = {"observations": each["states"][:-1], "actions": each["actions"], "rewards": each["rewards"][:, None]}
        columns |= {f"{key}_{i}": value for key, value in (own | {"terminated": each["falls"]}).items()}
    return write("d3rlpy.h5", columns)


def imitation(episodes):
    columns = {"obs": "states", "acts": "actions", "rews": "rewards"}
    columns = {key: joined(episodes, lambda each, name=name: each[name]) for key, name in columns.items()}
    indices = np.cumsum([len(each["actions"]) for each in episodes])[:-1]
    return write("imitation.npz", columns | {"indices": indices, "terminal": np.ones(len(episodes), bool)})


def baselines(episodes):
    columns = {key: joined(episodes, lambda each, key=key: each[key]) for key in ("actions", "rewards")}
    columns["episode_starts"] = joined(episodes, lambda each: each["ends"][::-1])
    return write("baselines.npz", columns | {"obs": joined(episodes, lambda each: each["states"][:-1])})


@pytest.mark.filterwarnings("ignore:the dataset has no 'timeouts'")
@pytest.mark.parametrize("layout", [minari, robomimic, d3rlpy, imitation, baselines])
def test_a_layout_gives_the_rows_of_its_episodes(layout):
    rng = np.random.default_rng(0)
    for limit in [LIMIT, None] * 5:
        episodes = random_episodes(rng)
        episodes.append(episodes[-1])
        expected = {
            "observations": joined(episodes, lambda each: each["states"][:-1]),
            "next_observations": joined(episodes, lambda each: each["states"][1:]),
            "terminals": joined(episodes, lambda each: each["ends"] & each["falls"]),
            "timeouts": joined(episodes, lambda each: each["ends"] & (not each["falls"])),
        } | {key: joined(episodes, lambda each, key=key: each[key]) for key in ("actions", "rewards")}
        if layout in (d3rlpy, baselines):
            del expected["next_observations"]
        paths = layout(episodes), write("plain.hdf5", expected)
        np.testing.assert_equal(*(td3_bc.load_dataset(path, spaces(3, 1, limit=limit)) for path in paths))


def test_minaris_own_file_trains_without_minari(samples):
    path = samples / "datasets/minari/D4RL/door/human-v2/data/main_data.hdf5"
    with h5py.File(path) as file:
        rows = sum(len(episode["actions"]) for episode in file.values())
    assert train(bc, "--env", "none", "--anyway", "--dataset", path)["shapes"]["observations"] == (rows, 39)


@pytest.mark.parametrize("task", ["none", "hopper-medium-v2"])
def test_an_unknown_layout_lists_its_keys(task):
    path = write("data.hdf5", {"x": np.ones((5, 11)), "u": np.ones((5, 3))})
    assert "among ['u', 'x']" in refusal(td3_bc, *TINY, "--env", task, "--dataset", path)
