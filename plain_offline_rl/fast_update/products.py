"""A pass over the compiler's graph that gives each matrix product its fastest form on a CPU."""

import sys
from pathlib import Path

import torch
from torch import fx
from torch._inductor.codecache import CppCodeCache
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files

aten = torch.ops.aten
TILE = 64  # `product.cpp` takes sizes that are multiples of this
SMALL = 256**3  # `product_bf16.cpp` takes up to so many terms, as oneDNN's planning pays on larger products

for name in ("fast_update::product", "fast_update::product_bf16"):
    torch.library.define(name, "(Tensor left, Tensor right) -> Tensor")
    torch.library.register_fake(name, torch.mm)
product = torch.ops.fast_update.product.default
product_bf16 = torch.ops.fast_update.product_bf16.default


def pays() -> bool:
    """`product.cpp` is written for one x86 core, and for the compilers of Linux."""
    x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return x86 and sys.platform == "linux" and torch.get_num_threads() == 1


def bf16_pays() -> bool:
    """`product_bf16.cpp` needs AVX-512 BF16, and leaves a CPU with AMX to oneDNN, which can use it."""
    has = torch.cpu.get_capabilities().get
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and bool(has("avx512_bf16")) and not has("amx_bf16")


def build() -> None:
    """Compile and load the products as one library, through the compiler's own cache."""
    names = ["product.cpp", "product_bf16.cpp"] if bf16_pays() else ["product.cpp"]
    CppCodeCache.load("".join(Path(__file__).with_name(name).read_text(encoding="utf-8") for name in names))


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
            if not left.is_cpu or not all(isinstance(size, int) for size in sizes):
                continue
            if left.dtype == torch.bfloat16 and bf16_pays() and left.numel() * right.shape[1] <= SMALL:
                node.target = product_bf16
            elif left.dtype == torch.float32:
                if all(size % TILE == 0 for size in sizes):
                    node.target = product
                elif right.shape[1] < TILE <= left.shape[0] and not left.is_contiguous():  # a first layer's gradient
                    turn_over(node)

    def uuid(self) -> bytes:
        """The compiler's cache holds a graph until this changes."""
        return get_hash_for_files((__file__,), extra=str(bf16_pays()))
