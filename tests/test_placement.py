"""No update makes a tensor on the default device, where on a GPU it would not meet the data."""

import pytest
import torch

from acting import run_tiny
from helpers import OFFLINE, ONLINE, assert_same_run, train


@pytest.mark.only(*OFFLINE, *(name for name in ONLINE if name != "sarsa"))  # which takes no device
def test_preparing_and_updating_name_the_device_of_every_tensor(script, monkeypatch):
    run = train if script.PAPER in OFFLINE else run_tiny
    expected = run(script, folder="plain")
    calls = []

    def elsewhere(function):
        def call(*inputs):
            calls.append(function.__name__)
            with torch.device("meta"):
                result = function(*inputs)
            assert not any(getattr(value, "is_meta", False) for value in (result or {}).values())
            return result

        return call

    monkeypatch.setattr(script.Agent, "update", elsewhere(script.Agent.update))
    if hasattr(script, "prepare"):
        monkeypatch.setattr(script, "prepare", elsewhere(script.prepare))
    assert_same_run(run(script), expected)  # as indexing by such a tensor gives garbage, and no error
    assert calls.count("update") > 1
    assert ("prepare" in calls) == hasattr(script, "prepare")
