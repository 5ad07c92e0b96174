"""What Pad, Tile and Mul decide before any tiling: the unit that runs them, layouts, and empty results."""

from itertools import product

import numpy as np
import pytest
import torch
from npusim.support import assert_same_bits, bits, call, numpy_pad, random_bits, run_as_planned

import pyboost as pb
from pyboost.npusim import Chip

SIGNED = [torch.int8, torch.int16, torch.int32, torch.int64]
WIDE_UNSIGNED = [torch.uint16, torch.uint32, torch.uint64]
PAD_ON_AICORE = [torch.bool, torch.uint8, *SIGNED, *WIDE_UNSIGNED, torch.float16, torch.bfloat16, torch.float32]
TILE_ONLY_ON_AICORE = [torch.complex64, torch.float8_e5m2, torch.float8_e4m3fn]
ON_AICPU = [torch.float64, torch.complex128]
MIXABLE = [torch.uint8, *SIGNED, torch.bfloat16, torch.float16, torch.float32, torch.complex64, *ON_AICPU]


@pytest.mark.parametrize("dtype", PAD_ON_AICORE, ids=str)
@pytest.mark.parametrize("paddings", [[(1, 2), (3, 4)], [(1, -2), (-3, 4)], [(-1, -2), (-3, -4)]])
def test_pad_is_exact_in_every_aicore_dtype(dtype, paddings, npu):
    run_as_planned("pad", (70, 90), dtype, paddings, Chip(), npu)


@pytest.mark.parametrize("dtype", PAD_ON_AICORE + TILE_ONLY_ON_AICORE, ids=str)
def test_tile_is_exact_in_every_aicore_dtype(dtype, npu):
    run_as_planned("tile", (7, 90), dtype, (2, 3, 4), Chip(), npu)


@pytest.mark.parametrize("dtype", ON_AICPU + TILE_ONLY_ON_AICORE, ids=str)
def test_pad_of_other_dtypes_runs_on_the_aicpu(dtype, npu):
    x, paddings = random_bits((4, 5, 6), dtype), [(1, 2), (-1, 3), (2, -4)]
    result, event = call("pad", x.to(npu), paddings, 1.5)
    assert_same_bits(result, numpy_pad(x, paddings, 1.5))
    assert (event.route, event.details, event.tiling_key) == ("kernel", {"unit": "aicpu"}, None)


@pytest.mark.parametrize("dtype", ON_AICPU, ids=str)
@pytest.mark.parametrize(("shape", "dims"), [((4, 1, 6), (2, 3)), ((), ()), ((2,) * 8, (2,) * 8)])
def test_tile_of_wide_dtypes_runs_on_the_aicpu(dtype, shape, dims, npu):
    x = random_bits(shape, dtype)
    result, event = call("tile", x.to(npu), dims)
    assert_same_bits(result, np.tile(bits(x), dims))
    assert (event.route, event.details) == ("kernel", {"unit": "aicpu"})


@pytest.mark.parametrize("length", [1, 5000])
@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        (torch.int64, 2**63 - 1),
        (torch.int64, -(2**63)),
        (torch.uint64, 2**64 - 1),
        (torch.float32, -0.0),
        (torch.float16, float("-inf")),
        (torch.bfloat16, 0.1),
        (torch.bool, 2),
        (torch.complex64, 1 - 2j),
    ],
)
def test_the_fill_is_exact(dtype, value, length, npu):
    x = random_bits((length,), dtype)
    assert_same_bits(pb.pad(x.to(npu), [(1, 2)], value), numpy_pad(x, [(1, 2)], value))


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.t(),
        lambda x: x[3:],
        lambda x: x[1::2, 5:60],
        lambda x: x[:1].expand(80, -1),
        lambda x: torch.complex(x, x + 1).conj(),
        lambda x: torch.complex(x, x + 1).conj().imag,
        lambda x: torch.complex(x, x + 1)[:1, :1].conj().imag,
    ],
)
def test_views_are_read_as_their_values(view, npu):
    x = torch.arange(80 * 70.0).reshape(80, 70)
    expected, on_npu = view(x), view(x.to(npu))
    padded, pad = call("pad", on_npu, [(1, 2), (3, 0)], 7)
    tiled, tile = call("tile", on_npu, (2, 3))
    assert_same_bits(padded, numpy_pad(expected, [(1, 2), (3, 0)], 7))
    assert_same_bits(tiled, np.tile(bits(expected), (2, 3)))
    assert pad.route == tile.route == "kernel"


@pytest.mark.parametrize(
    ("op", "shape", "amounts", "expected"),
    [
        ("pad", (3, 4), [(-1, -2), (0, 0)], (0, 4)),
        ("pad", (0, 4), [(0, 0), (1, 1)], (0, 6)),
        ("tile", (3, 4), (0, 2), (0, 8)),
        ("tile", (0,), (2, 2), (2, 0)),
    ],
)
def test_an_empty_result_launches_nothing(op, shape, amounts, expected, npu):
    result, event = call(op, torch.ones(shape).to(npu), amounts)
    assert (result.shape, event.route, event.details) == (expected, "kernel", {})


