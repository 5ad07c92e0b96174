"""Sorting, and what follows from it: ranks, searches, runs and histograms."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...dispatcher.decompose.decomposition import decomposes
from ...dispatcher.decompose.pieces import Block, blocks, in_pieces, leading
from ...dispatcher.decompose.primitives import is_used_on
from ...dispatcher.infer.checks import INDICES
from .arithmetic import nearest_quotient
from .indexing import coordinates, in_range
from .operands import (
    BLOCK,
    Operand,
    as_tensor,
    common,
    empty,
    gather_last,
    index_dtype,
    iota,
    last,
    primitive,
    put_back,
    require,
    result_dtype,
    where,
)
from .reductions import largest

Pair = tuple[Tensor, Tensor]


def _order(rows: Tensor) -> Tensor:
    return primitive("PrimArgsort", rows) if is_used_on(rows.device.type, "PrimArgsort") else _order_by_network(rows)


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


def _sorted(rows: Tensor, descending: bool = False) -> Pair:
    if not rows.numel():
        return rows, empty(rows.shape, index_dtype())
    # Reversing twice keeps ties in order, and puts NaN first.
    order = (rows.shape[-1] - 1 - _order(rows.flip(-1))).flip(-1) if descending else _order(rows)
    return gather_last(rows, order), order


@decomposes("sort.stable")
def sort(x: Tensor, stable: bool | None, dim: int, descending: bool) -> list[Tensor]:
    return [put_back(part, dim, x.dim()) for part in _sorted(last(x, dim), descending)]


def _largest_few(rows: Tensor, k: int) -> Pair:
    """They lie in the k runs whose own largest are largest. So only those runs are sorted, with any ragged end."""
    size, run = rows.shape[-1], math.isqrt(rows.shape[-1] // k)
    whole = size // run * run
    best = _sorted(rows[..., :whole].unflatten(-1, (-1, run)).amax(-1), True)[1][..., :k]
    ragged = (iota(size - whole) + whole).expand(*rows.shape[:-1], -1)
    places = torch.cat([(best[..., None] * run + iota(run)).flatten(-2), ragged], -1)
    values, order = _sorted(gather_last(rows, places), True)
    return values, gather_last(places, order[..., :k])


@decomposes("topk")
def topk(x: Tensor, k: int, dim: int, descending: bool, in_order: bool) -> list[Tensor]:
    require(x.dim() or k == 1, "an axis")
    rows = last(x, dim)
    is_few = descending and k and rows.numel() and rows.shape[-1] >= max(64 * k, BLOCK)
    found = _largest_few(rows, k) if is_few else _sorted(rows, descending)
    return [put_back(part[..., :k], dim, x.dim()) for part in found]


def _picked(pair: Pair, at: Tensor, x: Tensor, dim: int, keepdim: bool) -> list[Tensor]:
    """The value and the position at one rank of each sorted row."""
    parts = [put_back(gather_last(part, at), dim, x.dim()) for part in pair]
    return parts if keepdim else [part.squeeze(dim) for part in parts]


@decomposes("kthvalue")
def kthvalue(x: Tensor, k: int, dim: int, keepdim: bool) -> list[Tensor]:
    return _picked(_sorted(last(x, dim)), as_tensor(k - 1, index_dtype()).view(1), x, dim, keepdim)


def _median(skips_nan: bool, x: Tensor, dim: int, keepdim: bool) -> list[Tensor]:
    rows = last(x, dim)
    require(rows.shape[-1] and x.dtype != torch.bool, "some numbers")
    count = (rows == rows).sum(-1, keepdim=True)
    middle = (count - 1).relu() // 2
    return _picked(
        _sorted(rows), middle if skips_nan else where(count < rows.shape[-1], count, middle), x, dim, keepdim
    )


for _name, _skips_nan in ("median", False), ("nanmedian", True):
    decomposes(f"{_name}.dim")(partial(_median, _skips_nan))
    decomposes(_name)(lambda x, skips_nan=_skips_nan: _median(skips_nan, x.reshape(-1), 0, False)[0])


@decomposes("mode")
def mode(x: Tensor, dim: int, keepdim: bool) -> list[Tensor]:
    require(not x.isnan().any(), "values that have an order")
    pair = _sorted(last(x, dim))
    earlier_equals = iota(pair[0].shape[-1]) - _search(pair[0], pair[0], right=False)
    return _picked(pair, largest(earlier_equals, -1, True)[1], x, dim, keepdim)


def _search(edges: Tensor, values: Tensor, right: bool) -> Tensor:
    """A binary search in each row. It probes where the CPU does, so the two agree even on NaN."""
    size = edges.shape[-1]
    low = torch.zeros_like(values, dtype=index_dtype())
    high = low + size
    for _ in range(size.bit_length()):
        middle = torch.div(low + high, 2, rounding_mode="trunc")
        edge = gather_last(edges, middle.clamp(max=size - 1))
        is_beyond = (edge > values if right else edge >= values) | (low == high)
        low, high = where(is_beyond, low, middle + 1), where(is_beyond, middle, high)
    return low


@decomposes("searchsorted.Tensor", "searchsorted.Scalar", widens=False)
def searchsorted(
    edges: Tensor, values: Operand, int32: bool, right: bool, side: str | None = None, sorter: Tensor | None = None
) -> Tensor:
    def piece(at: Block) -> Tensor:
        first, second = common(edges[at[:-1]], rows[at])
        return _search(first, second, right or side == "right").to(torch.int32 if int32 else index_dtype())

    edges, given = (as_tensor(each, result_dtype(edges, values)) for each in (edges, values))
    if sorter is not None:
        edges = gather_last(edges, in_range(sorter, edges.shape[-1]))
    rows = given if edges.dim() > 1 else given.reshape(-1)
    found: Tensor = in_pieces(leading(rows.shape), 2, rows.numel() // 4, piece)
    return found.reshape(given.shape)


@decomposes("bucketize.Tensor", "bucketize.Scalar", widens=False)
def bucketize(values: Operand, edges: Tensor, int32: bool, right: bool) -> Tensor:
    return searchsorted(edges, values, int32, right)


def _runs(rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For the runs of equal rows of a matrix: where each starts, each row's run, and their lengths."""
    is_first = torch.cat([rows.new_ones(1, dtype=torch.bool), (rows[1:] != rows[:-1]).any(1)])
    starts = coordinates(is_first)[0]
    return starts, is_first.cumsum(0) - 1, torch.cat([starts[1:], starts.new_full((1,), len(rows))]) - starts


