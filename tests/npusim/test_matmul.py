"""MatMul and MatMulExt on the cube. The operands are small integers, so numpy's int64 product is the exact answer."""

import random

import numpy as np
import pytest
import torch
from torch import bfloat16, float16, float32

import pyboost as pb
from pyboost.npusim import Chip, sanitize, use_chip

FLOATS = [float16, bfloat16, float32]
matmul = pb.OpRunner("MatMul")


def integers(*shape, dtype=float16):
    return torch.tensor(np.random.default_rng(shape).integers(-8, 9, shape), dtype=dtype)


def exact(a, b):
    return torch.tensor(np.matmul(*(each.cpu().long().numpy() for each in (a, b))))


def on_cube(function, *args):
    """The result of a call that must be one launch on the AI Core, and the details of that launch."""
    with sanitize(), pb.fallback_policy("error"), pb.profile() as profile:
        result = function(*args)
    (event,) = [event for event in profile.events if event.details and event.op != "TransData"]
    assert (event.route, event.details["unit"], result.device.type) == ("kernel", "aicore", "npusim")
    return result.cpu(), event.details


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("function", [pb.matmul, pb.mm, torch.mm, torch.Tensor.__matmul__], ids=lambda f: f.__name__)
def test_every_way_to_multiply_matrices_reaches_the_cube(function, dtype, npu):
    a, b = integers(20, 30, dtype=dtype), integers(30, 10, dtype=dtype)
    result, details = on_cube(function, a.to(npu), b.to(npu))
    assert torch.equal(result, exact(a, b).to(dtype)) and result.dtype == dtype
    m, k, n = (32, 32, 16) if "FRACTAL_NZ" in details["row"] else (20, 30, 10)
    assert details["dma_bytes"] == (m * k + k * n + m * n) * dtype.itemsize


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((7,), (7,)),
        ((7,), (7, 3)),
        ((3, 7), (7,)),
        ((7,), (2, 7, 3)),
        ((2, 4, 3, 7), (7,)),
        ((2, 3, 7), (7, 5)),
        ((3, 7), (4, 7, 5)),
        ((2, 1, 3, 7), (4, 7, 5)),
        ((129, 300), (300, 257)),
        ((2, 0), (0, 3)),
        ((2, 2, 0), (0,)),
    ],
    ids=str,
)
def test_vectors_batches_and_ragged_tiles(left, right, dtype, npu):
    a, b = integers(*left, dtype=dtype), integers(*right, dtype=dtype)
    assert torch.equal(on_cube(pb.matmul, a.to(npu), b.to(npu))[0], exact(a, b).to(dtype))


@pytest.mark.parametrize(("left", "right"), [((2, 3, 7), (2, 7, 5)), ((3, 7), (7,)), ((7,), (7,))], ids=str)
def test_torchs_operator_reaches_the_cube_for_batches_and_vectors(left, right, npu):
    a, b = integers(*left), integers(*right)
    assert torch.equal(on_cube(torch.matmul, a.to(npu), b.to(npu))[0], exact(a, b).half())


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.mT,
        lambda x: x[1:, 2:, 2:],
        lambda x: x[::2, ::3, 1::3],
        lambda x: x[:1, :1].expand(3, 18, 18),
        lambda x: x[1].t(),
        lambda x: x[1, :, 4],
        lambda x: torch.complex(x, x).conj().imag,
    ],
)
def test_strided_operands_are_read_as_their_values(view, npu):
    x = integers(4, 18, 18, dtype=float32)
    operand, values = view(x.to(npu)), view(x).resolve_neg()
    assert torch.equal(on_cube(pb.matmul, operand, operand)[0], exact(values, values).float())


@pytest.mark.parametrize("dtype", [float16, bfloat16], ids=str)
@pytest.mark.parametrize(("cores", "parts"), [(1, 1), (64, 5)])
def test_sums_are_kept_in_float32_and_rounded_once(cores, parts, dtype, npu):
    # In 16 bits, the ones would vanish beside the first product, which the last takes away.
    a = torch.cat([torch.tensor([2048.0]), torch.ones(20_480), torch.tensor([-2048.0])]).to(npu, dtype)
    with use_chip(Chip(cores)):
        result, details = on_cube(pb.matmul, a, a.cpu().abs().to(npu))
    assert (result.item(), details["cores"]) == (20_480, parts)


def test_real_numbers_are_within_one_rounding_of_the_true_product(npu):
    a, b = torch.randn(2, 200, 200, generator=torch.Generator().manual_seed(0)).half()
    result, _ = on_cube(pb.mm, a.to(npu), b.to(npu))
    np.testing.assert_allclose(result.numpy(), a.double().numpy() @ b.double().numpy(), rtol=2**-11, atol=1e-4)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("has_bias", [False, True])
def test_an_infinity_stays_in_its_row(has_bias, npu):
    a, b = torch.tensor([[torch.inf, 1], [2, 3]]), torch.tensor([[1.0, 0], [1, 1]])
    result, _ = on_cube(matmul, a.to(npu), b.to(npu), False, False, torch.zeros(2).to(npu) if has_bias else None)
    torch.testing.assert_close(result, torch.tensor([[torch.inf, torch.nan], [5, 3]]), equal_nan=True)


@pytest.mark.parametrize("shapes", [((0, 3), (3, 2)), ((2, 3), (3, 0)), ((0, 2, 3), (3,))], ids=str)
def test_an_empty_result_launches_nothing(shapes, npu):
    a, b = map(torch.ones, shapes)
    with pb.fallback_policy("error"), pb.profile() as profile:
        assert pb.matmul(a.to(npu), b.to(npu)).shape == (a @ b).shape
    assert not any("unit" in event.details for event in profile.events)


@pytest.mark.parametrize("calls", [60, pytest.param(700, marks=[pytest.mark.sweep, pytest.mark.long])])
def test_any_product_on_any_chip_equals_numpy(calls, npu):
    keys = set()
    for seed in range(calls):
        rng = random.Random(seed)
        m, k, n = rng.sample([rng.randint(1, 20), rng.randint(1, 150), rng.randint(1, rng.choice([20, 300, 9000]))], 3)
        k, dtype = k * (seed % 20 > 0), rng.choice(FLOATS)
        a, b, flips = integers(m, k, dtype=dtype), integers(k, n, dtype=dtype), rng.choices([False, True], k=2)
        bias = integers(2 * n, dtype=rng.choice([dtype, float32])) if rng.random() < 0.4 else None
        out_dtype = rng.choice([None, float32])
        operands = [(each.t().contiguous() if flip else each).to(npu) for each, flip in zip((a, b), flips, strict=True)]
        with use_chip(Chip(rng.choice([1, 3, 64]), rng.choice([65536, 245760]))):
            result, details = on_cube(matmul, *operands, *flips, None if bias is None else bias.to(npu)[::2], out_dtype)
        expected = exact(a, b) + (0 if bias is None else bias[::2].long())
        assert torch.equal(result, expected.to(out_dtype or dtype)), f"seed {seed}"
        keys.add(details["tiling_key"])
    assert keys == {1, 2}


def test_other_dtypes_stay_off_the_cube(npu):
    a = integers(3, 3, dtype=torch.int32)
    with pb.profile() as profile:
        results = pb.mm(a.to(npu), a.to(npu)), pb.matmul(a.double().to(npu), a.double().to(npu))
    assert all(torch.equal(result.cpu().long(), exact(a, a)) for result in results)
    routes = [(event.route, event.details.get("unit")) for event in profile.events if event.op.startswith("MatMul")]
    assert routes == [("kernel", "whole tensors"), ("fallback", None)]
