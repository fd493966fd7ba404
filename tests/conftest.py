import ctypes.util
import functools
import http.server
import importlib
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
import wandb

from goal_hopper import GoalHopper
from helpers import OFFLINE, ROOT

signal.signal(signal.SIGINT, signal.default_int_handler)  # in a background job, child processes would ignore Ctrl-C


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """An empty working folder and home, no W&B account, and no dataset source but a closed local port."""
    for name in [name for name in os.environ if name.startswith(("WANDB_", "D4RL_", "MINARI_"))] + ["NETRC"]:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("D4RL_DATASET_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("D4RL_MIRROR", "http://127.0.0.1:1")
    monkeypatch.setenv("HF_ENDPOINT", "http://127.0.0.1:1")
    monkeypatch.setenv("WANDB_BASE_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("WANDB_MODE", "disabled")  # faster; the tests of tracking remove it
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))  # for goal_hopper and toys
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    torch.set_num_threads(1)
    torch.manual_seed(0)  # so that no test depends on those before it
    yield
    torch.set_flush_denormal(False)  # undo what `main` sets for its process
    torch.set_float32_matmul_precision("highest")
    wandb.teardown()


def pytest_generate_tests(metafunc):
    """Every offline script, unless the test's `only` mark or its module's `SCRIPTS` names some.

    A section is the same bytes in every script, so the tests of one need only td3_bc.py.
    """
    if "script" in metafunc.fixturenames:
        mark = metafunc.definition.get_closest_marker("only")
        names = mark.args if mark else getattr(metafunc.module, "SCRIPTS", OFFLINE)
        metafunc.parametrize("script", names, indirect=True)


@pytest.fixture
def script(request, monkeypatch):
    """For a script that takes goals, the default task is a hopper that sets some."""
    module = importlib.import_module(request.param)
    if hasattr(module.Agent, "takes_goals"):
        make_env = module.make_env

        def or_hopper(env_id, render_mode=None, dataset=None):
            return GoalHopper(render_mode) if env_id == module.Args.env else make_env(env_id, render_mode, dataset)

        monkeypatch.setattr(module, "make_env", or_hopper)
    return module


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """Gives a folder with the project as it was at a released commit."""

    @functools.cache
    def unpack(commit):
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
        if archive.returncode:
            pytest.skip("needs the project's git history")
        folder = tmp_path_factory.mktemp(commit)
        subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
        return folder

    return unpack


@pytest.fixture
def alone(script, monkeypatch):
    """The script, as if the project were not installed."""
    monkeypatch.setattr(script, "HAS_ADDONS", False)
    return script


@pytest.fixture(params=["with the package", "alone"])
def either(script, request):
    return request.getfixturevalue("alone") if request.param == "alone" else script


@pytest.fixture
def samples():
    """The folder with other people's datasets and policies."""
    if "OFFLINE_RL_SAMPLES" not in os.environ:
        pytest.skip("OFFLINE_RL_SAMPLES is not set")
    return Path(os.environ["OFFLINE_RL_SAMPLES"])


@pytest.fixture
def d4rl(monkeypatch):
    monkeypatch.setitem(sys.modules, "d4rl.pointmaze_bullet", None)  # which stops the import without mujoco_py
    return importlib.import_module("d4rl")


@pytest.fixture
def serve():
    """Starts a loopback server that answers every request by `respond(handler)`. Gives its URL and the paths asked."""
    servers = []

    def start(respond):
        asked = []

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                asked.append(self.path)
                respond(self)

            do_POST = do_GET

            def log_message(self, *_):
                pass

        servers.append(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=servers[-1].serve_forever, args=(0.02,), daemon=True).start()
        return f"http://127.0.0.1:{servers[-1].server_port}", asked

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def fresh_compiler():
    torch.compiler.reset()
    torch._dynamo.utils.counters.clear()
    torch._dynamo.config.trace_autograd_ops = False


@pytest.fixture
def trace_only(monkeypatch, fresh_compiler):
    """The compiler's graphs run as they are traced. That skips the C++, which takes a minute for each."""
    traced = functools.partial(torch.compile, backend="aot_eager")
    monkeypatch.setattr(torch, "compile", lambda function, options=None, **rest: traced(function, **rest))


@pytest.fixture
def osmesa():
    if not ctypes.util.find_library("OSMesa"):
        pytest.skip("OSMesa is not installed")
