"""The official file comes from D4RL's cache, or is downloaded into it."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import requests

from helpers import DEMO, SMALL, answer, refusal

SCRIPTS = ["td3_bc"]


def official_file(script):
    return script.find_dataset(script.Args(), script.make_env("hopper-medium-v2"))


def test_the_official_file_is_downloaded_once_into_d4rls_cache(script, serve, monkeypatch, tmp_path):
    url, asked = serve(answer(DEMO.read_bytes()))
    monkeypatch.setenv("D4RL_MIRROR", f"{url}/files/")
    for folder in ("first", "second"):
        script.main([*SMALL, "--env", "hopper-medium-replay-v2", "--max-timesteps", "2", "--run-dir", folder])
    assert asked == ["/files/hopper_medium_replay-v2.hdf5"]
    (cached,) = (tmp_path / "cache").iterdir()
    assert cached.read_bytes() == DEMO.read_bytes()
    assert json.loads(Path("second/config.json").read_text())["dataset_path"] == str(cached)


def test_the_cache_defaults_to_d4rls_folder_in_the_home(either, monkeypatch, tmp_path):
    monkeypatch.delenv("D4RL_DATASET_DIR")
    (cached := tmp_path / "home/.d4rl/datasets/hopper_medium-v2.hdf5").parent.mkdir(parents=True)
    cached.touch()
    assert official_file(either) == cached


FAILURES = {
    "403": answer(b"Forbidden", 403),
    "error page": answer(b"<html>Try again later</html>"),
    "cut connection": answer(DEMO.read_bytes(), sent=400_000),
    "cut file": answer(DEMO.read_bytes()[:400_000]),
    "silence": lambda handler: handler.rfile.read(),
}


@pytest.fixture
def hosts(script, serve, monkeypatch):
    """Puts local servers in the place of the two real hosts, and gives the URLs that were requested."""

    def start(official, mirror):
        local = {"rail.eecs.berkeley.edu": serve(official)[0], "huggingface.co": serve(mirror)[0]}
        requested, get = [], requests.get

        def redirected(url, timeout, **options):
            requested.append(url)
            return get(local[url.split("/")[2]], timeout=timeout / 30, **options)

        monkeypatch.delenv("D4RL_MIRROR")
        monkeypatch.setattr(requests, "get", redirected)
        return requested

    return start


SOURCES = [
    "https://rail.eecs.berkeley.edu/datasets/offline_rl/gym_mujoco_v2/hopper_medium-v2.hdf5",
    "https://huggingface.co/datasets/imone/D4RL/resolve/main/hopper_medium-v2.hdf5",
]


@pytest.mark.parametrize("failure", FAILURES)
def test_the_mirror_is_tried_when_the_official_host_fails(either, hosts, failure):
    requested = hosts(FAILURES[failure], answer(DEMO.read_bytes()))
    path = official_file(either)
    assert requested == SOURCES
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == DEMO.read_bytes()


def test_when_all_sources_fail_the_error_says_what_to_do(either, hosts, tmp_path, capsys):
    hosts(FAILURES["error page"], FAILURES["cut connection"])
    message = refusal(either, *SMALL)
    assert f"save it as {tmp_path / 'cache/hopper_medium-v2.hdf5'}" in message
    printed = capsys.readouterr().out
    assert all(source.rpartition("/")[0] in printed for source in SOURCES)
    assert not list((tmp_path / "cache").iterdir())


def test_five_downloads_at_once_all_succeed(either, serve, monkeypatch, tmp_path):
    everyone, body = threading.Barrier(5, timeout=30), DEMO.read_bytes()

    def respond(handler):
        answer(body, sent=1000)(handler)
        everyone.wait()
        handler.wfile.write(body[1000:])

    monkeypatch.setenv("D4RL_MIRROR", serve(respond)[0])
    with ThreadPoolExecutor(5) as pool:
        assert set(pool.map(lambda script: official_file(script).read_bytes(), [either] * 5)) == {body}
    assert len(list((tmp_path / "cache").iterdir())) == 1
