"""The kernels against torch, by way of the public functions: on a GPU, or on the CPU under Triton's interpreter."""

import importlib
import os
import sys

import numpy as np
import pytest
import torch
from gpu.support import FACTORS, NEEDS_GPU, TORCH, examples, pads, products, served, tiles
from hypothesis import given
from hypothesis import strategies as st
from strategies import assert_as_torch, assert_same_bits, moved, values
from torch.fx.experimental.proxy_tensor import make_fx

import pyboost as pb
from pyboost.customize.cuda import launch, plans, rule
from pyboost.dispatcher.call.registry import mark_built_in

INTERPRETED = [pytest.mark.triton, pytest.mark.skipif(os.environ.get("TRITON_INTERPRET") != "1", reason="see Makefile")]

pytestmark = pytest.mark.filterwarnings("ignore:(overflow|invalid value) encountered")


def convert_bfloat16(bits, source, target, rounding):
    """The interpreter's own conversion truncates, where a GPU rounds to nearest."""
    if source.primitive_bitwidth == 16:
        return bits.astype(np.uint32) << 16
    return torch.from_numpy(bits.copy()).bfloat16().view(torch.uint16).numpy()


@pytest.fixture(scope="module", params=[pytest.param("cpu", marks=INTERPRETED), pytest.param("cuda", marks=NEEDS_GPU)])
def place(request):
    """A device whose calls go to the kernels, however small they are."""
    ops = importlib.import_module("pyboost.customize.cuda.ops")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ops, "LARGE_FROM", 1)
        patch.setattr(rule, "_check", lambda *args: None)
        if request.param == "cpu":
            patch.setattr("triton.runtime.interpreter._convert_float", convert_bfloat16)
            for name in "mul", "pad", "tile":
                pb.register(name.title(), "cpu")(getattr(ops, name))
        mark_built_in()
        yield request.param
        for name in "mul", "pad", "tile":
            pb.register(name.title(), "cpu")(getattr(ops, f"torch_{name}"))


def check(place, function, *args, kernel="triton", same=assert_as_torch):
    args = [moved(arg, place) for arg in args]
    result, details = served(function, *args)
    assert details["kernel"] == kernel, details
    same(result, TORCH[function](*args))
    return details


PARTS = st.sampled_from([plans.MOST_WORDS, 1500])  # The second cuts a small call up as one past 2**31 elements is.


@examples(150)
@given(pads(), PARTS)
def test_pad(place, case, part):
    x, _, value = case
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plans, "MOST_WORDS", part)
        has_two_words = x.dtype is torch.complex128 and str(value) != "0"
        check(place, pb.pad, *case, kernel="torch" if has_two_words else "triton")


@examples(120)
@given(tiles(), PARTS)
def test_tile(place, case, part):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plans, "MOST_WORDS", part)
        check(place, pb.tile, *case)


@examples(120)
@given(products(), st.sampled_from([plans.MOST_WORDS, 40]))
def test_mul(place, pair, part):
    # On the CPU alone, torch casts an operand into a new tensor, whose strides then steer the result's.
    has_same_strides = place == "cuda" or pair[0].dtype == pair[1].dtype
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plans, "MOST_WORDS", part)
        check(place, pb.mul, *pair, same=assert_as_torch if has_same_strides else assert_same_bits)


@pytest.mark.parametrize("dtype", [torch.int8, torch.bfloat16], ids=str)
@pytest.mark.parametrize("width", [13, 16, 37])
def test_a_group_of_words_may_run_into_the_next_row(place, dtype, width):
    x = values((7, 9, width + 1), dtype)[..., 1:]
    check(place, pb.pad, x, ((1, 2), (-1, 3), (2, 1)), 7)
    check(place, pb.tile, x, (2, 2, 1))


def hard_values(dtype):
    """Those that overflow, underflow, or round one way directly and the other by way of float32."""
    if dtype.is_floating_point:
        info = torch.finfo(dtype)
        return torch.tensor([-0.0, 1 / 3, -1 - info.eps, info.max, info.tiny, info.tiny / 4, 2049], dtype=dtype)
    return torch.tensor([0, -1, 3, 255, 2049, 2**24 + 2**16 + 1, 2**31 - 1, -(2**62) - 1]).to(dtype)


