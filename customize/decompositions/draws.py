"""Random numbers. Each draw takes one seed from torch's CPU generator, which so holds all the state."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...dispatcher.call.op import OPS
from ...dispatcher.call.steps import thread
from ...dispatcher.decompose.decomposition import decomposes
from ...dispatcher.decompose.primitives import DTYPES, lacks
from ...dispatcher.decompose.replay import draw_seed
from ...dispatcher.errors import Unsupported
from ...dispatcher.infer.checks import FLOATS
from ...dispatcher.writes import check_writable
from .operands import Operand, check, empty, primitive, require, where
from .reductions import scan

Generator = torch.Generator | None

_BITS = 24  # of one draw


def _uniform(shape: Sequence[int], generator: Generator, dtype: torch.dtype = torch.float32) -> Tensor:
    """From [0, 1), in float64 if `dtype` is that, and otherwise in float32."""
    if dtype == torch.float64:
        return torch.add(_uniform(shape, generator).double(), _uniform(shape, generator), alpha=2**-_BITS)
    return _drawn(shape, generator, torch.float32)


def _drawn(shape: Sequence[int], generator: Generator, dtype: torch.dtype) -> Tensor:
    out = empty((math.prod(shape),), dtype)
    if len(out):
        if out.device.type not in OPS["PrimUniform"].kernels:  # The CPU is to find the generator as it is now.
            raise Unsupported("it needs PrimUniform (it has no kernel)")
        primitive("PrimUniform", out, thread.recorder.seed() if thread.recorder else draw_seed(generator))
    return out.view(shape)


def _like(out: Tensor, generator: Generator) -> Tensor:
    require(out.dtype in FLOATS, "floats")
    return _uniform(out.shape, generator, out.dtype)


def _exponential(out: Tensor, generator: Generator) -> Tensor:
    """Never 0, since callers divide by it."""
    return -(-_like(out, generator).clamp(min=2 ** -(_BITS + 1))).log1p()


def _normal(out: Tensor, generator: Generator) -> Tensor:
    return (_exponential(out, generator) * 2).sqrt() * (_like(out, generator) * math.tau).cos()


@decomposes("uniform_")
def uniform_(out: Tensor, low: float, high: float, generator: Generator) -> Tensor:
    if (low, high) == (0, 1) and lacks(out.device.type, torch.float32):
        values = _drawn(out.shape, generator, out.dtype)
        return out.copy_(where(values == 1, 0, values))
    values = _like(out, generator)
    if (low, high) == (0, 1) and values.dtype == out.dtype:
        return out.copy_(values)
    values = (values * (high - low) + low).to(out.dtype)
    return out.copy_(where(values == high, low, values))  # Rounding must not reach the open end.


@decomposes("normal_")
def normal_(out: Tensor, mean: float, std: float, generator: Generator) -> Tensor:
    return out.copy_(_normal(out, generator) * std + mean)


@decomposes("normal.Tensor_float", "normal.float_Tensor", "normal.Tensor_Tensor")
def normal(mean: Any, std: Any, generator: Generator) -> Tensor:
    if isinstance(std, Tensor):
        check(~(std >= 0), "a std that is not negative")
    out: Tensor = mean + std
    return _normal(out, generator) * std + mean  # type: ignore[no-any-return]


@decomposes("log_normal_")
def log_normal_(out: Tensor, mean: float, std: float, generator: Generator) -> Tensor:
    return out.copy_((_normal(out, generator) * std + mean).exp())


@decomposes("exponential_")
def exponential_(out: Tensor, rate: float, generator: Generator) -> Tensor:
    return out.copy_(_exponential(out, generator) / rate)


@decomposes("cauchy_")
def cauchy_(out: Tensor, median: float, sigma: float, generator: Generator) -> Tensor:
    return out.copy_(((_like(out, generator) - 0.5) * math.pi).tan() * sigma + median)


@decomposes("geometric_")
def geometric_(out: Tensor, p: float, generator: Generator) -> Tensor:
    return out.copy_((_exponential(out.float(), generator) / -math.log1p(-p)).ceil())


@decomposes("bernoulli_.float", "bernoulli_.Tensor")
def bernoulli_(out: Tensor, p: Operand, generator: Generator) -> Tensor:
    if isinstance(p, Tensor):
        check(~((p >= 0) & (p <= 1)), "probabilities")
    return out.copy_(torch.lt(_uniform(out.shape, generator), p))


@decomposes("native_dropout")
def dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is False:
        return x, torch.ones_like(x, dtype=torch.bool)
    kept = _uniform(x.shape, None) < 1 - p
    return x * kept * (0 if p == 1 else 1 / (1 - p)), kept


def _integers(shape: Sequence[int], count: int, generator: Generator) -> Tensor:
    """From [0, count). They are the remainders of far larger numbers, so that all are as likely."""
    values = (_uniform(shape, generator) * 2**15).long()
    for _ in range(1 if count < 2**16 else 2):
        values = values * 2**_BITS + (_uniform(shape, generator) * 2**_BITS).long()
    return values.fmod(count) if count < 2**63 else values


@decomposes("random_.from", widens=False, checks=True)
def random_(out: Tensor, low: int, high: int | None, generator: Generator) -> Tensor:
    check_writable(out, "self")
    torch.empty(1, dtype=out.dtype, device="cpu").random_(low, high, generator=torch.Generator())  # for its checks
    require(high is not None and high - low < 2**48, "a range of less than 48 bits")
    assert high is not None
    require(out.dtype not in FLOATS or max(-low, high) <= 2 / torch.finfo(out.dtype).eps, "exact integers")
    return out.copy_(_integers(out.shape, high - low, generator) + low)


@decomposes("random_", widens=False, checks=True)
def random_unbounded_(out: Tensor, generator: Generator) -> Tensor:
    """From 0 to the dtype's largest integer, or for floats to the last below which they hold every integer."""
    check_writable(out, "self")
    require(out.dtype in DTYPES["PrimCopy"], "a real dtype")
    if out.dtype in FLOATS:
        most = int(2 / torch.finfo(out.dtype).eps)
    else:
        most = 1 if out.dtype == torch.bool else torch.iinfo(out.dtype).max
    return out.copy_(_integers(out.shape, most + 1, generator))


@decomposes("random_.to", widens=False, checks=True)
def random_below_(out: Tensor, high: int, generator: Generator) -> Tensor:
    return random_(out, 0, high, generator)


@decomposes("randperm.generator_out", widens=False, checks=True)
def randperm(size: int, generator: Generator, out: Tensor) -> Tensor:
    require(size >= 0 and out.dtype in (torch.int32, torch.int64), "a size, and a dtype for indices")
    order = _integers((size,), 2**62, generator).argsort()
    return out.resize_(size).copy_(order)


@decomposes("multinomial")
def multinomial(weights: Tensor, count: int, replacement: bool, generator: Generator) -> Tensor:
    totals = weights.sum(-1, keepdim=True)
    check(~((weights >= 0) & (totals > 0) & (totals < math.inf)), "finite weights, none below 0 and some above")
    if count == 1 or not replacement:
        times = weights / totals / _exponential(weights, generator)
        return times.argmax(-1, keepdim=True) if count == 1 else times.topk(count).indices
    # Running sums are rounded, so they may dip, or rise at a weight of 0.
    edges = scan(torch.maximum, where(weights > 0, (weights / totals).cumsum(-1), 0))
    points = _uniform((*weights.shape[:-1], count), generator, weights.dtype)
    return torch.searchsorted(edges, points * edges[..., -1:], right=True)
