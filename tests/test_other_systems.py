"""Windows and Apple's MPS, by stand-ins for what they do differently."""

import io
import signal
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

import her
import td3_bc
from helpers import train
from plain_offline_rl import __main__ as command
from plain_offline_rl.sweeping import launch
from plain_offline_rl.training import generators


@pytest.mark.parametrize(("main", "words"), [(td3_bc.main, ["--help"]), (command.main, ["fork", "iql", "λ.py"])])
def test_output_in_a_narrow_code_page_escapes_what_that_lacks(monkeypatch, main, words):
    output = io.BytesIO()
    monkeypatch.setattr(sys, "argv", ["program"])
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(output, "cp1252", write_through=True))
    try:
        main(words)
    except SystemExit as stop:
        print("status", stop.code)
    assert rb"\u03bb" in output.getvalue()


@pytest.mark.parametrize(("platform", "signals"), [("win32", []), ("linux", [signal.SIGINT])])
def test_a_stopped_sweep_sends_only_signals_that_the_system_has_and_ends_its_runs(monkeypatch, platform, signals):
    monkeypatch.setattr(launch, "sys", SimpleNamespace(platform=platform))
    run = Mock()
    launch.stop([run])
    assert [call.args[0] for call in run.send_signal.call_args_list] == signals
    run.kill.assert_called_once()


def test_her_keeps_its_float64_sums_off_the_device():
    with torch.device("meta"):
        normalizer = her.Normalizer(3)
    places = {(buffer.dtype, buffer.device.type) for buffer in normalizer.buffers()}
    assert places == {(torch.float64, "cpu"), (torch.float32, "meta")}


def test_the_random_state_of_another_device_is_saved_and_restored(monkeypatch):
    mps = Mock(**{"get_rng_state.return_value": torch.arange(3)})
    stand_in = SimpleNamespace(device=lambda _: torch.device("mps"), get_device_module=lambda _: mps)
    monkeypatch.setattr(generators, "torch", stand_in)
    assert train(td3_bc)["rng"]["mps"].tolist() == [0, 1, 2]
    mps.set_rng_state.assert_not_called()
    train(td3_bc, "--resume", "--max-timesteps", 21)
    assert mps.set_rng_state.call_args.args[0].tolist() == [0, 1, 2]
