"""The official file comes from D4RL's cache, or is downloaded into it."""

import json
from pathlib import Path

from helpers import DEMO, SMALL, answer


def test_the_official_file_is_downloaded_once_into_d4rls_cache(script, serve, monkeypatch, tmp_path):
    url, asked = serve(answer(DEMO.read_bytes()))
    monkeypatch.setenv("D4RL_MIRROR", f"{url}/files/")
    for folder in ("first", "second"):
        script.main([*SMALL, "--env", "hopper-medium-replay-v2", "--max-timesteps", "2", "--run-dir", folder])
    assert asked == ["/files/hopper_medium_replay-v2.hdf5"]
    (cached,) = (tmp_path / "cache").iterdir()
    assert cached.read_bytes() == DEMO.read_bytes()
    assert json.loads(Path("second/config.json").read_text())["dataset_path"] == str(cached)


def test_the_cache_defaults_to_d4rls_folder_in_the_home(script, monkeypatch, tmp_path):
    monkeypatch.delenv("D4RL_DATASET_DIR")
    (cached := tmp_path / "home/.d4rl/datasets/a.hdf5").parent.mkdir(parents=True)
    cached.touch()
    assert script.download("http://127.0.0.1:1/folder/a.hdf5") == cached
