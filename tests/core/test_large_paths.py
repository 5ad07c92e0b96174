"""Python's large-tensor paths, with their thresholds lowered so that small inputs take them."""

import concurrent.futures
import contextlib
import pickle
from unittest import mock

import pytest
import torch
from cores import in_python
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import assert_as_torch, assert_same_bits, broadcasting_pairs, pad_cases, shapes, tensors, values
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import pyboost as pb
from pyboost.customize.cpu import large, mul, tile
from pyboost.devices.cpu import pages

run_lengths = st.sampled_from([1, 8, 24, 512])


@contextlib.contextmanager
def lowered(long_run=8):
    settings = [(mul, "LARGE_FROM", 1), (tile, "LARGE_FROM", 1)]
    settings += [(pages, "HUGE_FROM_BYTES", 1), (large, "LONG_RUN_BYTES", long_run)]
    with in_python(), contextlib.ExitStack() as stack:
        for setting in settings:
            stack.enter_context(mock.patch.object(*setting))
        yield stack.enter_context(mock.patch.object(pages, "empty", wraps=pages.empty))


@settings(max_examples=400)
@given(broadcasting_pairs())
def test_mul(pair):
    with lowered():
        assert_as_torch(pb.mul(*pair), torch.mul(*pair))


@settings(max_examples=200)
@given(tensors(), st.sampled_from([3, 0.1, True, 70000.0]))
def test_mul_by_a_number(x, number):
    with lowered():
        assert_as_torch(pb.mul(number, x), x * number)


@settings(max_examples=300)
@given(pad_cases())
def test_pad(case):
    x, paddings, value = case
    expected = torch.constant_pad_nd(x, [amount for pair in paddings[::-1] for amount in pair], value)
    with lowered():
        assert_as_torch(pb.pad(x, paddings, value), expected)


@settings(max_examples=300)
@given(tensors(shapes(min_extent=1)), st.lists(st.sampled_from([1, 1, 2, 3, 7]), max_size=4), run_lengths)
def test_tile(x, dims, long_run):
    with lowered(long_run):
        assert_as_torch(pb.tile(x, dims), torch.tile(x, dims))


OURS = [
    lambda x: pb.mul(x, torch.ones_like(x, dtype=torch.float64)),
    lambda x: pb.pad(x, [(1, 2)] * x.dim(), 3),
    lambda x: pb.tile(x, (2, 3)),
]
TORCHS = [
    lambda x: x * torch.ones_like(x, dtype=torch.float64),
    lambda x: torch.nn.functional.pad(x, (1, 2) * x.dim(), value=3),
    lambda x: torch.tile(x, (2, 3)),
]
each_op = pytest.mark.parametrize(("ours", "torchs"), list(zip(OURS, TORCHS, strict=True)), ids=["mul", "pad", "tile"])


@each_op
def test_results_are_ordinary_tensors(ours, torchs):
    x = values((4, 6), torch.float32)
    with lowered() as allocations:
        result = ours(x)
    assert allocations.call_count == 1
    assert_as_torch(pickle.loads(pickle.dumps(result)), torchs(x))
    assert result.resize_(10_000).share_memory_().is_shared()
    x.resize_(10_000)


@each_op
def test_without_the_system_call(ours, torchs):
    x = values((4, 6), torch.float32)
    with lowered(), mock.patch.object(pages, "advise_huge", None):
        assert_as_torch(ours(x), torchs(x))


class Tagged(torch.Tensor):
    pass


def gradient(function, x):
    return torch.autograd.grad(function(x.requires_grad_()).square().sum(), x)[0]


def tangent(function, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, x + 1))).tangent


def faked(function, x):
    with FakeTensorMode() as mode:
        return tuple(function(mode.from_tensor(x)).shape)


@each_op
@pytest.mark.parametrize(
    "use",
    [
        gradient,
        tangent,
        faked,
        lambda function, x: torch.vmap(function)(x),
        lambda function, x: torch.func.functionalize(function)(x),
        lambda function, x: type(function(x.as_subclass(Tagged))) is Tagged,
        lambda function, x: tuple(function(x.to("meta")).shape),
        lambda function, x: function((x * 1j).conj()).resolve_conj(),
        lambda function, x: make_fx(function, tracing_mode="symbolic")(x)(x.repeat(2, 1)),
    ],
)
def test_they_step_aside(ours, torchs, use):
    with lowered() as allocations:
        actual = use(ours, values((4, 6), torch.float32))
    assert allocations.call_count == 0
    torch.testing.assert_close(actual, use(torchs, values((4, 6), torch.float32)))


@each_op
def test_a_trace_of_real_tensors_replays(ours, torchs):
    x, other = values((4, 6), torch.float32), values((30,), torch.float32, seed=1)[6:].view(4, 6)
    with lowered():
        assert_same_bits(make_fx(lambda t: ours(t))(x)(other), torchs(other))


def test_eight_threads_at_full_size():
    def check(seed):
        x = values((600, 700), torch.float16, seed)
        for ours, torchs in zip(OURS, TORCHS, strict=True):
            assert_as_torch(ours(x), torchs(x))
        assert_as_torch(pb.mul(x.to(torch.int8), x.to(torch.uint8)), x.to(torch.int8) * x.to(torch.uint8))

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(check, range(16)))


@pytest.mark.parametrize("shapes", [((4096,), (4096,)), ((512, 512), (512,)), ((1 << 20,), (1 << 20,))])
def test_a_product_that_has_nothing_to_gain_does_not_enter(shapes):
    with in_python(), mock.patch.object(large, "mul", return_value=None) as entered:
        pb.mul(*map(torch.ones, shapes))
        assert not entered.called
        pb.mul(torch.ones(2048, 1, dtype=torch.int8), torch.ones(2048, dtype=torch.int8))
        assert entered.called
