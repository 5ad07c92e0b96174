"""Reductions and scans."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...dispatcher.decompose.decomposition import decomposes
from ...dispatcher.errors import Unsupported
from ...dispatcher.tensors import widened
from .operands import (
    BLOCK,
    MOST_IN_HALVES,
    common,
    empty,
    iota,
    last,
    primitive,
    put_back,
    reversed_order,
    takes_halves,
    where,
)

Dims = int | Sequence[int] | None
Combine = Callable[[Tensor, Tensor], Tensor]


def axes_of(x: Tensor, dims: Dims) -> list[int]:
    """No axes at all stand for every axis."""
    dims = [dims] if isinstance(dims, int) else dims or range(x.dim())
    return sorted(dim % x.dim() for dim in dims) if x.dim() else []


def count_of(x: Tensor, dims: Dims) -> int:
    return math.prod(x.shape[axis] for axis in axes_of(x, dims))


def _reduced_shape(x: Tensor, dims: Dims, keepdim: bool) -> list[int]:
    axes = axes_of(x, dims)
    return [1 if axis in axes else size for axis, size in enumerate(x.shape) if keepdim or axis not in axes]


def reduce(run: Callable[[Tensor], Tensor], x: Tensor, dims: Dims, keepdim: bool, identity: int = 0) -> Tensor:
    """Reduces with `run`, which takes the last axis. Axes that no view can merge go in turn, which spares a copy."""
    shape = _reduced_shape(x, dims, keepdim)
    if not x.numel():
        return empty(shape, x.dtype).fill_(identity)
    axes = sorted((axis for axis in axes_of(x, dims) if x.shape[axis] > 1), key=x.stride, reverse=True)
    kept = [axis for axis in range(x.dim()) if axis not in axes]
    x = x if kept + axes == list(range(x.dim())) else x.permute(kept + axes)
    while x.dim() > len(kept):
        can_merge = x.dim() > len(kept) + 1 and x.stride(-2) == x.stride(-1) * x.shape[-1]
        x = x.flatten(-2) if can_merge else run(x)
    return x.view(shape)


def _accumulated(x: Tensor, dtype: torch.dtype | None) -> Tensor:
    """`x` in the dtype in which it is summed or multiplied."""
    x = x.to(dtype or (x.dtype if x.is_floating_point() or x.is_complex() else torch.int64))
    return x.long() if x.dtype == torch.bool else common(x)[0]


def _as_asked(y: Tensor, dtype: torch.dtype | None) -> Tensor:
    return y.to(dtype or y.dtype)


def _row_sums(x: Tensor) -> Tensor:
    """A long row of floats is summed in blocks, and so are their sums."""
    if x.shape[-1] <= BLOCK or not x.is_floating_point():
        return primitive("PrimSum", x)
    whole = x.shape[-1] // BLOCK * BLOCK
    sums = _row_sums(primitive("PrimSum", x[..., :whole].unflatten(-1, (-1, BLOCK))))
    return sums if whole == x.shape[-1] else sums + primitive("PrimSum", x[..., whole:])


@decomposes("sum.dim_IntList", widens=False)
def total(x: Tensor, dims: Dims, keepdim: bool, dtype: torch.dtype | None = None) -> Tensor:
    is_one_launch = dtype is None and len(axes_of(x, dims)) == 1 and count_of(x, dims) <= MOST_IN_HALVES
    if is_one_launch and takes_halves("PrimSum", x):
        return reduce(partial(primitive, "PrimSum"), x, dims, keepdim)
    return _as_asked(reduce(_row_sums, _accumulated(widened(x), dtype), dims, keepdim), dtype)


@decomposes("mean.dim")
def mean(x: Tensor, dims: Dims, keepdim: bool, dtype: torch.dtype | None) -> Tensor:
    return _as_asked(_accumulated(x, dtype).sum(axes_of(x, dims), keepdim) / count_of(x, dims), dtype)


@decomposes("prod.dim_int")
def product(x: Tensor, dims: Dims, keepdim: bool, dtype: torch.dtype | None) -> Tensor:
    return _as_asked(reduce(lambda x: _running_product(x)[..., -1], _accumulated(x, dtype), dims, keepdim, 1), dtype)


@decomposes("prod")
def product_of_all(x: Tensor, dtype: torch.dtype | None) -> Tensor:
    return product(x.reshape(-1), 0, False, dtype)


@decomposes("amax", widens=False)
def amax(x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
    return reduce(partial(primitive, "PrimAmax"), x if takes_halves("PrimAmax", x) else widened(x), dims, keepdim)


@decomposes("amin")
def amin(x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
    return reversed_order(amax(reversed_order(x), dims, keepdim))


decomposes("max")(amax)
decomposes("min")(amin)


@decomposes("aminmax")
def aminmax(x: Tensor, dim: int | None, keepdim: bool) -> tuple[Tensor, Tensor]:
    return amin(x, dim, keepdim), amax(x, dim, keepdim)


@decomposes("any", "any.dim", "any.dims", widens=False)
def any_true(x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
    return x.bool() if dims == [] else amax(x.bool(), dims, keepdim)


@decomposes("all", "all.dim", "all.dims", widens=False)
def all_true(x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
    return ~any_true(x.logical_not(), dims, keepdim)


@decomposes("max.dim")
def largest(x: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    """Of equals, or of NaNs, the first."""
    shape, rows = _reduced_shape(x, dim, keepdim), last(x, dim)
    best, size = amax(rows, -1, True), rows.shape[-1]
    misses = (rows == best) < (rows == rows) if x.is_floating_point() else rows < best
    first = size - amax(where(misses, 0, size - iota(size)), -1)
    return best.reshape(shape), first.reshape(shape)


@decomposes("min.dim")
def smallest(x: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    values, indices = largest(reversed_order(x), dim, keepdim)
    return reversed_order(values), indices


@decomposes("argmax")
def argmax(x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    if dim is None:
        return largest(x.reshape(-1), 0, False)[1].view([1] * x.dim() * keepdim)
    return largest(x, dim, keepdim)[1]


@decomposes("argmin")
def argmin(x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    return argmax(reversed_order(x), dim, keepdim)


def centred(x: Tensor, dims: Dims) -> tuple[Tensor, Tensor]:
    """`x` less its mean, and the mean.

    Measured from one of the elements, equal values cancel however large. But that one may be an outlier, beside which
    the others lose their digits. So this only gives the origin from which the mean is measured again.
    """
    axes = axes_of(x, dims)
    first = x[tuple(slice(1) if axis in axes else slice(None) for axis in range(x.dim()))] if count_of(x, dims) else 0
    origin = (x - first).mean(axes, True) + first
    shifted = x - origin
    offset = shifted.mean(axes, True)
    return shifted - offset, offset + origin


def _spread(root: bool, x: Tensor, dims: Dims, correction: Any, keepdim: bool) -> tuple[Tensor, Tensor]:
    """The variance or its root, and the mean. The CPU has float64's range for these, so squares are scaled."""
    shape, count = _reduced_shape(x, dims, keepdim), count_of(x, dims)
    if not x.numel():
        return empty(shape, x.dtype).fill_(math.nan), empty(shape, x.dtype).fill_(math.nan)
    shrink = 2.0 ** (count.bit_length() + 1)  # Then neither a difference nor their sum can overflow.
    scale = where(amax(x.abs(), dims, True) > 1, shrink, x.new_ones(()))
    deviations, middle = centred(x / scale, dims)
    unit = amax(deviations.abs(), dims, True).clamp(min=torch.finfo(x.dtype).tiny)
    freedom = max(count - (1 if correction is None else correction), 0)
    spread = ((deviations / unit).square().sum(axes_of(x, dims), True) / freedom).sqrt() * unit * scale
    return (spread if root else spread * spread).view(shape), (middle * scale).view(shape)


