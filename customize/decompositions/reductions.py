"""Reductions and scans."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...dispatcher.call.steps import thread
from ...dispatcher.decompose import pieces
from ...dispatcher.decompose.decomposition import decomposes
from ...dispatcher.decompose.pieces import along, in_pieces, leading, share_of
from ...dispatcher.errors import Unsupported
from ...dispatcher.tensors import is_inexact, widened
from .operands import (
    BLOCK,
    MOST_IN_HALVES,
    can_count_to,
    common,
    empty,
    gather_last,
    index_dtype,
    iota,
    last,
    primitive,
    put_back,
    require,
    reversed_order,
    takes_halves,
    where,
)

Dims = int | Sequence[int] | None
Combine = Callable[[Tensor, Tensor], Tensor]
Reduction = Callable[[Tensor, Dims, bool], Tensor]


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


def by_parts(
    run: Reduction, terms: Callable[..., Tensor], dims: Dims, keepdim: bool, x: Tensor, *more: Tensor
) -> Tensor:
    """Reduces `terms(x, *more)`, which is elementwise. To save memory, it is made and reduced a part at a time."""
    if not thread.splits or x.numel() <= pieces.ROOM:
        return run(terms(x, *more), dims, keepdim)
    tensors = [x, *[each.expand(x.shape) for each in more]]
    parts = in_pieces(leading(x.shape), 1, share_of(x), lambda at: run(terms(*[t[at] for t in tensors]), dims, True))
    return run(parts, dims, keepdim)


def _accumulated(x: Tensor, dtype: torch.dtype | None) -> Tensor:
    """`x` in the dtype in which it is summed or multiplied."""
    if x.dtype == torch.bool and dtype in (None, torch.int64) and can_count_to(x.numel()):
        return x.to(index_dtype())
    x = x.to(dtype or (x.dtype if x.is_floating_point() or x.is_complex() else torch.int64))
    return x.long() if x.dtype == torch.bool else common(x)[0]


def _as_asked(y: Tensor, dtype: torch.dtype | None) -> Tensor:
    return y.to(dtype or y.dtype)


def _row_sums(x: Tensor) -> Tensor:
    """A long row of floats is summed in blocks, and so are their sums."""
    if x.shape[-1] <= BLOCK or not x.is_floating_point():
        return primitive("PrimSum", x)
    whole = x.shape[-1] // BLOCK * BLOCK
    blocks = _row_sums(primitive("PrimSum", x[..., :whole].unflatten(-1, (-1, BLOCK))))
    return blocks if whole == x.shape[-1] else blocks + primitive("PrimSum", x[..., whole:])


sums = partial(reduce, _row_sums)


@decomposes("sum.dim_IntList", widens=False)
def total(x: Tensor, dims: Dims, keepdim: bool, dtype: torch.dtype | None = None) -> Tensor:
    is_one_launch = dtype is None and len(axes_of(x, dims)) <= 1 and count_of(x, dims) <= MOST_IN_HALVES
    if is_one_launch and takes_halves("PrimSum", x):
        return reduce(partial(primitive, "PrimSum"), x, dims, keepdim)
    return _as_asked(by_parts(sums, lambda x: _accumulated(widened(x), dtype), dims, keepdim, x), dtype)


@decomposes("nansum", widens=False)
def total_of_numbers(x: Tensor, dims: Dims, keepdim: bool, dtype: torch.dtype | None) -> Tensor:
    return total(where(x.isnan(), 0, x) if is_inexact(x) else x, dims, keepdim, dtype)


@decomposes("mean.dim")
def mean(x: Tensor, dims: Dims, keepdim: bool, dtype: torch.dtype | None) -> Tensor:
    return _as_asked(_accumulated(x, dtype).sum(axes_of(x, dims), keepdim) / count_of(x, dims), dtype)


@decomposes("prod.dim_int", widens=False)
def product(x: Tensor, dims: Dims, keepdim: bool, dtype: torch.dtype | None) -> Tensor:
    def factors(x: Tensor) -> Tensor:
        return _accumulated(widened(x), dtype)

    if x.numel() and (dtype or x.dtype).is_floating_point:
        _check_order(factors, x, dims)
    products = partial(reduce, lambda x: scan(torch.mul, x)[..., -1].clone(), identity=1)
    return _as_asked(by_parts(products, factors, dims, keepdim, x), dtype)


def _check_order(factors: Callable[[Tensor], Tensor], x: Tensor, dims: Dims) -> None:
    """The factors meet in another order than on the CPU, which matters only if some of them leave the range."""

    def total_of(part: Callable[[Tensor], Tensor]) -> Tensor:
        return by_parts(sums, lambda x: part(factors(x).abs().log().nan_to_num(0, 0, 0)), dims, False, x)

    sizes = total_of(torch.abs)
    reach = -math.log(torch.finfo(sizes.dtype).tiny)
    if ((sizes > reach) & (total_of(torch.relu) > reach / 2)).any():
        raise Unsupported("its result depends on the order of its factors")


@decomposes("prod", widens=False)
def product_of_all(x: Tensor, dtype: torch.dtype | None) -> Tensor:
    return product(x.reshape(-1), 0, False, dtype)


@decomposes("linalg_vector_norm", "norm.ScalarOpt_dim_dtype", "norm.ScalarOpt_dim", widens=False)
def norm(x: Tensor, p: float | None, dims: Dims, keepdim: bool, dtype: torch.dtype | None = None) -> Tensor:
    def sizes(x: Tensor) -> Tensor:
        return widened(x.to(dtype or x.dtype)).abs()

    p = 2 if p is None else p
    if math.isinf(p) or (count_of(x, dims) == 1 and p and (x.dim() or not dims)):
        require(count_of(x, dims), "some elements")
        return by_parts(amax if p > 0 else amin, sizes, dims, keepdim, x)
    if p == 2 and not x.is_complex():
        return by_parts(sums, lambda x: widened(x.to(dtype or x.dtype)).square(), dims, keepdim, x).sqrt()
    if p == 0:
        return by_parts(sums, lambda x: ((size := sizes(x)) != 0).to(size.dtype), dims, keepdim, x)
    if p == 1:
        return by_parts(sums, sizes, dims, keepdim, x)
    return by_parts(sums, lambda x: sizes(x) ** p, dims, keepdim, x) ** (1 / p)


@decomposes("amax", widens=False)
def amax(x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
    return reduce(partial(primitive, "PrimAmax"), x if takes_halves("PrimAmax", x) else widened(x), dims, keepdim)


@decomposes("amin", widens=False)
def amin(x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
    return reversed_order(by_parts(amax, reversed_order, dims, keepdim, x))


decomposes("max", widens=False)(amax)
decomposes("min", widens=False)(amin)


@decomposes("aminmax", widens=False)
def aminmax(x: Tensor, dim: int | None, keepdim: bool) -> tuple[Tensor, Tensor]:
    return amin(x, dim, keepdim), amax(x, dim, keepdim)


@decomposes("any", "any.dim", "any.dims", widens=False)
def any_true(x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
    return x.bool() if dims == [] else amax(x.bool(), dims, keepdim)


@decomposes("all", "all.dim", "all.dims", widens=False)
def all_true(x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
    return ~any_true(x.logical_not(), dims, keepdim)


def _first_largest(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Of equals, or of NaNs, the first."""
    best, size = amax(rows, -1, True), rows.shape[-1]
    misses = (rows == best) < (rows == rows) if rows.is_floating_point() else rows < best
    return best, size - amax(where(misses, 0, size - iota(size)), -1, True)


