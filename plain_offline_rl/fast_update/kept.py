"""Tensors that an update keeps for the next one. They lie in a CUDA graph's memory, which its next replay reuses."""

from typing import Any

import torch
from torch import Tensor, nn
from torch._dynamo.utils import counters
from torch.utils._pytree import tree_leaves, tree_map_only


class KeptTensors:
    """What a graph stores is fixed when it is compiled, so the places are searched for only after that."""

    def __init__(self, agent: nn.Module) -> None:
        self.agent = agent
        self.lasting = {leaf for leaf in tree_leaves([*map(vars, agent.modules())]) if torch.is_tensor(leaf)}
        self.attributes: set[tuple[nn.Module, str]] = set()
        self.with_gradients: set[Tensor] = set()
        self.graphs = -1

    def is_new(self, value: Any) -> bool:
        return any(torch.is_tensor(leaf) and leaf not in self.lasting for leaf in tree_leaves(value))

    def search(self) -> None:
        for module in self.agent.modules():
            held = {name: value for name, value in vars(module).items() if name != "_buffers"} | module._buffers
            self.attributes |= {(module, name) for name, value in held.items() if self.is_new(value)}
        self.with_gradients |= {leaf for leaf in self.lasting if leaf.is_leaf and leaf.grad is not None}

    def copy_out(self) -> None:
        """Runs after each update."""
        if self.graphs != counters["stats"]["unique_graphs"]:
            self.graphs = counters["stats"]["unique_graphs"]
            self.search()
        for module, name in self.attributes:
            setattr(module, name, tree_map_only(Tensor, self.copy, getattr(module, name)))
        for param in self.with_gradients:
            if param.grad is not None:
                param.grad = param.grad.clone()

    def copy(self, tensor: Tensor) -> Tensor:
        return tensor if tensor in self.lasting else tensor.clone()
