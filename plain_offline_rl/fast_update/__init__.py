"""What `--compile` uses: any script's `Agent.update`, as one compiled graph."""

import itertools
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from plain_offline_rl.fast_update import products
from plain_offline_rl.fast_update.adam import TraceableAdam
from plain_offline_rl.fast_update.backward import AllowUnused
from plain_offline_rl.fast_update.kept import KeptTensors
from plain_offline_rl.fast_update.layers import FASTER

NUMBERS = itertools.count()


def compile_update(agent: Any, data: dict[str, Tensor], device: str) -> Callable[..., dict[str, Tensor]]:
    """`agent.update` as one graph for each value of its switches, which a GPU replays as a CUDA graph.

    The agent's plain linear layers, GELUs and Adams become subclasses that the compiler handles better. Outside it
    they compute what they did, and their state is stored as it was.
    """
    eager = agent.update
    held = tree_leaves([vars(module) for module in agent.modules()])
    adams = [value for value in held if type(value) in (torch.optim.Adam, torch.optim.AdamW, TraceableAdam)]
    for adam in adams:
        TraceableAdam.adopt(adam)
    for module in agent.modules():
        module.__class__ = FASTER.get(type(module), type(module))
    tree_map_only(Tensor, torch._dynamo.mark_static_address, [data, [[*adam.state.values()] for adam in adams]])

    def update(*inputs: Any) -> dict[str, Tensor]:
        for adam in adams:
            adam.use.begin()
        with AllowUnused():
            metrics = eager(*inputs)
        for adam in adams:
            if adam.use.is_spent():
                adam.drop_gradients()
        return tree_map_only(Tensor, Tensor.detach, metrics)

    # The compiler limits the graphs of each function and learns their sizes, so no two agents may share this one
    update.__code__ = update.__code__.replace(co_name=f"update_{next(NUMBERS)}")
    torch._dynamo.config.trace_autograd_ops = True
    options: Any = {
        "triton.cudagraphs" if "cuda" in device else "cpp_wrapper": True,
        "fallback_random": True,  # the same random numbers as without the compiler
        "pattern_matcher": False,  # which would undo FusibleLinear
        "size_asserts": False,  # the guards have checked every size already
    }
    if device == "cpu" and products.pays():
        products.build()
        options["post_grad_custom_post_pass"] = products.FastProducts()
    graph = torch.compile(update, options=options)
    kept = KeptTensors(agent)

    def checked(*inputs: Any) -> dict[str, Tensor]:
        if any(adam.has_hooks() for adam in adams):
            warnings.warn("an optimiser has step hooks, so --compile runs this update as it is written")
            return eager(*inputs)
        metrics = graph(*inputs)
        for adam in adams:
            adam.use.check()
        if "cuda" in device:  # a replay overwrites its outputs
            kept.copy_out()
            return tree_map_only(Tensor, Tensor.clone, metrics)
        return metrics

    return checked
