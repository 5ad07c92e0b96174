"""Fused optimizers, the loss scaler, printing and draws stay on a device that has no float64."""

import itertools
import math

import primitive_kernels
import pytest
import torch
from torch import optim

import pyboost as pb


@pytest.fixture
def narrow(opaque):
    dtypes = [torch.float32, torch.bfloat16, torch.float16, torch.int64, torch.int32, torch.int8, torch.bool]
    primitive_kernels.register("npusim", dtypes=dtypes)
    with pb.fallback_policy("error"):
        yield opaque


OPTIMIZERS = {
    "Adam": (optim.Adam, {"weight_decay": 0.1, "betas": (0.0, 0.9)}),
    "AdamW": (optim.AdamW, {}),
    "AMSGrad": (optim.AdamW, {"amsgrad": True, "maximize": True, "betas": (0.5, 0.5)}),
    "SGD": (optim.SGD, {"weight_decay": 0.1, "maximize": True}),
    "momentum": (optim.SGD, {"momentum": 0.9, "dampening": 0.2}),
    "Nesterov": (optim.SGD, {"momentum": 0.9, "nesterov": True}),
    "Adagrad": (optim.Adagrad, {"lr_decay": 0.1, "weight_decay": 0.1}),
}


def train(place, kind, options, scales):
    torch.manual_seed(0)
    params = [torch.randn(shape).to(place).requires_grad_() for shape in [(3, 4), ()]]
    optimizer = kind(params, lr=0.1, **options)
    scaler = torch.amp.GradScaler(torch.device(place).type, init_scale=3.0, growth_interval=2, enabled=scales)
    for factor in 1, -2, math.inf if scales else 1, 0.1, 3:
        optimizer.zero_grad()
        scaler.scale(sum(param.sin().sum() for param in params) * factor).backward()
        scaler.step(optimizer)
        scaler.update()
    return params, [param.grad for param in params], list(optimizer.state.values()), scaler.state_dict()


@pytest.mark.parametrize(("name", "scales"), list(itertools.product(OPTIMIZERS, [False, True])))
def test_a_fused_optimizer(narrow, name, scales):
    kind, options = OPTIMIZERS[name]
    found, expected = (train(place, kind, options | {"fused": True}, scales) for place in (narrow, "cpu"))
    torch.testing.assert_close(found, expected, check_device=False)


def test_the_scaler_with_an_optimizer_that_is_not_fused(narrow):
    found, expected = (train(place, optim.SGD, {}, True) for place in (narrow, "cpu"))
    torch.testing.assert_close(found, expected, check_device=False)


def test_a_step_that_a_kernel_refuses_halfway_is_taken_once(opaque):
    primitive_kernels.register("npusim")

    @pb.register("PrimSub", "npusim")
    def only_matrices(op, x, y):
        if x.dim() != 2:
            raise pb.Unsupported("it takes only matrices")
        return primitive_kernels.kernel(op, x, y)

    found, expected = (train(place, optim.SGD, {"fused": True}, False) for place in (opaque, "cpu"))
    torch.testing.assert_close(found, expected, check_device=False)


@pytest.mark.parametrize("shape", [(), (3,), (40, 50)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64])
def test_printing(narrow, shape, dtype):
    x = (torch.randn(shape) * 100).to(dtype)
    assert "".join(str(x.to(narrow)).split()).replace(",device='npusim:0'", "") == "".join(str(x).split())


@pytest.mark.parametrize(
    ("dtype", "most"),
    [(torch.bool, 1), (torch.int8, 127), (torch.int64, 2**63 - 1), (torch.bfloat16, 256), (torch.float32, 2**24)],
)
def test_draws_without_bounds(narrow, dtype, most):
    torch.manual_seed(0)
    values = torch.empty(8000, dtype=dtype, device=narrow).random_().cpu()
    assert 0 <= values.min().item() <= most // 200 and most - most // 200 <= values.max().item() <= most
    assert abs(values.double().mean() / most - 0.5) < 0.02
    assert 0.45 < (values.long() % 2).double().mean() < 0.55