@pytest.mark.parametrize("left", FACTORS, ids=str)
def test_every_pair_of_dtypes_rounds_as_in_torch(place, left):
    def same(actual, expected):
        assert torch.equal(actual.isnan(), expected.isnan())
        assert_as_torch(*(x if place == "cuda" else x.masked_fill(x.isnan(), 0) for x in (actual, expected)))

    for right in FACTORS:
        check(place, pb.mul, hard_values(left).repeat(90)[:, None], hard_values(right), same=same)


def test_memory_that_is_not_aligned_is_moved_in_narrower_words(place):
    raw = torch.arange(100, dtype=torch.uint8, device=place)
    x = torch.from_dlpack(raw[2:98].view(torch.int16)).view(6, 8)  # Its storage starts at that address.
    result, details = served(pb.tile, x, (2, 2))
    assert details == {"kernel": "triton"} and torch.equal(result, x.tile(2, 2))


GRADIENTS = [
    (pb.mul, (values((5, 1, 7), torch.float64), values((3, 1), torch.float64))),
    (pb.mul, (values((50, 7), torch.float16), values((7,), torch.float32))),
    (pb.mul, (values((50, 7), torch.uint8), values((7,), torch.float32))),
    (pb.pad, (values((4, 5, 6), torch.float64), ((0, 0), (-1, 2), (3, 1)), 2.0)),
    (pb.tile, (values((4, 5), torch.float32), (3, 2, 1, 7))),
    (pb.tile, (values((2, 4, 5), torch.complex128), (3, 2))),
]


@pytest.mark.parametrize(("function", "args"), GRADIENTS)
def test_first_and_second_gradients_equal_torchs(place, function, args):
    args = [moved(arg, place).detach() if isinstance(arg, torch.Tensor) else arg for arg in args]
    leaves = [x.requires_grad_() for x in args if isinstance(x, torch.Tensor) and x.dtype != torch.uint8]

    def gradients(output):
        first = torch.autograd.grad(output.mul_(3).abs().pow(3).sum(), leaves, create_graph=True)
        return *first, *torch.autograd.grad(sum(each.abs().sum() for each in first), leaves)

    result, details = served(function, *args)
    assert details == {"kernel": "triton"}
    for ours, theirs in zip(gradients(result), gradients(TORCH[function](*args)), strict=True):
        assert_same_bits(ours.detach(), theirs.detach())


def test_an_input_that_the_gradient_does_not_need_may_change(place):
    leaf, factor = torch.ones(3, 4, device=place, requires_grad=True), torch.full((4,), 2.0, device=place)
    x = leaf * 1
    calls = (pb.pad, ((1, 1), (1, 1))), (pb.tile, (2, 2)), (pb.mul, factor)
    total = sum(served(function, x, other)[0].sum() for function, other in calls)
    x.add_(1)
    total.backward()
    assert leaf.grad.unique().tolist() == [1 + 4 + 2]


X, Z = values((3, 4), torch.float32), values((3, 4), torch.complex64)


@pytest.mark.parametrize(
    ("function", "args", "reason"),
    [
        (pb.mul, (Z, X), "takes bool"),
        (pb.mul, (X, 2.0), "as fast"),
        (pb.mul, (X.half(), torch.tensor(0.1)), "0-d"),
        (pb.pad, (X, ((0, -1), (0, 0))), "pads no axis"),
        (pb.pad, (X, ((-3, 2), (0, 0))), "keeps nothing"),
        (pb.tile, (X[:0], (2, 2)), "as fast"),
    ],
)
def test_torch_serves_the_rest_and_the_profile_says_why(place, function, args, reason):
    assert reason in check(place, function, *args, kernel="torch", same=assert_same_bits)["reason"]