def _with_mean(root: bool, x: Tensor, dims: Dims, correction: Any, keepdim: bool) -> tuple[Tensor, Tensor]:
    """The CPU updates its mean at each element, which makes an infinity NaN unless it comes last."""
    spread, middle = _spread(root, x, dims, correction, keepdim)
    if not x.numel():
        return spread, middle
    axes = axes_of(x, dims)
    final = x[tuple(-1 if axis in axes else slice(None) for axis in range(x.dim()))].reshape(middle.shape)
    return spread, where(final.isinf() & ((~x.isfinite()).sum(axes, keepdim) == 1), final, middle)


decomposes("var_mean.correction")(partial(_with_mean, False))
decomposes("std_mean.correction")(partial(_with_mean, True))
decomposes("var.correction")(lambda *args: _spread(False, *args)[0])
decomposes("std.correction")(lambda *args: _spread(True, *args)[0])


def scan(combine: Combine, x: Tensor) -> Tensor:
    """The running `combine` along the last axis, in as many rounds as its length has bits."""
    for step in (2**k for k in range(max(x.shape[-1] - 1, 0).bit_length())):
        x = torch.cat([x[..., :step], combine(x[..., :-step], x[..., step:])], -1)
    return x


def _running_product(x: Tensor) -> Tensor:
    out = scan(torch.mul, x)
    if x.is_floating_point() and x.numel():
        # The factors meet in another order than on the CPU, which matters only if some of them leave the range.
        logs, reach = x.abs().log().nan_to_num(0, 0, 0), -math.log(torch.finfo(x.dtype).tiny)
        if ((logs.abs().sum(-1) > reach) & (logs.relu().sum(-1) > reach / 2)).any():
            raise Unsupported("its result depends on the order of its factors")
    return out


