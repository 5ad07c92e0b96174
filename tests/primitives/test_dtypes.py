"""Devices that lack int64 or float32. Their kernels fail if they are handed one."""

import primitive_kernels
import pytest
import torch
import torch.nn.functional as F

import pyboost as pb
from pyboost.dispatcher.call.op import OPS
from pyboost.dispatcher.decompose.primitives import missing_primitives
from pyboost.dispatcher.tensors import map_tensors
from pyboost.testing import check_device


@pytest.fixture
def int32_only(chip):
    primitive_kernels.replace("npusim", [torch.float32, torch.int32, torch.bool])
    return chip


@pytest.fixture
def float16_only(chip):
    primitive_kernels.replace("npusim", [torch.float16, torch.int32, torch.bool])
    return chip


def assert_stays_and_agrees(place, function, *args, **tolerances):
    moved = map_tensors(lambda x: x.to(place), args)
    for _ in "recorded", "replayed":
        with pb.fallback_policy("error"):
            found = function(*moved)
        torch.testing.assert_close(found, function(*args), check_device=False, equal_nan=True, **tolerances)


def gradient_of(function):
    return lambda x, *rest: torch.autograd.grad(function(x := x.detach().requires_grad_(), *rest).sum(), x)


IDS = torch.tensor([2, 0, 5, 2, 1, 3])
ON_FLOATS = {
    "triangles": lambda x, ids: (x.tril(), x.triu(1), x.tril(-(2**40))),
    "causal attention": lambda x, ids: F.scaled_dot_product_attention(x[None], x[None], x[None], is_causal=True),
    "embedding": lambda x, ids: (F.embedding(ids, x), F.embedding(ids.int(), x)),
    "its gradient": gradient_of(lambda x, ids: F.embedding(ids, x)),
    "pooling": lambda x, ids: F.max_pool2d(x[None], 3, 2, 1, return_indices=True),
    "the gradient of pooling": gradient_of(lambda x, ids: F.max_pool2d(x[None], 2)),
    "the gradient of a loss": gradient_of(lambda x, ids: F.cross_entropy(x, ids, ignore_index=5)),
    "positions": lambda x, ids: (x.argmax(1), (x > 0).nonzero(), (x > 0).sum(), torch.arange(-3, 9, device=x.device)),
    "far positions": lambda x, ids: torch.arange(2**31 - 2, 2**31 + 2, device=x.device),
    "sorting": lambda x, ids: (x.round().log().sort(stable=True, dim=1), x.flatten().topk(3), x.round().unique()),
    "writing": lambda x, ids: (x.index_add(0, ids, x), x.masked_select(x > 0), x[ids, -1], x.flip(0)),
}


@pytest.mark.parametrize("name", ON_FLOATS)
def test_rules_need_no_int64(int32_only, name):
    assert_stays_and_agrees(int32_only, ON_FLOATS[name], torch.randn(6, 7), IDS)


def test_an_int64_is_moved_and_compared_whole(int32_only):
    edges = torch.tensor([0, 1, -1, 2**31 - 1, 2**31, -(2**31), -(2**31) - 1, 2**32, 2**32 + 1, 2**63 - 1, -(2**63)])

    def calls(x, y):
        casts = [x.to(dtype) for dtype in (torch.int32, torch.bool, torch.float32)]
        return x < y, x >= y, x == y, torch.where(x < 0, x, y), x.t().contiguous(), x.flip(0), casts[0].long(), *casts

    assert_stays_and_agrees(int32_only, calls, edges[:, None].expand(11, 11), edges)
    assert ((moved := edges.to(int32_only)) + moved).tolist() == (edges + edges).tolist()  # by the host


@pytest.mark.parametrize("index", [2**32, 2**32 + 1, -(2**32)])
def test_an_index_is_not_judged_by_its_low_word(int32_only, index):
    with pytest.raises(IndexError):
        F.embedding(torch.tensor([index], device=int32_only), torch.ones(3, 2, device=int32_only))


def test_the_check_hands_over_no_int64(int32_only):
    results = check_device("npusim", ["PrimIota", "PrimScatterAdd", "PrimArgsort"])[1:]
    assert {r.name: r.status for r in results} == {
        "PrimIota": "passed",
        "PrimScatterAdd": "passed",
        "PrimArgsort": "unchecked",
    }
    OPS["PrimArgsort"].kernels.pop("npusim")
    assert not missing_primitives("npusim")


IN_HALVES = {
    "arithmetic": lambda x: (x + x, x * 3 - 1, -x / 7, x.clone().mul_(0.5), x.abs().rsqrt()),
    "products": lambda x: (x.mm(x.t()), F.linear(x, x, x[:, 0])),
    "functions": lambda x: (x.exp(), x.sigmoid(), x.relu(), x.clamp(-1, 0.5)),
    "softmax": lambda x: (x.softmax(-1), (x * 2000).softmax(0), x.log_softmax(1)),
    "choices": lambda x: (x.argmax(1), x.min(), x <= 0.5, x.sum(1), x.tril()),
}


@pytest.mark.parametrize("name", IN_HALVES)
def test_rules_need_no_float32(float16_only, name):
    assert_stays_and_agrees(float16_only, IN_HALVES[name], torch.randn(6, 7).half(), rtol=4e-3, atol=4e-3)


def test_a_draw_in_16_bits_stays_below_1(float16_only):
    with pb.fallback_policy("error"):
        values = torch.rand(50_000, dtype=torch.float16, device=float16_only).cpu().float()
    assert 0.99 < values.max() < 1 and abs(values.mean() - 0.5) < 0.01


@pytest.mark.parametrize(
    "call",
    [lambda x: x * 1e-8, lambda x: x / 1e5, torch.mean, torch.var, torch.norm, lambda x: x.softmax(0)],
)
def test_what_16_bits_cannot_hold_goes_to_the_host(float16_only, call):
    x = torch.full((65_530,), 1000.0).half()
    torch.testing.assert_close(call(x.to(float16_only)).cpu(), call(x), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "dtype"), [("PrimExp", torch.int32), ("PrimAnd", torch.float32), ("PrimBmm", torch.cfloat)]
)
def test_a_kernel_that_would_never_be_called_is_refused(name, dtype):
    with pytest.raises(pb.ArgumentValueError, match=f"{name}: .*never be called"):
        pb.register(name, "npusim", [dtype])
