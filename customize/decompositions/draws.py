"""Random numbers. Each draw takes one seed from torch's CPU generator, which so holds all the state."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ...dispatcher.call.op import OPS
from ...dispatcher.call.steps import thread
from ...dispatcher.decompose.decomposition import decomposes
from ...dispatcher.decompose.pieces import Block, assembled, blocks, part_of, share_of
from ...dispatcher.decompose.primitives import DTYPES, lacks
from ...dispatcher.decompose.replay import draw_seed
from ...dispatcher.errors import Unsupported
from ...dispatcher.infer.checks import FLOATS
from ...dispatcher.tensors import wide_dtype, widened
from ...dispatcher.writes import check_writable
from .operands import Operand, as_tensor, check, empty, primitive, require, result_dtype, where
from .reductions import carried, scan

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


def _fill(out: Tensor, draw: Callable[..., Tensor], *parameters: Tensor) -> Tensor:
    """A block at a time, since draws are wide. `draw` is given the block, and that of each parameter."""
    check_writable(out, "self")
    for at in blocks(out.shape, 1, share_of(out)):
        out[at].copy_(draw(out[at], *[widened(part_of(each, at)) for each in parameters]))
    return out


@decomposes("uniform_")
def uniform_(out: Tensor, low: float, high: float, generator: Generator) -> Tensor:
    def draw(part: Tensor) -> Tensor:
        if (low, high) == (0, 1) and lacks(out.device.type, torch.float32):
            values = _drawn(part.shape, generator, out.dtype)
            return where(values == 1, 0, values)
        values = _like(part, generator)
        if (low, high) == (0, 1) and values.dtype == out.dtype:
            return values
        values = (values * (high - low) + low).to(out.dtype)
        return where(values == high, low, values)  # Rounding must not reach the open end.

    return _fill(out, draw)


@decomposes("normal_")
def normal_(out: Tensor, mean: float, std: float, generator: Generator) -> Tensor:
    return _fill(out, lambda part: _normal(part, generator) * std + mean)


@decomposes("normal.Tensor_float", "normal.float_Tensor", "normal.Tensor_Tensor", widens=False)
def normal(mean: Operand, std: Operand, generator: Generator) -> Tensor:
    if isinstance(std, Tensor):
        check(~(std >= 0), "a std that is not negative")
    dtype = result_dtype(mean, std)
    mean, std = (x if isinstance(x, Tensor) else as_tensor(x, wide_dtype(dtype)) for x in (mean, std))
    out = empty(torch.broadcast_shapes(mean.shape, std.shape), dtype)
    return _fill(out, lambda part, mean, std: _normal(part, generator) * std + mean, mean, std)


@decomposes("log_normal_")
def log_normal_(out: Tensor, mean: float, std: float, generator: Generator) -> Tensor:
    return _fill(out, lambda part: (_normal(part, generator) * std + mean).exp())


@decomposes("exponential_")
def exponential_(out: Tensor, rate: float, generator: Generator) -> Tensor:
    return _fill(out, lambda part: _exponential(part, generator) / rate)


@decomposes("cauchy_")
def cauchy_(out: Tensor, median: float, sigma: float, generator: Generator) -> Tensor:
    return _fill(out, lambda part: ((_like(part, generator) - 0.5) * math.pi).tan() * sigma + median)


@decomposes("geometric_")
def geometric_(out: Tensor, p: float, generator: Generator) -> Tensor:
    return _fill(out, lambda part: (_exponential(part.float(), generator) / -math.log1p(-p)).ceil())


@decomposes("bernoulli_.float", "bernoulli_.Tensor", widens=False)
def bernoulli_(out: Tensor, p: Operand, generator: Generator) -> Tensor:
    if not isinstance(p, Tensor):
        return _fill(out, lambda part: _uniform(part.shape, generator) < p)
    check(~((p >= 0) & (p <= 1)), "probabilities")
    return _fill(out, lambda part, p: _uniform(part.shape, generator) < p, p)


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
    torch.empty(1, dtype=out.dtype, device="cpu").random_(low, high, generator=torch.Generator())  # for its checks
    require(high is not None and high - low < 2**48, "a range of less than 48 bits")
    assert high is not None
    require(out.dtype not in FLOATS or max(-low, high) <= 2 / torch.finfo(out.dtype).eps, "exact integers")
    return _fill(out, lambda part: _integers(part.shape, high - low, generator) + low)


@decomposes("random_", widens=False, checks=True)
def random_unbounded_(out: Tensor, generator: Generator) -> Tensor:
    """From 0 to the dtype's largest integer, or for floats to the last below which they hold every integer."""
    require(out.dtype in DTYPES["PrimCopy"], "a real dtype")
    if out.dtype in FLOATS:
        most = int(2 / torch.finfo(out.dtype).eps)
    else:
        most = 1 if out.dtype == torch.bool else torch.iinfo(out.dtype).max
    return _fill(out, lambda part: _integers(part.shape, most + 1, generator))


@decomposes("random_.to", widens=False, checks=True)
def random_below_(out: Tensor, high: int, generator: Generator) -> Tensor:
    return random_(out, 0, high, generator)


@decomposes("randperm.generator_out", widens=False, checks=True)
def randperm(size: int, generator: Generator, out: Tensor) -> Tensor:
    require(size >= 0 and out.dtype in (torch.int32, torch.int64), "a size, and a dtype for indices")
    order = _integers((size,), 2**62, generator).argsort()
    return out.resize_(size).copy_(order)


@decomposes("multinomial", widens=False)
def multinomial(weights: Tensor, count: int, replacement: bool, generator: Generator) -> Tensor:
    def arrivals(at: Block) -> Tensor:
        part = widened(weights[at])
        return part / totals[at[:-1]] / _exponential(part, generator)

    def edges_of(part: Tensor, before: Tensor | None) -> Tensor:
        """Running sums are rounded, so they may dip, or rise at a weight of 0."""
        edges = scan(torch.maximum, where(part > 0, (widened(part) / totals).cumsum(-1), 0))
        return edges if before is None else edges + before

    totals = weights.sum(-1, keepdim=True, dtype=wide_dtype(weights.dtype))
    check(~((weights >= 0) & (totals > 0) & (totals < math.inf)), "finite weights, none below 0 and some above")
    if count == 1 or not replacement:
        times = assembled(weights.shape, 1, share_of(weights), arrivals)
        return times.argmax(-1, keepdim=True) if count == 1 else times.topk(count).indices
    edges = carried(weights, totals.dtype, edges_of)
    points = _uniform((*weights.shape[:-1], count), generator, edges.dtype)
    return torch.searchsorted(edges, points * edges[..., -1:], right=True)
