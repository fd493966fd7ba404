"""A pass over the compiler's graph that gives each float32 matrix product its fastest form on a CPU."""

import sys
from pathlib import Path

import torch
from torch import fx
from torch._inductor.codecache import CppCodeCache
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files

aten = torch.ops.aten
TILE = 64  # `product.cpp` takes sizes that are multiples of this

torch.library.define("fast_update::product", "(Tensor left, Tensor right) -> Tensor")
torch.library.register_fake("fast_update::product", torch.mm)
product = torch.ops.fast_update.product.default


def pays() -> bool:
    """`product.cpp` is written for one x86 core, and for the compilers of Linux."""
    x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return x86 and sys.platform == "linux" and torch.get_num_threads() == 1


def build() -> None:
    """Compile and load `product.cpp`, through the compiler's own cache."""
    CppCodeCache.load(Path(__file__).with_name("product.cpp").read_text(encoding="utf-8"))


def turn_over(node: fx.Node) -> None:
    """Compute a @ b as (b.T @ a.T).T."""
    graph = node.graph
    with graph.inserting_before(node):
        factors = [graph.call_function(aten.permute.default, (factor, [1, 0])) for factor in node.args[::-1]]
        turned = graph.call_function(aten.mm.default, tuple(factors))
        result = graph.call_function(aten.permute.default, (turned, [1, 0]))
    node.replace_all_uses_with(result)
    graph.erase_node(node)


class FastProducts(CustomGraphPass):
    def __call__(self, graph: fx.Graph) -> None:
        nodes = graph.find_nodes(op="call_function", target=aten.mm.default)
        factors = {node: [factor.meta["val"] for factor in node.args] for node in nodes}  # a new node has no such value
        for node, (left, right) in factors.items():
            sizes = [*left.shape, *right.shape]
            if left.dtype != torch.float32 or not left.is_cpu or not all(isinstance(size, int) for size in sizes):
                continue
            if all(size % TILE == 0 for size in sizes):
                node.target = product
            elif right.shape[1] < TILE <= left.shape[0] and not left.is_contiguous():  # a first layer's gradient
                turn_over(node)

    def uuid(self) -> bytes:
        """The compiler's cache holds a graph until this changes."""
        return get_hash_for_files((__file__,))