def largest_of_parts(rows: Tensor, keys: Callable[[slice], Tensor]) -> tuple[Tensor, Tensor]:
    """`_first_largest` of the keys of `rows`, which are made for a part of a long row at a time."""
    found = [(at, *_first_largest(keys(at))) for at in along(rows)]
    if len(found) == 1:
        return found[0][1:]
    best, winner = _first_largest(torch.cat([best for _, best, _ in found], -1))
    return best, gather_last(torch.cat([first + at.start for at, _, first in found], -1), winner)


@decomposes("max.dim", widens=False)
def largest(x: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    shape, rows = _reduced_shape(x, dim, keepdim), last(x, dim)
    best, first = largest_of_parts(rows, lambda at: rows[..., at])
    return best.reshape(shape), first.reshape(shape)


@decomposes("min.dim", widens=False)
def smallest(x: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    values, indices = largest(reversed_order(x), dim, keepdim)
    return reversed_order(values), indices


@decomposes("argmax", widens=False)
def argmax(x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    if dim is None:
        return largest(x.reshape(-1), 0, False)[1].view([1] * x.dim() * keepdim)
    return largest(x, dim, keepdim)[1]


@decomposes("argmin", widens=False)
def argmin(x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    return argmax(reversed_order(x), dim, keepdim)


def _first(x: Tensor, dims: Dims) -> Tensor:
    axes = axes_of(x, dims)
    return x[tuple(slice(1) if axis in axes else slice(None) for axis in range(x.dim()))]


def centred(x: Tensor, dims: Dims) -> tuple[Tensor, Tensor]:
    """`x` less its mean, and the mean.

    Measured from one of the elements, equal values cancel however large. But that one may be an outlier, beside which
    the others lose their digits. So this only gives the origin from which the mean is measured again.
    """
    axes = axes_of(x, dims)
    first = _first(x, dims) if count_of(x, dims) else 0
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
    largest = by_parts(amax, lambda x: widened(x).abs(), dims, True, x)
    scale = where(largest > 1, shrink, largest.new_ones(()))

    def over(run: Reduction, terms: Callable[..., Tensor], *more: Tensor) -> Tensor:
        return by_parts(run, lambda x, scale, *more: terms(widened(x) / scale, *more), dims, True, x, scale, *more)

    first = widened(_first(x, dims)) / scale  # as in `centred`
    origin = over(sums, torch.sub, first) / count + first
    offset = over(sums, torch.sub, origin) / count
    unit = over(amax, lambda x, a, b: (x - a - b).abs(), origin, offset).clamp(min=torch.finfo(scale.dtype).tiny)
    freedom = max(count - (1 if correction is None else correction), 0)
    squares = over(sums, lambda x, a, b, unit: ((x - a - b) / unit).square(), origin, offset, unit)
    spread = (squares / freedom).sqrt() * unit * scale
    return (spread if root else spread * spread).view(shape), ((offset + origin) * scale).view(shape)


def _with_mean(root: bool, x: Tensor, dims: Dims, correction: Any, keepdim: bool) -> tuple[Tensor, Tensor]:
    """The CPU updates its mean at each element, which makes an infinity NaN unless it comes last."""
    spread, middle = _spread(root, x, dims, correction, keepdim)
    if not x.numel():
        return spread, middle
    axes = axes_of(x, dims)
    final = x[tuple(-1 if axis in axes else slice(None) for axis in range(x.dim()))].reshape(middle.shape)
    count = by_parts(sums, lambda x: (~x.isfinite()).to(index_dtype()), dims, keepdim, x)
    return spread, where(final.isinf() & (count == 1), final, middle)


decomposes("var_mean.correction", widens=False)(partial(_with_mean, False))
decomposes("std_mean.correction", widens=False)(partial(_with_mean, True))
decomposes("var.correction", widens=False)(lambda *args: _spread(False, *args)[0])
decomposes("std.correction", widens=False)(lambda *args: _spread(True, *args)[0])


def scan(combine: Combine, x: Tensor) -> Tensor:
    """The running `combine` along the last axis, in as many rounds as its length has bits."""
    for step in (2**k for k in range(max(x.shape[-1] - 1, 0).bit_length())):
        x = torch.cat([x[..., :step], combine(x[..., :-step], x[..., step:])], -1)
    return x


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


def carried(rows: Tensor, dtype: torch.dtype, running: Callable[[Tensor, Tensor | None], Tensor]) -> Tensor:
    """A scan of a long row in parts. `running` is given each, and the value at which the one before ended."""
    if len(parts := along(rows)) == 1:
        return running(rows, None).to(dtype)
    out, end = empty(rows.shape, dtype), None
    for at in parts:
        out[..., at] = found = running(rows[..., at], end)
        end = found[..., -1:]
    return out


@decomposes("cumprod", widens=False)
def cumprod(x: Tensor, dim: int, dtype: torch.dtype | None) -> Tensor:
    def factors(x: Tensor) -> Tensor:
        return _accumulated(widened(x), dtype)

    def running(part: Tensor, before: Tensor | None) -> Tensor:
        products = scan(torch.mul, factors(part))
        return products if before is None else products * before

    rows, asked = last(x, dim), dtype or (x.dtype if is_inexact(x) else torch.int64)
    if asked.is_floating_point and rows.numel():
        _check_order(factors, rows, -1)
    return put_back(carried(rows, asked, running), dim, x.dim())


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
