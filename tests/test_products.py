"""The products that --compile uses on a CPU are the ordinary ones."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.fx.experimental.proxy_tensor import make_fx

import td3_bc
from helpers import make_agent, random_tensors
from plain_offline_rl.fast_update import products


@pytest.fixture(autouse=True)
def built(isolated):
    if not products.pays():
        pytest.skip("needs Linux on x86")
    products.build()


def laid_out(matrix, layout):
    rows, columns = matrix.shape
    if layout == "transposed":
        return matrix.T.contiguous().T
    if layout == "part of a larger one":
        return torch.nn.functional.pad(matrix, (1, 2, 1, 2), value=9)[1 : rows + 1, 1 : columns + 1]
    if layout == "every other column":
        return matrix.repeat_interleave(2, 1)[:, ::2]
    return matrix[:1].expand(rows, -1) if layout == "one row repeated" and rows else matrix


SIZE = st.sampled_from([128, 256, 384, 128, 256, 64, 16, 100, 1, 0])
LAYOUT = st.sampled_from(["plain", "transposed", "part of a larger one", "every other column", "one row repeated"])


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(st.tuples(SIZE, SIZE, SIZE), LAYOUT, LAYOUT, st.sampled_from([0.5, 0.1, 0, 1]))
def test_any_product_is_exact_on_whole_numbers(sizes, left_layout, right_layout, density):
    rows, inner, columns = sizes
    torch.manual_seed(sum(sizes))
    left = torch.randint(-9, 10, (rows, inner)) * (torch.rand(rows, inner) < density)
    left = laid_out(left.float(), left_layout)
    right = laid_out(torch.randint(-9, 10, (inner, columns)).float(), right_layout)
    assert torch.equal(products.product(left, right), left @ right)


def test_zeros_are_skipped_and_a_nan_is_not():
    left, right = torch.eye(128), torch.ones(128, 128)
    left[3, 5] = right[7, 9] = torch.nan
    expected = torch.ones(128, 128)
    expected[3] = expected[7, 9] = torch.nan
    torch.testing.assert_close(products.product(left, right), expected, equal_nan=True)


def test_other_types_and_wrong_sizes_go_to_pytorch():
    thirds = torch.eye(128, dtype=torch.float64) / 3
    assert torch.equal(products.product(thirds, thirds), thirds @ thirds)
    with pytest.raises(RuntimeError):
        products.product(torch.eye(128), torch.eye(256))


def test_the_pass_takes_a_networks_products_and_keeps_its_gradients():
    network = make_agent(td3_bc, random_tensors(), hidden_sizes=(128, 128)).actor
    weights = [network[0].weight.detach(), network[2].weight.detach()]

    def gradients(x, weights):
        return torch.func.grad(lambda w: ((x @ w[0].T).relu() @ w[1].T).relu().square().sum())(weights)

    x = torch.randn(256, 11)
    module = make_fx(gradients)(x, weights)
    products.FastProducts()(module.graph)
    module.recompile()
    assert len(module.graph.find_nodes(op="call_function", target=products.product)) == 3
    assert "val" not in module.graph.find_nodes(op="call_function", target=products.aten.mm.default)[-1].meta, (
        "it is new"
    )
    torch.testing.assert_close(module(x, weights), gradients(x, weights), rtol=1e-4, atol=1e-4)


def test_the_pass_takes_a_chain_of_products():
    factors = torch.randn(256, 256), torch.randn(256, 4), torch.randn(4, 8)
    module = make_fx(lambda a, b, c: a.T @ b @ c)(*factors)
    expected = module(*factors)
    products.FastProducts()(module.graph)
    module.recompile()
    torch.testing.assert_close(module(*factors), expected, rtol=1e-4, atol=1e-4)


needs_bf16 = pytest.mark.skipif(not products.bf16_pays(), reason="needs AVX-512 BF16 without AMX")
ANY_SIZE = st.integers(0, 70) | st.sampled_from([32, 256])


@needs_bf16
@settings(max_examples=600, deadline=None, derandomize=True, database=None)
@given(st.tuples(ANY_SIZE, ANY_SIZE, ANY_SIZE), LAYOUT, LAYOUT)
def test_any_bf16_product_is_the_exact_one_rounded_once(sizes, left_layout, right_layout):
    rows, inner, columns = sizes
    torch.manual_seed(sum(sizes))
    left = laid_out(torch.randint(-99, 100, (rows, inner)).bfloat16(), left_layout)
    right = laid_out(torch.randint(-99, 100, (inner, columns)).bfloat16(), right_layout)
    assert torch.equal(products.product_bf16(left, right), (left.double() @ right.double()).bfloat16())


@needs_bf16
@pytest.mark.parametrize("turn", [torch.clone, torch.t])
@pytest.mark.parametrize("size", [11, 34, 35])
def test_a_bf16_product_uses_nothing_beyond_its_factors(turn, size):
    ones = torch.full((64, 64), torch.nan, dtype=torch.bfloat16)
    ones = turn(ones)[:size, :size].fill_(1)
    assert torch.equal(products.product_bf16(ones, ones), size * ones)


@pytest.mark.parametrize("pays", [False, True])
def test_the_pass_takes_small_bf16_products_where_that_pays(monkeypatch, pays):
    monkeypatch.setattr(products, "bf16_pays", lambda: pays)
    small, large = (torch.empty(size, size, dtype=torch.bfloat16) for size in (256, 512))
    graph = make_fx(lambda a, b: (a @ a, b @ b), tracing_mode="fake")(small, large).graph
    products.FastProducts()(graph)
    targets = [node.target for node in graph.nodes if node.op == "call_function"]
    assert targets == [products.product_bf16 if pays else torch.ops.aten.mm.default, torch.ops.aten.mm.default]
