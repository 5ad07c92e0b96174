"""The seven core ops against torch and numpy, on the CPU and on npusim."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from strategies import (
    DTYPES,
    PROMOTING,
    assert_same_bits,
    broadcasting_pairs,
    moved,
    pad_cases,
    shapes,
    tensors,
    values,
)

import pyboost as pb


def spec(tensor):
    return pb.TensorSpec(tensor.shape, tensor.dtype)


def check(op, args, actual, expected, device):
    assert actual.device.type == device
    assert_same_bits(actual, expected)
    assert pb.OpRunner(op).infer(*args) == spec(expected)


@given(pair=broadcasting_pairs())
def test_mul(pair, device):
    actual, expected = pb.mul(*(moved(x, device) for x in pair)), torch.mul(*pair)
    assert pb.OpRunner("Mul").infer(*pair) == spec(expected)
    torch.testing.assert_close(actual.cpu(), expected, **({} if expected.is_complex() else {"rtol": 0, "atol": 0}))


@given(x=tensors(dtypes=[torch.bool, *PROMOTING]), number=st.sampled_from([True, -3, 300, 0.1, 70000.0, 2j]))
def test_mul_by_a_number_on_either_side(x, number, device):
    if x.dtype in (torch.float16, torch.bfloat16) and isinstance(number, complex):
        return  # torch's 32-bit complex types are experimental.
    for args in ((moved(x, device), number), (number, moved(x, device))):
        check("Mul", args, pb.mul(*args), x * number, device)


def test_mul_of_every_dtype_and_all_110_mixed_pairs(device):
    mixed = list(itertools.permutations(PROMOTING, 2))
    assert len(mixed) == 110
    for left, right in [*mixed, *zip(DTYPES, DTYPES, strict=True)]:
        x, y = torch.tensor([0, 1, 2, 11]).to(left), torch.tensor([5, 3, 7, 11]).to(right)
        expected = torch.tensor([0, 3, 14, 121]).to(torch.promote_types(left, right))
        check("Mul", (x, y), pb.mul(x.to(device), y.to(device)), expected, device)


@given(case=pad_cases())
def test_pad(case, device):
    x, paddings, value = case
    actual = pb.pad(moved(x, device), paddings, value)
    expected = torch.constant_pad_nd(x, [amount for pair in paddings[::-1] for amount in pair], value)
    check("Pad", case, actual, expected, device)
    if x.dtype != torch.bfloat16 and min(map(min, paddings)) >= 0:
        np.testing.assert_array_equal(actual.cpu().numpy(), np.pad(x.numpy(), paddings, constant_values=value))


@given(x=tensors(), dims=st.lists(st.integers(0, 3), max_size=5))
def test_tile(x, dims, device):
    on_device = moved(x, device)
    actual = pb.tile(on_device, dims)
    check("Tile", (x, dims), actual, torch.tile(x, dims), device)
    assert actual.untyped_storage() is not on_device.untyped_storage() and actual.is_contiguous()
    if x.dtype != torch.bfloat16:
        np.testing.assert_array_equal(actual.cpu().numpy(), np.tile(x.numpy(), dims))


@given(x=tensors(), data=st.data())
def test_reshape_is_a_view_whenever_torchs_is(x, data, device):
    shape = data.draw(st.permutations([*x.shape, 1]))
    if x.numel() and data.draw(st.booleans()):
        shape[: data.draw(st.integers(1, len(shape)))] = [-1]
    on_device, expected = moved(x, device), x.reshape(shape)
    for given_shape in (shape, pb.ValueTuple(shape)):
        actual = pb.reshape(on_device, given_shape)
        check("Reshape", (x, given_shape), actual, expected, device)
        is_view = expected.untyped_storage() is x.untyped_storage()
        assert (actual.untyped_storage() is on_device.untyped_storage()) == is_view


@given(
    axes=st.lists(tensors(shapes(max_rank=1), [torch.int16]), min_size=1, max_size=4),
    indexing=st.sampled_from([("ij", 0), ("xy", 1)]),
)
def test_meshgrid(axes, indexing, device):
    word, number = indexing
    on_device = [moved(x, device) for x in axes]
    expected = np.meshgrid(*(x.numpy() for x in axes), indexing=word)
    op = pb.OpRunner("Meshgrid")
    for grids in (
        pb.meshgrid(*on_device, indexing=word),
        pb.meshgrid(on_device, indexing=number),
        op(pb.ValueTuple(on_device), pb.Int64Imm(number)),
    ):
        assert op.infer(axes, word) == tuple(map(spec, grids))
        for grid, source, wanted in zip(grids, on_device, expected, strict=True):
            np.testing.assert_array_equal(grid.cpu().numpy(), wanted, strict=True)
            assert grid.untyped_storage() is source.untyped_storage()


def test_a_subclass_sees_torchs_own_meshgrid():
    class Watched(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            seen.append(function)
            return super().__torch_function__(function, types, args, kwargs)

    seen = []
    grids = pb.meshgrid(torch.zeros(2), torch.zeros(3).as_subclass(Watched))
    assert torch.meshgrid in seen and [type(grid) for grid in grids] == [Watched, Watched]


def test_meshgrid_defaults():
    axes = torch.zeros(2), torch.zeros(3)
    assert pb.meshgrid(*axes)[0].shape == (2, 3)
    assert pb.OpRunner("Meshgrid")(axes)[0].shape == (3, 2)


@given(x=tensors(), dtype=st.none() | st.sampled_from(DTYPES))
def test_empty_and_empty_like(x, dtype, device):
    for actual, expected in (
        (pb.empty(x.shape, dtype, device), torch.empty(x.shape, dtype=dtype)),
        (pb.empty_like(moved(x, device), dtype), torch.empty_like(x, dtype=dtype)),
        (pb.empty_like(x, dtype, device), torch.empty_like(x, dtype=dtype)),
    ):
        assert (spec(actual), actual.stride(), actual.device.type) == (spec(expected), expected.stride(), device)


@pytest.mark.parametrize("dtype", [torch.int16, "int16", "torch.int16", 33, pb.Int64Imm(33), pb.StringImm("int16")])
@pytest.mark.parametrize(
    ("device", "kind"),
    [(2, "cpu"), ("CPU", "cpu"), (pb.Int64Imm(0), "npusim"), ("npu:0", "npusim"), (torch.device("meta"), "meta")],
)
def test_spellings_of_dtype_and_device(dtype, device, kind):
    made = pb.empty([np.int64(2), torch.tensor(3)], dtype, device)
    assert (made.shape, made.dtype, made.device.type) == ((2, 3), torch.int16, kind)


def test_empty_is_on_the_cpu_by_default():
    with torch.device("meta"):
        assert pb.empty(3).is_cpu


@pytest.mark.parametrize(
    "function",
    [
        lambda x, v: pb.mul(x, v),
        lambda x, v: pb.mul(2.5, pb.mul(x, x)),
        lambda x, v: pb.reshape(x.t(), (-1,)),
        lambda x, v: pb.meshgrid(v, x[0], indexing="xy"),
        lambda x, v: pb.pad(x, [(1, 2), (-1, 1)], 4.0),
        lambda x, v: pb.tile(x, (2, 1, 2)),
    ],
)
def test_gradients(function, device):
    inputs = [values(shape, torch.float64).to(device).requires_grad_() for shape in ((2, 3), (3,))]
    assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


def test_the_functions_are_portable():
    x = torch.empty(2, 3, device="meta")
    results = pb.mul(x, 2), pb.pad(x, [(1, 0), (0, 0)]), pb.tile(x, 2), pb.reshape(x, -1), pb.empty_like(x)
    assert [(tuple(r.shape), r.is_meta) for r in results] == [(s, True) for s in [(2, 3), (3, 3), (2, 6), (6,), (2, 3)]]