def _unique(x: Tensor, dim: int | None, sorts: bool, wants_inverse: bool, wants_counts: bool) -> list[Tensor]:
    require(x.numel() and (dim is None or x.dim()), "some elements")
    slices = x.reshape(-1) if dim is None else x.movedim(dim, 0)
    rows = common(slices.reshape(len(slices), -1))[0]
    order = iota(len(rows))
    if sorts:
        require(not rows.isnan().any(), "values that have an order")
        for column in rows.unbind(1)[::-1]:
            order = gather_last(order, _sorted(gather_last(column, order))[1])
    starts, run, counts = _runs(rows[order])
    values, inverse, counts = slices[order[starts]], torch.empty_like(run).scatter(0, order, run).long(), counts.long()
    if dim is not None:
        return [values.contiguous().movedim(0, dim), inverse, counts]
    return [values, inverse.view(x.shape) if wants_inverse else inverse[:0], counts if wants_counts else counts[:0]]


@decomposes("_unique2", widens=False, checks=True)
def unique(x: Tensor, in_order: bool, wants_inverse: bool, wants_counts: bool) -> list[Tensor]:
    return _unique(x, None, True, wants_inverse, wants_counts)


@decomposes("_unique", widens=False, checks=True)
def unique_without_counts(x: Tensor, in_order: bool, wants_inverse: bool) -> list[Tensor]:
    return _unique(x, None, True, wants_inverse, False)[:2]


@decomposes("unique_dim", widens=False, checks=True)
def unique_slices(x: Tensor, dim: int, in_order: bool, wants_inverse: bool, wants_counts: bool) -> list[Tensor]:
    return _unique(x, dim, True, wants_inverse, wants_counts)


@decomposes("unique_consecutive", widens=False, checks=True)
def unique_consecutive(x: Tensor, wants_inverse: bool, wants_counts: bool, dim: int | None) -> list[Tensor]:
    return _unique(x, None if x.dim() == 1 and dim == 0 else dim, False, wants_inverse, wants_counts)


@decomposes("bincount", widens=False, checks=True)
def bincount(x: Tensor, weights: Tensor | None, least: int) -> Tensor:
    require(x.dim() == 1 and len(x) and least >= 0, "a vector")
    require(not x.is_floating_point() and x.dtype != torch.bool, "integers")
    require(weights is None or weights.shape == x.shape, "one weight for each element")
    if weights is None:
        weights = torch.ones_like(x, dtype=torch.int64)
    elif weights.dtype != torch.float32:
        weights = weights.double()
    return weights.new_zeros(max(int(x.max()) + 1, least)).scatter_add(0, x.long(), weights)


@decomposes("histc", widens=False, checks=True)
def histc(x: Tensor, bins: int, low: Any, high: Any) -> Tensor:
    """Unlike the CPU's, it counts integers too. Models ask that of every other device, to route tokens to experts."""
    require(x.dtype in (torch.float32, torch.float64, *INDICES) and bins > 0, "floats or indices, and a bin")
    if low == high and x.numel():
        low, high = (bound.item() for bound in x.aminmax())
    low, high = (low - 1, high + 1) if low == high else (low, high)
    most = torch.finfo(x.dtype).max if x.is_floating_point() else 2**63
    require(low < high and (high - low) * bins < most, "a finite range")
    require(x.is_floating_point() or (low % 1, high % 1) == (0, 0), "whole bounds for integers")
    flat, counts = x.reshape(-1), x.new_zeros(bins, dtype=index_dtype())
    low, high = (as_tensor(bound, x.dtype if x.is_floating_point() else torch.int64) for bound in (low, high))
    for at in blocks(flat.shape, 1, len(flat) // 4):
        values = flat[at].to(low.dtype)
        is_inside = (values >= low) & (values <= high)
        slots = where(is_inside, nearest_quotient((values - low) * bins, high - low), 0).to(counts.dtype)
        counts = counts.scatter_add(0, slots.clamp(max=bins - 1), is_inside.to(counts.dtype))
    return counts.to(x.dtype)