def _running_sums(x: Tensor) -> Tensor:
    """Each block of a long row of floats is summed alone, and then raised by the sum of the blocks before it."""
    size = x.shape[-1]
    if size <= BLOCK or not x.is_floating_point():
        return primitive("PrimCumsum", x)
    blocks = primitive("PrimCumsum", (F.pad(x, (0, -size % BLOCK)) if size % BLOCK else x).unflatten(-1, (-1, BLOCK)))
    before = F.pad(_running_sums(blocks[..., :-1, -1]), (1, 0))
    return (blocks + before.unsqueeze(-1)).flatten(-2)[..., :size]


@decomposes("cumsum")
def cumsum(x: Tensor, dim: int, dtype: torch.dtype | None) -> Tensor:
    rows = last(_accumulated(x, dtype), dim)
    return _as_asked(put_back(_running_sums(rows) if x.numel() else rows, dim, x.dim()), dtype)


@decomposes("cumprod")
def cumprod(x: Tensor, dim: int, dtype: torch.dtype | None) -> Tensor:
    return _as_asked(put_back(_running_product(last(_accumulated(x, dtype), dim)), dim, x.dim()), dtype)


@decomposes("_logcumsumexp", widens=False, checks=True)
def logcumsumexp(x: Tensor, dim: int) -> Tensor:
    torch.empty((1,) * x.dim(), dtype=x.dtype, device="cpu").logcumsumexp(dim)  # for its checks
    return put_back(scan(torch.logaddexp, last(common(x)[0], dim)), dim, x.dim()).to(x.dtype).contiguous()


def _running_best(combine: Combine, x: Tensor, values: Tensor, indices: Tensor, dim: int) -> None:
    """Of equals, the last. torch has checked the call and made the outputs."""
    rows = last(x, dim)
    best = scan(combine, rows)
    positions = scan(torch.maximum, where((rows == best) | rows.isnan(), iota(rows.shape[-1]), 0))
    last(values, dim).copy_(best)
    last(indices, dim).copy_(positions)


decomposes("_cummax_helper", checks=True)(partial(_running_best, torch.maximum))
decomposes("_cummin_helper", checks=True)(partial(_running_best, torch.minimum))
