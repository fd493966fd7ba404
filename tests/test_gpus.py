"""What concerns GPUs, against stand-ins for them."""

import contextlib
import os
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

import td3_bc
from helpers import TINY, refusal, train
from plain_offline_rl.fast_update import compile_update
from plain_offline_rl.sweeping import launch, slots, sweep
from plain_offline_rl.training.devices import staying_on
from traces import in_float64


@pytest.fixture
def two_cards(monkeypatch):
    """Of 8 GB each, beside 32 cores."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,7")
    monkeypatch.setattr(slots, "CORES", 32)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=8e9, name="Card"))


def test_a_run_and_a_sweep_name_a_card_that_pytorch_cannot_use(monkeypatch, capsys):
    Path("nvidia-smi").write_text("#!/bin/sh\necho 'Tesla V100, 535.1'")
    Path("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(sweep, "run_locally", lambda *_: [])
    train(td3_bc)
    sweep.main(["--suite=demo", "--out=out", "--", "--device=cpu"])
    assert capsys.readouterr().out.count("cannot use the Tesla V100 with driver 535.1") == 2
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    train(td3_bc, folder="hidden")
    assert "Device   cpu\n" in capsys.readouterr().out
    assert "docs/install.md" in refusal(td3_bc, *TINY, "--device", "cuda:99")


def test_a_sweep_starts_as_many_runs_as_its_cards_hold(two_cards):
    def cards(device, workers=None):
        return [slot.get("CUDA_VISIBLE_DEVICES") for slot in slots.find_slots({device}, workers)]

    assert cards("cuda") == 5 * ["4", "7"]
    assert cards("cuda", workers=3) == ["4", "7", "4"]
    assert cards("cuda:1") == 5 * [None], "they see both cards"
    assert cards("cpu") == 32 * [None]
    assert "cuda:2" in refusal(sweep, "--suite=demo", "--out=out", "--", "--device=cuda:2")


def test_a_run_that_finds_its_card_full_waits_and_its_slot_closes(capsys):
    card = "card$CUDA_VISIBLE_DEVICES"
    fits_one = f"mkdir {card} || {{ echo CUDA out of memory; exit 1; }}; sleep 0.5; rmdir {card}"
    jobs = [launch.Job(["sh", "-c", fits_one], Path(name), {}) for name in "abcdef"]
    jobs.append(launch.Job(["sh", "-c", "echo CUDA out of memory; exit 1"], Path("huge"), {}))
    for job in jobs:
        job.folder.mkdir()
    failed = launch.run_locally(jobs, 3 * [{"CUDA_VISIBLE_DEVICES": "4"}] + [{"CUDA_VISIBLE_DEVICES": "7"}])
    assert failed == jobs[-1:]
    output = capsys.readouterr().out
    assert (output.count("No room"), output.count("Finished")) == (2, 6)


def test_a_run_asks_no_card_but_its_own(monkeypatch):
    current, asked = [0], []

    @contextlib.contextmanager
    def on_card(device):
        current.append(device.index)
        yield
        current.pop()

    def current_stream():
        asked.append(current[-1])
        return SimpleNamespace(is_capturing=lambda: False)

    def step_on(device):
        agent = nn.Linear(1, 1)
        agent.optimizers = [torch.optim.Adam(agent.parameters())]
        with monkeypatch.context() as patch:
            patch.setattr(torch.cuda, "is_available", lambda: True)
            patch.setattr(torch.cuda, "device", on_card)
            patch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
            patch.setattr(torch.accelerator, "current_stream", current_stream)
            with staying_on(device, agent):
                agent.optimizers[0].step()

    for device in ("cuda", "cuda:1", "cpu"):
        step_on(device)
    assert asked == [0, 1]


def test_a_checkpoint_holds_no_tensor_of_a_gpu(monkeypatch):
    class OnGPU(torch.Tensor):
        def cpu(self):
            return self.as_subclass(torch.Tensor)

    def snapshot(agent, device):
        state = real(agent, device)
        moved = {key: state[key] for key in ("agent", "optimizers")}
        return state | torch.utils._pytree.tree_map_only(torch.Tensor, lambda each: each.as_subclass(OnGPU), moved)

    real = td3_bc.snapshot
    monkeypatch.setattr(td3_bc, "snapshot", snapshot)
    assert {type(leaf) for leaf in tree_leaves(train(td3_bc)) if torch.is_tensor(leaf)} == {torch.Tensor}


class Keeping(nn.Module):
    """It accumulates gradients, and keeps a buffer, an attribute and a dictionary that it replaces."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.net = nn.Linear(3, 1)
        self.optimizer = torch.optim.Adam(self.parameters(), 0.1, fused=True)
        self.scale = nn.Buffer(torch.ones(()))
        self.last = torch.ones(())
        self.stats = {"sum": torch.ones(())}

    def update(self, data, steps):
        loss = (self.net(data["x"]) - self.last - self.stats["sum"]).square().mean() / self.scale
        loss.backward(inputs=[*self.parameters()])
        self.scale = 0.9 * self.scale + 0.1 * loss.detach()
        if steps:
            self.last = loss.detach().tanh()
            self.stats["sum"] = self.stats["sum"] + self.last
            self.optimizer.step()
            self.optimizer.zero_grad()
        return {"loss": loss}


def test_what_an_update_keeps_survives_a_graph_that_reuses_its_memory(monkeypatch, fresh_compiler):
    outputs = []

    def backend(graph, examples):
        program = torch._dynamo.lookup_backend("aot_eager")(graph, examples)

        def replay(*inputs):
            while outputs:
                outputs.pop().data.fill_(torch.nan)
            results = program(*inputs)
            outputs.extend(each for each in results if each.data_ptr() not in {given.data_ptr() for given in inputs})
            return results

        return replay

    real = torch.compile
    monkeypatch.setattr(torch, "compile", lambda function, **_: real(function, backend=backend))
    with in_float64():
        data = {"x": torch.arange(12.0).view(4, 3)}
        eager, compiled = Keeping(), Keeping()
    update = compile_update(compiled, data, "cuda")
    for steps in 3 * (False, False, True):
        torch.testing.assert_close(update(data, steps), eager.update(data, steps))
    torch.testing.assert_close(compiled.state_dict(), eager.state_dict())
