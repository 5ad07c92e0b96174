"""Samples of the group, layer and batch norms."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, float32, float64

from ..conformance.sampling import TensorMaker
from .entries import Samples, entry, floats

Tensors = tuple[Tensor, ...]


def _statistics(x: Tensor, axes: tuple[int, ...], eps: float) -> Tensors:
    """The mean and the reciprocal standard deviation."""
    mean = x.mean(axes, keepdim=True)
    return mean, ((x - mean).square().mean(axes, keepdim=True) + eps).rsqrt()


def _group_norm(
    x: Tensor, groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensors:
    mean, rstd = _statistics(x.reshape(len(x), groups, math.prod(x.shape[1:]) // groups), (2,), eps)
    return F.group_norm(x, groups, weight, bias, eps), mean.squeeze(2), rstd.squeeze(2)


@entry(
    "GroupNorm",
    reference=_group_norm,
    detached=(1, 2),
    bad={
        "does not divide": (floats(2, 4), 3),
        "weight has shape": (floats(2, 4), 2, floats(3)),
        "rank 2 or more": (floats(4), 2),
    },
)
def group_norm(make: TensorMaker) -> Samples:
    yield make(2, 4, 3), 2
    yield make(2, 6, 2, 3), 3, make(6), make(6)
    yield make(3, 4), 1, make(4), None, 0.5
    yield make(1, 3, 67), 3, None, make(3)
    yield make(0, 4, 3), 2, make(4), make(4)


def _layer_norm(
    x: Tensor, shape: tuple[int, ...], weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensors:
    return F.layer_norm(x, shape, weight, bias, eps), *_statistics(x, tuple(range(-len(shape), 0)), eps)


@entry(
    "LayerNormExt",
    reference=_layer_norm,
    detached=(1, 2),
    bad={
        "end in normalized_shape": (floats(2, 3), (2,)),
        "bias is float64": (floats(2), (2,), None, floats(2, dtype=float64)),
    },
)
def layer_norm(make: TensorMaker) -> Samples:
    yield make(2, 5), (5,)
    yield make(2, 3, 4), (3, 4), make(3, 4), make(3, 4)
    yield make(6), (6,), make(6), None, 0.5
    yield make(3, 67), (67,), None, make(67)
    yield make(0, 4), (4,), make(4), make(4)


def _statistics_dtypes(make: TensorMaker) -> list[torch.dtype]:
    """Statistics are float32 even beside narrower data."""
    return list(dict.fromkeys([float32, make.dtype]))


def _bn_infer_grad(grads: Tensor, scale: Tensor, variance: Tensor, epsilon: float = 1e-4) -> Tensor:
    x = grads.clone().requires_grad_()
    # Not F.batch_norm, which in torch 2.10 refuses an epsilon of 0.
    y = torch.batch_norm(x, scale, None, torch.zeros_like(scale), variance, False, 0.0, epsilon, False)
    return torch.autograd.grad(y, x, grads)[0]


@entry(
    "BNInferGrad",
    reference=_bn_infer_grad,
    bad={
        "scale has shape": (floats(2, 3, 1, 1), floats(1), floats(3)),
        "epsilon": (floats(2, 3), floats(3), floats(3), -1.0),
    },
)
def bn_infer_grad(make: TensorMaker) -> Samples:
    for dtype in _statistics_dtypes(make):
        for shape, settings in ((2, 3, 2, 2), ()), ((1, 17, 1, 3), (0.5,)), ((4, 3), (1e-4,)), ((0, 3, 2, 2), ()):
            yield make(*shape), make(shape[1], dtype=dtype), make(shape[1], low=0.5, dtype=dtype), *settings


def _batch(make: TensorMaker, x: Tensor, dtype: torch.dtype = float32) -> Tensors:
    """The tensors of a BNTrainingUpdate call."""
    channels = x.double().transpose(0, 1).flatten(1)
    sums = [(channels**power).sum(1).to(dtype) for power in (1, 2)]
    scale, offset, mean = (make(len(channels), dtype=dtype) for _ in range(3))
    return x, *sums, scale, offset, mean, make(len(channels), low=0.5, dtype=dtype)


def _bn_training_update(
    x: Tensor,
    _sum: Tensor,
    _square_sum: Tensor,
    scale: Tensor,
    offset: Tensor,
    mean: Tensor,
    variance: Tensor,
    epsilon: float = 1e-5,
    factor: float = 0.1,
) -> Tensors:
    channels = x.to(mean.dtype).transpose(0, 1).flatten(1)
    # torch refuses one element per channel. Two equal ones have the same mean, and no variance either.
    batch = x if channels.shape[1] > 1 else torch.cat((x, x))
    y = F.batch_norm(batch, mean, variance, scale, offset, True, factor, epsilon)[: len(x)]
    return y, mean, variance, channels.mean(1), channels.var(1, correction=0)


@entry(
    "BNTrainingUpdate",
    reference=_bn_training_update,
    detached=(1, 2),
    bad={
        "variance has shape": (*_batch(floats, floats(2, 3, 1, 2))[:-1], floats(1)),
        "factor": (*_batch(floats, floats(2, 3)), 0.1, 2.0),
        "no elements": _batch(floats, floats(0, 3, 1, 1)),
    },
)
def bn_training_update(make: TensorMaker) -> Samples:
    calls = ((2, 3, 2, 2), ()), ((1, 17, 2, 3), (0.5, 0.75)), ((1, 2, 1, 1), (0.5,)), ((8, 2), (0.5, 0.75))
    for dtype in _statistics_dtypes(make) if make.dtype.is_floating_point else ():
        for shape, settings in calls:
            yield *_batch(make, make(*shape), dtype), *settings
