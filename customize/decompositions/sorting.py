"""Sorting, and the values at some ranks."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from ...dispatcher.decompose.decomposition import decomposes
from ...dispatcher.decompose.pieces import Block, along, assembled, share_of
from ...dispatcher.decompose.primitives import is_used_on, takes
from ...dispatcher.tensors import widened
from .operands import (
    BLOCK,
    Operand,
    as_tensor,
    empty,
    gather_last,
    index_dtype,
    iota,
    last,
    positions,
    primitive,
    put_back,
    require,
    scatter_last,
    where,
)
from .reductions import largest_of_parts

Pair = tuple[Tensor, Tensor]

_BITS = {1: torch.uint8, 2: torch.int16}  # For each size of a narrow dtype, integers to view it as.


def _order(rows: Tensor) -> Tensor:
    keys = widened(rows)
    return primitive("PrimArgsort", keys) if is_used_on(rows.device.type, "PrimArgsort") else _order_by_network(keys)


def _order_by_network(rows: Tensor) -> Tensor:
    """A bitonic sort, for a device that could not hold PrimArgsort's result.

    Every exchange puts the smaller value first, so one whose partner lies past the end can be left out. Ties go by
    position, and NaN is an infinity whose position is past them all.
    """
    at, size = iota(rows.shape[-1]), rows.shape[-1]
    order = at.expand(rows.shape)
    if rows.is_floating_point():
        order, rows = where(rows.isnan(), at + size, at), where(rows.isnan(), math.inf, rows)
    for bits in range((size - 1).bit_length()):
        for mask in (2 << bits) - 1, *[1 << bit for bit in reversed(range(bits))]:
            partner = where((at ^ mask) < size, at ^ mask, at)
            other, place = gather_last(rows, partner), gather_last(order, partner)
            swaps = where(other == rows, place < order, other < rows) == (at < partner)
            rows, order = where(swaps, other, rows), where(swaps, place, order)
    return order.fmod(size)


def sorted_rows(rows: Tensor, descending: bool = False) -> Pair:
    if not rows.numel():
        return rows, empty(rows.shape, index_dtype())
    # Reversing twice keeps ties in order, and puts NaN first.
    order = (rows.shape[-1] - 1 - _order(rows.flip(-1))).flip(-1) if descending else _order(rows)
    return gather_last(rows, order), order


def sorted_values(rows: Tensor) -> Tensor:
    """Without their order, which would dwarf a long row of a narrow dtype. That is sorted by counting instead."""
    bits = _BITS.get(rows.itemsize)
    if len(along(rows)) == 1 or bits is None or not takes(rows.device.type, "PrimCopy", bits):
        return sorted_rows(rows)[0]
    table, ends = _tally(rows, bits)

    def piece(at: Block) -> Tensor:
        """The values that have ended before each place say which one it has."""
        *lead, size = rows[at].shape
        ended = ends.new_zeros(*lead, size + 1)
        for some in along(ends):
            _count(ended, (ends[(*at[:-1], some)] - at[-1].start).clamp(0, size))
        return gather_last(table.expand(*lead, -1), ended[..., :size].cumsum(-1, dtype=index_dtype()))

    return assembled(rows.shape, 1, share_of(rows), piece)


def _tally(rows: Tensor, bits: torch.dtype) -> Pair:
    """Every value of the dtype in order, and where its run would end in each sorted row."""
    least, most = (0, 1) if rows.dtype == torch.bool else (torch.iinfo(bits).min, torch.iinfo(bits).max)
    counts = rows.new_zeros(*rows.shape[:-1], most - least + 1, dtype=index_dtype())
    for at in along(rows):
        _count(counts, rows[..., at].view(bits).to(index_dtype()) - least)
    values, order = torch.arange(least, most + 1, dtype=bits, device="cpu").view(rows.dtype).sort()
    return as_tensor(values, rows.dtype), gather_last(counts, order).cumsum(-1, dtype=index_dtype())


def _count(counts: Tensor, slots: Tensor) -> Tensor:
    return scatter_last("PrimScatterAdd", counts, slots, as_tensor(1, counts.dtype).expand(slots.shape))


def search(edges: Tensor, values: Tensor, is_beyond: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """In each row, the first edge that is beyond each value. It probes where the CPU does, so they agree on NaN."""
    size = edges.shape[-1]

    def piece(at: Block) -> Tensor:
        low = torch.zeros_like(values[at], dtype=index_dtype())
        high, wanted = low + size, widened(values[at])
        for _ in range(size.bit_length()):
            middle = torch.div(low + high, 2, rounding_mode="trunc")
            edge = gather_last(edges[at[:-1]], middle.clamp(max=size - 1))
            goes_left = is_beyond(widened(edge), wanted) | (low == high)
            low, high = where(goes_left, low, middle + 1), where(goes_left, middle, high)
        return low

    return assembled(values.shape, 2, share_of(values), piece)


@decomposes("sort.stable", widens=False)
def sort(x: Tensor, stable: bool | None, dim: int, descending: bool) -> list[Tensor]:
    return [put_back(part, dim, x.dim()) for part in sorted_rows(last(x, dim), descending)]


def _largest_few(rows: Tensor, k: int) -> Pair:
    """They lie in the k runs whose own largest are largest. So only those runs are sorted, with any ragged end."""
    size, run = rows.shape[-1], math.isqrt(rows.shape[-1] // k)
    whole = size // run * run
    best = sorted_rows(rows[..., :whole].unflatten(-1, (-1, run)).amax(-1), True)[1][..., :k]
    ragged = positions(slice(whole, size)).expand(*rows.shape[:-1], -1)
    places = torch.cat([(best[..., None] * run + iota(run)).flatten(-2), ragged], -1)
    values, order = sorted_rows(gather_last(rows, places), True)
    return values, gather_last(places, order[..., :k])


def _top(rows: Tensor, k: int, descending: bool) -> Pair:
    is_few = descending and k and rows.numel() and rows.shape[-1] >= max(64 * k, BLOCK)
    values, places = _largest_few(rows, k) if is_few else sorted_rows(rows, descending)
    return values[..., :k], places[..., :k]


@decomposes("topk", widens=False)
def topk(x: Tensor, k: int, dim: int, descending: bool, in_order: bool) -> list[Tensor]:
    """Unless very few are wanted, each further part of a long row competes with the best so far."""
    require(x.dim() or k == 1, "an axis")
    rows = last(x, dim)
    first, *others = [slice(None)] if descending and 0 < BLOCK * k <= rows.shape[-1] else along(rows)
    values, places = _top(rows[..., first], k, descending)
    for at in others:
        rivals, found = _top(rows[..., at], k, descending)
        values, winners = _top(torch.cat([values, rivals], -1), k, descending)
        places = gather_last(torch.cat([places, found + at.start], -1), winners)
    return [put_back(part, dim, x.dim()) for part in (values, places)]


def _occurrence(rows: Tensor, value: Tensor, skipped: Operand) -> Tensor:
    """Where each row has its value, after so many times that it had it before."""
    seen = place = as_tensor(0, index_dtype())
    for at in along(rows):
        part = rows[..., at]
        running = ((part == value) | (part.isnan() & value.isnan())).cumsum(-1, dtype=index_dtype()) + seen
        seen, place = running[..., -1:], place + (running <= skipped).sum(-1, True, dtype=index_dtype())
    return place


def _picked(rank_of: Callable[[Tensor], Tensor], x: Tensor, dim: int, keepdim: bool) -> list[Tensor]:
    """The value at one rank of each sorted row, and the position that a stable sort takes it from."""
    if len(along(rows := last(x, dim))) == 1:
        ordered, order = sorted_rows(rows)
        place = gather_last(order, rank_of(ordered))
    else:  # A long row's order is not kept.
        ordered = sorted_values(rows)
        value = gather_last(ordered, rank := rank_of(ordered))
        place = _occurrence(rows, value, rank - _occurrence(ordered, value, 0))
    parts = [put_back(part, dim, x.dim()) for part in (gather_last(rows, place), place)]
    return parts if keepdim else [part.squeeze(dim) for part in parts]


@decomposes("kthvalue", widens=False)
def kthvalue(x: Tensor, k: int, dim: int, keepdim: bool) -> list[Tensor]:
    return _picked(lambda _: as_tensor(k - 1, index_dtype()).view(1), x, dim, keepdim)


def _median(skips_nan: bool, x: Tensor, dim: int, keepdim: bool) -> list[Tensor]:
    def rank_of(rows: Tensor) -> Tensor:
        count = (rows == rows).sum(-1, keepdim=True)
        middle = (count - 1).relu() // 2
        return middle if skips_nan else where(count < rows.shape[-1], count, middle)

    require(last(x, dim).shape[-1] and x.dtype != torch.bool, "some numbers")
    return _picked(rank_of, x, dim, keepdim)


for _name, _skips_nan in ("median", False), ("nanmedian", True):
    decomposes(f"{_name}.dim", widens=False)(partial(_median, _skips_nan))
    decomposes(_name, widens=False)(lambda x, skips_nan=_skips_nan: _median(skips_nan, x.reshape(-1), 0, False)[0])


@decomposes("mode", widens=False)
def mode(x: Tensor, dim: int, keepdim: bool) -> list[Tensor]:
    def end_of_longest_run(rows: Tensor) -> Tensor:
        return largest_of_parts(rows, lambda at: positions(at) - search(rows, rows[..., at], torch.ge))[1]

    require(not x.isnan().any(), "values that have an order")
    return _picked(end_of_longest_run, x, dim, keepdim)
