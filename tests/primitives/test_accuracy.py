"""The rules are right even on kernels that add floats one by one, and divide by multiplying with the reciprocal."""

from functools import partial

import primitive_kernels
import pytest
import torch
import torch.nn.functional as F

import pyboost as pb
from pyboost.dispatcher.tensors import map_tensors, tensors_in
from pyboost.testing import check_device


@pytest.fixture
def rough(opaque):
    primitive_kernels.register("npusim", rough=True)
    return opaque


def tenths(*shape):
    return torch.full(shape, 0.1)


def after(outlier, *shape):
    x = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    x.view(-1)[0] = outlier
    return x


def running_mean(x):
    F.batch_norm(x, mean := x.new_zeros(1), x.new_ones(1), training=True)
    return mean


LONG = {
    "sum": (lambda x: x.sum(0), lambda: [tenths(1_100_000, 2)]),
    "mean": (lambda x: x.mean((0, 1, 2)), lambda: [tenths(8, 224, 224, 3)]),
    "cumsum": (lambda x: x.cumsum(0), lambda: [tenths(1_100_000, 2)]),
    "cumsum of whole blocks": (lambda x: x.cumsum(1), lambda: [after(1, 3, 2048).abs()]),
    "norm": (torch.linalg.vector_norm, lambda: [tenths(300_001)]),
    "softmax": (lambda x: x.softmax(0), lambda: [F.pad(tenths(300_000), (1, 0), value=2)]),
    "loss": (F.mse_loss, lambda: [tenths(300_001), torch.ones(300_001)]),
    "dot": (torch.dot, lambda: [tenths(300_001), tenths(300_001)]),
    "bmm": (torch.bmm, lambda: [after(1, 2, 3, 9000).abs(), after(2, 2, 9000, 2).abs()]),
    "var_mean after an outlier": (torch.var_mean, lambda: [after(1e9, 1_000_000)]),
    "a running mean after an outlier": (running_mean, lambda: [after(-1e9, 1000, 1, 1000)]),
}


@pytest.mark.parametrize("name", LONG)
def test_a_long_sum_does_not_drift(rough, name):
    function, make = LONG[name]
    with pb.fallback_policy("error"):
        found = function(*[x.to(rough) for x in make()])
    exact = function(*[x.double() for x in make()])
    torch.testing.assert_close(found, exact, rtol=1e-4, atol=0, check_device=False, check_dtype=False)


def test_equal_values_have_no_variance_however_large(rough):
    x = torch.full((41,), 1e30).to(rough)
    assert x.var().item() == 0 and not F.layer_norm(x, [41]).any()


def test_a_weight_of_zero_is_never_drawn(rough):
    """This running sum rises where a wider one might, only much further."""
    pb.register("aten::cumsum", "npusim")(lambda op, x, *rest, **options: x.new_tensor([0.4, 0.5, 0.9, 1]))
    weights = torch.tensor([1.0, 0, 1, 0]).to(rough)
    assert set(torch.multinomial(weights, 200, True).tolist()) == {0, 2}


WHOLE = torch.arange(-100.0, 100)
QUOTIENTS = {
    **{
        f"{mode} of {unit}": (partial(torch.div, rounding_mode=mode), WHOLE[:, None] * unit, WHOLE * unit)
        for mode in ("trunc", "floor")
        for unit in (1, 0.1, 1e-37, 1e35)
    },
    "large quotients": (torch.floor_divide, after(0, 9999) * 1e7, after(1, 9999).flip(0)),
    "in float64": (partial(torch.div, rounding_mode="trunc"), WHOLE[:, None].double(), WHOLE.double()),
    "round": (lambda x: (x.round(), x.round(decimals=-1), x.round(decimals=2)), WHOLE * 20.5),
    "histc": (lambda x: (x.histc(41, 0, 41), (x * 0.1).histc(55, 0, 5.5)), WHOLE),
    "a reflected grid": (
        partial(F.grid_sample, mode="nearest", padding_mode="reflection", align_corners=True),
        torch.arange(42.0 * 48).view(1, 1, 42, 48),
        torch.cartesian_prod(*[torch.arange(-7.0, 8, 2)] * 2).view(1, 8, 8, 2),
    ),
}


@pytest.mark.parametrize("name", QUOTIENTS)
def test_a_quotient_is_rounded_as_on_the_cpu(rough, name):
    function, *args = QUOTIENTS[name]
    with pb.fallback_policy("error"):
        found = function(*map_tensors(lambda x: x.to(rough), args))
    for ours, theirs in zip(tensors_in([found]), tensors_in([function(*args)]), strict=True):
        torch.testing.assert_close(ours.cpu(), theirs, rtol=0, atol=0, equal_nan=True)


def test_the_check_fails_a_sum_that_drifts_and_passes_what_the_contracts_allow(opaque):
    primitive_kernels.register("npusim", primitive_kernels.ROUGH, [torch.float32], rough=True)
    results = check_device("npusim", primitive_kernels.ROUGH)
    assert {result.name for result in results if result.status != "passed"} == {"PrimSum", "PrimCumsum"}
