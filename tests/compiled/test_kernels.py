"""The core's direct paths against torch: the same bits, dtype and strides."""

import contextlib
import math
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from cores import needs_core
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import (
    DTYPES,
    FLOATING,
    SIGNED,
    assert_as_torch,
    assert_same_bits,
    broadcasting_pairs,
    pad_cases,
    shapes,
    tensors,
    values,
)

import pyboost as pb

pytestmark = needs_core

FACTORS = [torch.bool, torch.uint8, *SIGNED, *FLOATING]
PRODUCTS = [torch.uint8, *SIGNED, torch.float32, torch.float64]


def torch_pad(x, paddings, value):
    return torch.constant_pad_nd(x, [amount for pair in paddings[::-1] for amount in pair], value)


@settings(max_examples=150)
@given(broadcasting_pairs())
def test_mul(pair):
    assert_as_torch(pb.mul(*pair), torch.mul(*pair))


@pytest.mark.parametrize("left", FACTORS)
def test_mul_of_every_pair_of_dtypes(left):
    for right in FACTORS:
        for x_shape, y_shape in [((37,), (37,)), ((3, 21), (21,)), ((19,), ()), ((), (19,)), ((), ()), ((5, 1), (1,))]:
            x, y = values(x_shape, left), values(y_shape, right, seed=1)
            assert_as_torch(pb.mul(x, y), x * y)


@pytest.mark.parametrize("dtype", FACTORS)
@pytest.mark.parametrize("default", [torch.float32, torch.float64])
def test_mul_by_a_number(dtype, default):
    torch.set_default_dtype(default)
    try:
        for x in (values((4, 5), dtype), values((4, 5), dtype).t(), values((), dtype), values((6, 1), dtype)[::2]):
            for number in (3, -1000, 2**63 - 1, 2**24 + 1, True, 0.1, 1e300, -0.0):
                assert_as_torch(pb.mul(x, number), x * number)
                assert_as_torch(pb.mul(number, x), x * number)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("narrow", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("wide", [torch.float32, torch.float64])
def test_mul_casts_every_narrow_float(narrow, wide):
    x = torch.arange(-(2**15), 2**15).to(torch.int16).view(narrow)
    x, y = x[~x.isnan()], torch.full((1,), 0.3, dtype=wide)
    assert_as_torch(pb.mul(x, y), x * y)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.complex64])
def test_a_large_product_in_a_dtype_that_aten_multiplies(dtype):
    x = values((2, 8, 512, 256), dtype)
    last = x.contiguous(memory_format=torch.channels_last)
    for pair in [(x, x), (x, x[0, 0, 0]), (x.real.to(torch.int8), x), (last, last), (last, 0.3), (x, last), (x.mT, 2)]:
        assert_as_torch(product := pb.mul(*pair), torch.mul(*pair))
        assert product._version == 0


@settings(max_examples=150)
@given(pad_cases())
def test_pad(case):
    assert_as_torch(pb.pad(*case), torch_pad(*case))


@settings(max_examples=150)
@given(tensors(), st.lists(st.sampled_from([1, 1, 2, 3, 7]), max_size=5))
def test_tile(x, dims):
    assert_as_torch(pb.tile(x, dims), torch.tile(x, dims))


def assert_same_gradients(ours, torchs, operands, *rest):
    def outcome(function):
        leaves = [x.detach().requires_grad_(x.is_floating_point()) for x in operands]
        out = function(*leaves, *rest)
        if not out.requires_grad:
            return None, []
        wanted = [x for x in leaves if x.requires_grad]
        return out.grad_fn.name(), [out.detach(), *torch.autograd.grad(out, wanted, values(out.shape, out.dtype))]

    (name, results), (expected_name, expected) = outcome(ours), outcome(torchs)
    assert name == expected_name
    for pair in zip(results, expected, strict=True):
        assert_same_bits(*pair)


@settings(max_examples=100)
@given(broadcasting_pairs(), pad_cases(), st.lists(st.sampled_from([1, 2, 3]), max_size=4))
def test_gradients(pair, pad_case, dims):
    assert_same_gradients(pb.mul, torch.mul, pair)
    assert_same_gradients(pb.mul, torch.mul, pair[:1], 0.3)
    assert_same_gradients(pb.pad, torch_pad, pad_case[:1], *pad_case[1:])
    assert_same_gradients(pb.tile, torch.tile, pair[:1], dims)


