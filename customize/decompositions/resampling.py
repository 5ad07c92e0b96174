"""Pooling, upsampling and padding by repetition.

Along one axis, each output element comes from a few input elements: its taps. They depend only on sizes, so the host
works them out as a small table. The forward op gathers by that table, and the backward op scatters by it.
"""

import functools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ...dispatcher.decompose.decomposition import decomposes
from ...dispatcher.decompose.pieces import Block, assembled, blocks, in_pieces, leading, part_of, share_of
from ...dispatcher.tensors import memory_order, wide_dtype, widened
from .convolution import per_axis
from .operands import as_index, as_tensor, gather_last, iota, require, scatter_last, where


class Taps(NamedTuple):
    """CPU tensors with a row for each output element of an axis."""

    index: Tensor  # type: ignore[assignment]
    weight: Tensor | None = None
    is_used: Tensor | None = None  # A weight of 0 would not do, since it turns infinity into NaN.


Plan = Callable[..., list[Taps]]
"""From the input and the op's other arguments, to the taps of each of its last axes."""

_rule_of = partial(decomposes, widens=False)


def _count(size: int, dtype: torch.dtype = torch.int64) -> Tensor:
    return torch.arange(size, dtype=dtype, device="cpu")


def _weighted(x: Tensor, taps: Taps) -> Tensor:
    x = x if taps.weight is None else x * as_tensor(taps.weight, x.dtype)
    return x if taps.is_used is None or taps.is_used.all() else where(taps.is_used, x, 0)


def _cut(taps: Taps, at: Block) -> Taps:
    return Taps._make(each if each is None else part_of(each, at) for each in taps)


def _resample(plan: Plan, x: Tensor, *options: Any) -> Tensor:
    dtype = x.dtype
    for axis, taps in enumerate((planned := plan(x, *options)), -len(planned)):
        require(taps.weight is None or x.is_floating_point(), "floats")
        x = _gathered(taps, x.movedim(axis, -1), dtype if axis == -1 else None).movedim(-1, axis)
    return x


def _resample_backward(plan: Plan, grad: Tensor, x: Tensor, *options: Any) -> Tensor:
    for axis, taps in enumerate((planned := plan(x, *options)), -len(planned)):
        require(taps.weight is None or grad.is_floating_point(), "floats")
        grad = _scattered(taps, x.shape[axis], grad.movedim(axis, -1)).movedim(-1, axis)
    return grad


