"""--compile and --precision bf16."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn

from plain_offline_rl.contract import Agent, Checkpoint, Row
from plain_offline_rl.errors import blame, require

COMPILES_FROM = "2.11"


class BFloat16Linear(nn.Linear):
    """Only the product is in bfloat16, and only while training."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return super().forward(x)
        product = x.bfloat16() @ self.weight.bfloat16().T
        return product.float() if self.bias is None else product + self.bias


def has_bf16(device: str) -> bool:
    if "cuda" in device:
        return torch.cuda.is_bf16_supported(False)
    cpu = torch.cpu.get_capabilities()
    return bool(cpu.get("avx512_bf16") or cpu.get("bf16"))  # on x86 and on Arm


def check_modes(settings: Row) -> None:
    compiles = settings.get("compile")
    in_bf16 = settings.get("precision") == "bf16"
    if compiles or in_bf16:
        needed = f"PyTorch {COMPILES_FROM} or newer, and this is {torch.__version__}"
        require(torch.__version__ >= COMPILES_FROM, f"--compile and --precision bf16 need {needed}")
    if compiles:
        with blame("--compile needs a C++ compiler, such as g++"):
            torch.compile(torch.neg)(torch.zeros(1, device=settings["device"]))
    if in_bf16 and not has_bf16(settings["device"]):
        warnings.warn(f"this {settings['device']} has no bf16 instructions, so --precision bf16 slows it down")


def use_bf16(agent: Agent) -> None:
    """In the hidden layers, which are all linear layers of a `Sequential` but its last."""
    for net in agent.modules():
        if isinstance(net, nn.Sequential):
            for layer in [layer for layer in net if type(layer) is nn.Linear][:-1]:
                layer.__class__ = BFloat16Linear


def compile_on_first_call(agent: Agent, settings: Row) -> None:
    """By then any checkpoint has been restored, and the data is known."""
    from plain_offline_rl.fast_update import compile_update

    eager = agent.update

    def first_call(data: dict[str, Tensor], *switches: Any) -> dict[str, Tensor]:
        batch = (settings.get("batch_size", 0),)
        lasting = {key: column for key, column in data.items() if column.shape[:1] > batch}  # and so is no batch
        agent.update = eager
        agent.update = compile_update(agent, lasting, settings["device"])
        return agent.update(data, *switches)

    agent.update = first_call


def speed_up(agent: nn.Module, checkpoint: Checkpoint) -> None:
    """--compile and --precision bf16. It wraps `agent.update`, and the agent's linear layers and optimisers."""
    settings = checkpoint["args"]
    if settings.get("precision") == "bf16":
        use_bf16(agent)
    if settings.get("compile"):
        compile_on_first_call(agent, settings)