@settings(max_examples=60)
@given(broadcasting_pairs())
def test_broadcast_to(pair):
    shape = torch.broadcast_tensors(*pair)[0].shape
    expected = pair[0].expand(shape).clone(memory_format=torch.contiguous_format)
    assert_as_torch(pb.OpRunner("DynamicBroadcastTo")(pair[0], shape), expected)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.complex128])
def test_rows_of_each_length_that_is_copied_in_its_own_way(dtype):
    for length in [*range(1, 135), 1023, 1024, 1025]:
        x = values((2, 3, length), dtype)
        assert_as_torch(pb.tile(x, (2, 1, 3)), torch.tile(x, (2, 1, 3)))
        paddings = [(1, 0), (0, 1), (length % 3, length % 40)]
        assert_as_torch(pb.pad(x, paddings, 7), torch_pad(x, paddings, 7))


def layout(tensor):
    return tensor.shape, tensor.stride(), tensor.storage_offset(), tensor.dtype, tensor.untyped_storage().nbytes()


@settings(max_examples=100)
@given(tensors(), st.data())
def test_reshape_and_empty_like(x, data):
    shape = [*data.draw(st.permutations(x.shape)), 1]
    if x.numel() and data.draw(st.booleans()):
        shape[:2] = [-1]
    ours, theirs = pb.reshape(x, shape), x.reshape(shape)
    assert layout(ours) == layout(theirs) and torch.equal(ours, theirs)
    assert (ours.data_ptr() == x.data_ptr()) == (theirs.data_ptr() == x.data_ptr())
    assert layout(pb.empty_like(x, torch.int16)) == layout(torch.empty_like(x, dtype=torch.int16))
    assert layout(pb.empty(x.shape, x.dtype)) == layout(torch.empty(x.shape, dtype=x.dtype))


@settings(max_examples=60)
@given(st.lists(tensors(shapes(max_rank=1), [torch.int32]), min_size=1, max_size=4), st.sampled_from(["ij", "xy"]))
def test_meshgrid(inputs, indexing):
    grids = zip(pb.meshgrid(inputs, indexing=indexing), torch.meshgrid(inputs, indexing=indexing), strict=True)
    for ours, theirs in grids:
        assert layout(ours) == layout(theirs) and ours.data_ptr() == theirs.data_ptr() and ours._base is theirs._base


@pytest.mark.parametrize("nbytes", [1, 24, 5000, 1 << 17])
def test_outputs_are_ordinary_tensors(nbytes):
    x = torch.full((nbytes,), 3, dtype=torch.uint8)
    out = pb.mul(x, x)
    assert out.data_ptr() % 64 == 0 and torch._lazy_clone(pb.mul(x, x)).add_(1)[0] == 10
    assert out.resize_(3 * nbytes)[nbytes - 1] == 9 and out.share_memory_().is_shared()


@contextlib.contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def check_a_long_case(seed):
    """Outputs of up to a few MiB, which threads cut in the middle of rows and periods."""
    rng = random.Random(seed)
    shape = [rng.choice([1, 2, 3, 5, 17, 70]) for _ in range(rng.randrange(4))]
    shape.insert(rng.randrange(len(shape) + 1), max(1, rng.randrange(20_000, 90_000) // math.prod(shape)))
    x = values(shape, rng.choice(DTYPES), seed)
    x = rng.choice([x, x, x, x.transpose(0, -1), x[..., ::2], x[:1].expand(shape)])

    dims = [1, *(rng.choice([1, 1, 2, 3]) for _ in shape)]
    dims[rng.randrange(len(dims))] = rng.choice([1, 2, 11])
    assert_as_torch(pb.tile(x, dims), torch.tile(x, dims))
    paddings = [(rng.choice([0, 0, 1, 2, -(extent > 2)]), rng.choice([0, 0, 3])) for extent in x.shape]
    assert_as_torch(pb.pad(x, paddings, 7), torch_pad(x, paddings, 7))
    left, right = (
        values([rng.choice([1, extent, extent, extent]) for extent in shape], rng.choice(dtypes), seed)
        for dtypes in rng.sample([FACTORS, PRODUCTS], 2)
    )
    assert_as_torch(pb.mul(left, right), left * right)


@pytest.mark.parametrize("cases", [40, pytest.param(800, marks=[pytest.mark.sweep, pytest.mark.long])])
def test_long_outputs(cases):
    for seed in range(cases):
        with threads([1, 2, 3, 16][seed % 4]):
            check_a_long_case(seed)


def test_several_python_threads_at_once():
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check_a_long_case, range(1000, 1008)))