def _gathered(taps: Taps, rows: Tensor, dtype: torch.dtype | None) -> Tensor:
    """16-bit floats are widened a piece at a time, and stay so unless `dtype` says otherwise."""
    count, width = taps.index.shape
    data = 2 * share_of(rows) * (1 + count // max(rows.shape[-1], 1))

    def term(rows: Tensor, taps: Taps) -> Tensor:
        found = gather_last(rows, taps.index.flatten()).unflatten(-1, taps.index.shape)
        found = found if taps.weight is None else _weighted(widened(found), taps)
        return found.sum(-1) if found.shape[-1] > 1 else found.squeeze(-1)

    def piece(at: Block) -> Tensor:
        terms = (term(rows[at[:-1]], _cut(taps, (at[-1], *some))) for some in blocks([width], 1, data))
        total = functools.reduce(torch.add, terms)
        return total.to(dtype or total.dtype)

    return assembled((*rows.shape[:-1], count), width, data, piece)


def _scattered(taps: Taps, size: int, rows: Tensor) -> Tensor:
    out = rows.new_zeros(*rows.shape[:-1], size, dtype=wide_dtype(rows.dtype))
    for at in blocks((*rows.shape, taps.index.shape[1]), 1, share_of(rows, out)):
        some, part = _cut(taps, at[-2:]), widened(rows[at[:-1]])
        shares = _weighted(part.unsqueeze(-1).expand(*part.shape[:-1], *some.index.shape), some)
        scatter_last("PrimScatterAdd", out[at[:-2]], some.index.flatten(), shares.flatten(-2))
    return out


def _within(index: Tensor, is_used: Tensor) -> Tensor:
    """`index`, with each tap that is not used moved to the nearest that is."""
    first = index.masked_fill(~is_used, index.max()).amin(1, True)
    return index.clamp(first, index.masked_fill(~is_used, -1).amax(1, True)).clamp(min=0)


# Pooling


def _windows(
    x: Tensor, rank: int, kernel: list[int], stride: list[int], padding: list[int], dilation: list[int], ceil_mode: bool
) -> list[Taps]:
    planned = []
    options = (per_axis(values, rank) for values in (kernel, stride or kernel, padding, dilation))
    for size, k, s, p, d in zip(x.shape[-rank:], *options, strict=True):
        count = (size + 2 * p - d * (k - 1) - 1 + (s - 1) * ceil_mode) // s + 1
        count -= ceil_mode and (count - 1) * s >= size + p
        index = _count(count)[:, None] * s - p + _count(k) * d
        is_used = (index >= 0) & (index < size)
        require(is_used.any(1).all(), "an element in every window")
        planned.append(Taps(_within(index, is_used), (index < size + p).double(), is_used))
    return planned


def _cells(x: Tensor, counts: Sequence[int]) -> list[Taps]:
    planned = []
    for size, count in zip(x.shape[-len(counts) :], counts, strict=True):
        require(count, "an output")
        start, stop = _count(count)[:, None] * size // count, -(-(_count(count)[:, None] + 1) * size // count)
        index = start + _count(int((stop - start).max()))
        planned.append(Taps(_within(index, index < stop), 1 / (stop - start).double(), index < stop))
    return planned


def _averages(
    rank: int,
    x: Tensor,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None,
) -> list[Taps]:
    planned: list[Taps] = []
    for index, within_padding, is_used in _windows(x, rank, kernel, stride, padding, [1], ceil_mode):
        counted = within_padding if counts_padding else is_used
        assert counted is not None
        count = counted.double().sum(1, True)
        planned.append(Taps(index, 1 / (count.fill_(1 if planned else divisor) if divisor else count), is_used))
    return planned


def _largest(x: Tensor, planned: list[Taps]) -> tuple[Tensor, Tensor]:
    """The largest in each window and its flat place: of equals the first, but of NaNs the last."""
    rank = len(planned)
    planes, shape = x.flatten(-rank), (*x.shape[:-rank], *[len(taps.index) for taps in planned])
    data = 4 * share_of(x)

    def piece(block: Block) -> tuple[Tensor, Tensor]:
        offsets = torch.zeros((), dtype=torch.int64, device="cpu")
        for axis, taps in enumerate(planned):
            index, spread = taps.index[block[axis - rank]], [1] * 2 * rank
            spread[axis], spread[rank + axis] = index.shape
            offsets = offsets * x.shape[axis - rank] + index.view(spread)
        offsets, some = offsets.flatten(rank), planes[block[:-rank]]
        best, places = in_pieces({-1: offsets.shape[-1]}, 2, data, lambda at: _largest_at(some, offsets[..., at[0]]))
        best, places = _winners(best, places) if best.shape[-1] > 1 else (best, places)  # of a large window's parts
        return best.squeeze(-1), places.squeeze(-1)

    cost = 2 * math.prod(taps.index.shape[1] for taps in planned)  # Its temporaries are int64.
    found: tuple[Tensor, Tensor] = in_pieces(leading(shape), cost, data, piece)
    return found


def _largest_at(planes: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    offsets = as_index(offsets.contiguous())
    return _winners(widened(gather_last(planes, offsets.flatten())).unflatten(-1, offsets.shape), offsets)


def _winners(windows: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    best, size = windows.amax(-1, True), offsets.shape[-1]
    ranks = where(windows == best, size - iota(size), where(windows == windows, 0, size + iota(size)))
    chosen = (ranks.amax(-1, True) - size).abs()
    return best, gather_last(offsets.expand(windows.shape), chosen)


def _largest_backward(rank: int, grad: Tensor, x: Tensor, *options: Any) -> Tensor:
    zeros = x.new_zeros(x.shape).flatten(-rank)
    return zeros.scatter_add(-1, options[-1].flatten(-rank), grad.flatten(-rank)).view(x.shape)


for _rank in 2, 3:
    _rule_of(f"avg_pool{_rank}d")(partial(_resample, partial(_averages, _rank)))
    _rule_of(f"avg_pool{_rank}d_backward")(partial(_resample_backward, partial(_averages, _rank)))
    _rule_of(f"_adaptive_avg_pool{_rank}d")(partial(_resample, _cells))
    _rule_of(f"_adaptive_avg_pool{_rank}d_backward")(
        lambda grad, x, rank=_rank: _resample_backward(_cells, grad, x, grad.shape[-rank:])
    )
    _rule_of(f"max_pool{_rank}d_with_indices")(lambda x, *options, rank=_rank: _largest(x, _windows(x, rank, *options)))
    _rule_of(f"adaptive_max_pool{_rank}d")(lambda x, counts: _largest(x, _cells(x, counts)))
    decomposes(f"max_pool{_rank}d_with_indices_backward", f"adaptive_max_pool{_rank}d_backward")(
        partial(_largest_backward, _rank)
    )


# Padding


def _repeated(mode: str, x: Tensor, padding: list[int]) -> list[Taps]:
    pairs = list(zip(padding[::2], padding[1::2], strict=True))[::-1]
    rows = [F.pad(_count(size)[None], pair, mode) for size, pair in zip(x.shape[-len(pairs) :], pairs, strict=True)]
    return [Taps(row.t()) for row in rows]


for _rank in 1, 2, 3:
    for _name, _mode in ("reflection", "reflect"), ("replication", "replicate"):
        _rule_of(f"{_name}_pad{_rank}d")(partial(_resample, partial(_repeated, _mode)))
        _rule_of(f"{_name}_pad{_rank}d_backward")(partial(_resample_backward, partial(_repeated, _mode)))


# Upsampling


def _nearest(name: str, x: Tensor, counts: list[int], *scales: float | None) -> list[Taps]:
    """The CPU's own op says which element each output repeats, since its rounding has many cases."""
    planned, sizes = [], x.shape[2:]
    # For a size that stays or doubles, some of its kernels ignore the scale. The sizes and layout decide which runs.
    is_odd = any(s and n in (m, 2 * m) and n != m * s for m, n, s in zip(sizes, counts, scales, strict=True))
    for axis, size in enumerate(sizes):
        line = _count(size, _exact_dtype(x, size)).view(1, 1, *_only(axis, sizes))
        if is_odd:
            shape = 1, min(x.shape[1], 4), *sizes
            line = torch.empty_permuted(shape, memory_order(x.stride()), dtype=line.dtype, device="cpu").copy_(line)
        found = getattr(torch.ops.aten, name)(line, counts if is_odd else _only(axis, counts), *scales)
        planned.append(Taps(found[(0, 0, *map(slice, _only(axis, counts)))].long().reshape(-1, 1)))
    return planned


def _nearest_backward(name: str, x: Tensor, counts: list[int], *scales: float | None) -> list[Taps]:
    """The CPU's backward op rounds in its own way. It says how many outputs each element has."""
    planned, sizes = [], x.shape[2:]
    for axis, size in enumerate(sizes):
        ones = torch.ones(1, 1, *_only(axis, counts), dtype=_exact_dtype(x, counts[axis]), device="cpu")
        repeats = getattr(torch.ops.aten, name)(ones, ones.shape[2:], [1, 1, *_only(axis, sizes)], *scales)
        planned.append(Taps(_count(size).repeat_interleave(repeats.long().view(-1))[:, None]))
    return planned


def _only(axis: int, sizes: Sequence[int]) -> list[int]:
    return [size if other == axis else 1 for other, size in enumerate(sizes)]


def _exact_dtype(x: Tensor, most: int) -> torch.dtype:
    return torch.float64 if x.dtype == torch.float64 or most > 2**24 else torch.float32


def _triangle(distance: Tensor) -> Tensor:
    return (1 - distance).clamp(min=0)


def cubic(a: float, distance: Tensor) -> Tensor:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return torch.where(distance <= 1, near, (((distance - 5) * distance + 8) * distance - 4) * a * (distance < 2))


def _interpolated(
    reach: int, antialias: bool, x: Tensor, counts: list[int], align_corners: bool, *scales: float | None
) -> list[Taps]:
    """`reach` is how many elements count on each side: 1 for linear, and 2 for cubic."""
    require(x.is_floating_point(), "floats")
    weigh = _triangle if reach == 1 else partial(cubic, -0.5 if antialias else -0.75)
    planned = []
    for size, count, scale in zip(x.shape[-len(counts) :], counts, scales, strict=True):
        if align_corners:
            step = (size - 1) / (count - 1) if count > 1 else 0
        else:
            step = 1 / scale if scale and not (count == size and reach == 1 and not antialias) else size / count
        output = _count(count, wide_dtype(x.dtype))[:, None]
        if antialias:
            width, centre = max(step, 1), (output + 0.5) * step
            index = (centre - reach * width + 0.5).long().clamp(min=0) + _count(2 * math.ceil(reach * width) + 1)
            is_used = index < (centre + reach * width + 0.5).long().clamp(max=size)
            weight = weigh(((index - centre + 0.5) / width).abs()) * is_used
            planned.append(Taps(index.clamp(max=size - 1), weight / weight.sum(1, True), is_used))
        else:
            source = output * step if align_corners else (output + 0.5) * step - 0.5
            source = source.clamp(min=0) if reach == 1 else source
            index = source.floor().long() + _count(2 * reach) + 1 - reach
            planned.append(Taps(index.clamp(0, size - 1), weigh((index - source).abs())))
    return planned


def _antialiased(reach: int, x: Tensor, counts: list[int], *options: Any) -> list[Taps]:
    """The CPU leaves alone an axis whose size stays, whatever its scale. Its backward op does not."""
    planned = zip(_interpolated(reach, True, x, counts, *options), x.shape[2:], counts, strict=True)
    return [Taps(_count(size)[:, None]) if size == count else taps for taps, size, count in planned]


def _upsample_backward(
    plan: Plan, copies: bool, grad: Tensor, counts: list[int], shape: list[int], *options: Any
) -> Tensor:
    """If the CPU `copies`, it does so when no size changes, whatever the scales."""
    if copies and list(grad.shape) == list(shape):
        return grad
    return _resample_backward(plan, grad, torch.empty(shape, dtype=grad.dtype, device="meta"), counts, *options)


def _upsampling(name: str, forward: Plan, backward: Plan, copies: bool = False) -> None:
    _rule_of(name)(partial(_resample, forward))
    _rule_of(f"{name}_backward")(partial(_upsample_backward, backward, copies))


for _name, _reach in ("linear1d", 1), ("bilinear2d", 1), ("trilinear3d", 1), ("bicubic2d", 2):
    _plan = partial(_interpolated, _reach, False)
    _upsampling(f"upsample_{_name}", _plan, _plan, copies=True)
for _name, _reach in ("bilinear2d", 1), ("bicubic2d", 2):
    _upsampling(f"_upsample_{_name}_aa", partial(_antialiased, _reach), partial(_interpolated, _reach, True))
for _rank in 1, 2, 3:
    for _name in f"upsample_nearest{_rank}d", f"_upsample_nearest_exact{_rank}d":
        _upsampling(_name, partial(_nearest, _name), partial(_nearest_backward, f"{_name}_backward"))