def test_lazy_views_transforms_and_tracers_get_torchs_op(place):
    x, z = X.to(place), Z.to(place)

    def tile(x):
        return served(pb.tile, x, (2, 2))[0]

    assert torch.equal(tile(z.conj()), z.conj().tile(2, 2)) and torch.equal(tile(z.conj().imag), -z.imag.tile(2, 2))
    assert torch.equal(torch.vmap(tile)(x), x[:, None].tile(2, 2))
    assert torch.equal(torch.func.jvp(tile, (x,), (-x,))[1], -x.tile(2, 2))
    assert torch.equal(make_fx(tile)(x)(x + 1), (x + 1).tile(2, 2))

    @torch.compile(fullgraph=True, dynamic=True, backend="eager")
    def compiled(x):
        return pb.mul(pb.pad(pb.tile(x, (2, 1)), ((0, 0), (1, 0))), x[:1, :1])

    assert torch.equal(compiled(x), torch.constant_pad_nd(x.tile(2, 1), (1, 0)) * x[:1, :1])


@pytest.mark.parametrize(
    ("function", "args", "error", "message"),
    [
        (pb.mul, (X, X.t()), pb.ArgumentValueError, "Mul: .* do not broadcast"),
        (pb.pad, (X, ((1, 1),)), pb.ArgumentValueError, "Pad: paddings has 1 pair"),
        (pb.pad, (X, ((1, 1), (1, 1, 1))), pb.ArgumentValueError, r"Pad: paddings\[1\]"),
        (pb.pad, (X.half(), ((1, 1),) * 2, 1e9), OverflowError, "Pad: value"),
        (pb.pad, (X, ((-4, 9), (0, 0))), pb.ArgumentValueError, "crops more"),
        (pb.tile, (X, (-1, -2)), pb.ArgumentValueError, "Tile: dims"),
    ],
)
def test_a_bad_call_gets_the_usual_error(place, function, args, error, message):
    with pytest.raises(error, match=message):
        served(function, *[moved(arg, place) for arg in args])


def test_a_storage_that_has_shrunk_is_not_read(place):
    x = torch.ones(3, 4, device=place)
    x.untyped_storage().resize_(8)
    with pytest.raises(pb.ArgumentValueError, match="its storage has been resized"):
        served(pb.tile, x, (2, 2))


@pytest.fixture
def fresh(monkeypatch):
    monkeypatch.setattr(launch, "_compiled", set())
    monkeypatch.setattr(launch, "_failed", {})
    launch._kernels.cache_clear()
    yield
    launch._kernels.cache_clear()


def without_triton(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    monkeypatch.delitem(sys.modules, "pyboost.customize.cuda.kernels", raising=False)


def with_a_faulty_kernel(monkeypatch):
    monkeypatch.setattr(launch._kernels(), "_locate", None)
    monkeypatch.setattr(launch._kernels(), "move", sys.modules["triton"].jit(launch._kernels().move.fn))


@pytest.mark.parametrize(
    ("spoil", "reason"), [(without_triton, "Triton cannot be imported"), (with_a_faulty_kernel, "cannot be compiled")]
)
def test_torch_serves_when_triton_cannot_and_one_warning_says_so(place, spoil, reason, fresh, monkeypatch):
    spoil(monkeypatch)
    with pytest.warns(RuntimeWarning, match=reason) as warned:
        for _ in range(2):
            assert reason in check(place, pb.tile, X, (2, 2), kernel="torch")["reason"]
    assert len(warned) == 1


@pytest.mark.parametrize("dtype", FACTORS, ids=str)
def test_any_byte_but_zero_is_true(place, dtype):
    bytes_ = torch.tensor([0, 1, 2, 16, 128, 255], dtype=torch.uint8, device=place)
    mask, other = bytes_.view(torch.bool)[:, None], bytes_.view(dtype) if dtype is torch.bool else bytes_.to(dtype)
    expected = (bytes_ != 0)[:, None] * (bytes_ != 0 if dtype is torch.bool else other)
    for pair in (mask, other), (other, mask):
        result, details = served(pb.mul, *pair)
        assert details["kernel"] == "triton"
        assert torch.equal(result.view(torch.uint8), expected.view(torch.uint8))