@pytest.mark.parametrize("paddings", [[(1, 1), (0, 0)], [(900, 0), (2, 3)], [(1, 0), (-2, 0)]])
def test_an_empty_input_is_all_fill(paddings, npu):
    run_as_planned("pad", (0, 5), torch.int32, paddings, Chip(), npu)


@pytest.mark.parametrize("dims", [(), (1,), (9,), (1, 300)])
def test_a_scalar_tiles(dims, npu):
    run_as_planned("tile", (), torch.float32, dims, Chip(), npu)


def test_torchs_own_functions_reach_the_same_kernels(npu):
    x = torch.arange(6.0).reshape(2, 3)
    on_npu = x.to(npu)
    with pb.profile() as profile:
        results = torch.nn.functional.pad(on_npu, (1, 2), value=5), on_npu.repeat(2, 2)
    assert torch.equal(results[0].cpu(), torch.nn.functional.pad(x, (1, 2), value=5))
    assert torch.equal(results[1].cpu(), x.repeat(2, 2))
    assert [event.tiling_key for event in profile.events if event.tiling_key] == [20000, 11000]


RANK_9 = torch.arange(4.0).reshape(2, 1, 1, 1, 1, 1, 1, 1, 2)


@pytest.mark.parametrize(
    ("op", "x", "other", "reason"),
    [
        ("pad", RANK_9, [(1, 0)] * 9, "rank 9"),
        ("tile", RANK_9, (2,), "rank 9"),
        ("tile", torch.ones(2), (2,) * 9, "rank 9"),
        ("tile", torch.ones(2).to(torch.float8_e5m2fnuz), (2,), "float8_e5m2fnuz"),
        ("mul", RANK_9, RANK_9, "rank 9"),
        ("mul", torch.tensor([True, False]), torch.tensor([True, True]), "bool"),
        ("mul", torch.tensor([True, False]), torch.tensor([2.0, 3.0]), "bool"),
        ("mul", torch.tensor([True, False]), 2, "bool"),
        ("mul", torch.tensor([1, 2], dtype=torch.uint16), torch.tensor([2.0, 3.0]), "uint16"),
    ],
)
def test_calls_beyond_the_kernels_are_visible_fallbacks(op, x, other, reason, npu):
    moved = other.to(npu) if isinstance(other, torch.Tensor) else other
    result, event = call(op, x.to(npu), moved)
    assert_same_bits(result, bits(getattr(pb, op)(x, other)))
    assert (event.route, result.device.type) == ("fallback", "npusim")
    assert reason in event.reason


def test_mul_has_a_row_for_14_equal_and_110_mixed_pairs(npu):
    pairs = [*product(MIXABLE, MIXABLE), *zip(WIDE_UNSIGNED, WIDE_UNSIGNED, strict=True)]
    assert len(pairs) == 14 + 110
    for left, right in pairs:
        x, y = torch.tensor([[1], [7]]).to(left), torch.tensor([2, 3, 5]).to(right)
        result, event = call("mul", x.to(npu), y.to(npu))
        assert result.dtype == torch.promote_types(left, right)
        assert result.cpu().tolist() == [[2, 3, 5], [14, 21, 35]]
        assert (event.route, event.details) == ("kernel", {"unit": "aicpu"})


@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [
        (([1, 2, 3, -1, -2, -3], torch.int8), ([1, 2, 3] * 2, torch.uint8), ([1, 4, 9, -1, -4, -9], torch.int16)),
        (([0, 100, 200, 255], torch.uint8), ([3] * 4, torch.int32), ([0, 300, 600, 765], torch.int32)),
        (([1.5, 2.5], torch.float32), ([2, 4], torch.float64), ([3, 10], torch.float64)),
        (([1 + 2j, 3 + 4j], torch.cfloat), ([5 + 6j, 7 + 8j], torch.cfloat), ([-7 + 16j, -11 + 52j], torch.cfloat)),
        ((2, torch.float64), ([1, 3], torch.float32), ([2, 6], torch.float32)),
        (([], torch.int8), (3, torch.int8), ([], torch.int8)),
    ],
)
def test_mul_gives_canns_unit_test_results(x, y, expected, npu):
    result, event = call("mul", *(torch.tensor(data, dtype=dtype).to(npu) for data, dtype in (x, y)))
    assert (result.cpu().tolist(), result.dtype, event.route) == (*expected, "kernel")


def test_mul_keeps_a_numbers_precision_on_either_side(npu):
    half = torch.tensor([0.01], dtype=torch.float16).to(npu)
    for operands in (65536, half), (half, 65536):
        result, event = call("mul", *operands)
        assert (result.item(), event.route) == (655.5, "kernel")


def test_mul_takes_a_cpu_scalar_and_keeps_the_layout(npu):
    x = torch.arange(6.0).reshape(2, 3)
    result = pb.mul(x.to(npu).t(), torch.tensor(2.0))
    assert torch.equal(result.cpu(), x.t() * 2)
    assert result.stride() == (x.t() * 2).stride()
