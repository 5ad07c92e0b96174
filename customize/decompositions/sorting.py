"""Sorting, and what follows from it: ranks, searches, runs and histograms."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...dispatcher.decompose.decomposition import decomposes
from ...dispatcher.infer.checks import INDICES
from .arithmetic import nearest_quotient
from .indexing import in_range
from .operands import (
    Operand,
    as_tensor,
    common,
    empty,
    gather_last,
    iota,
    last,
    primitive,
    put_back,
    require,
    where,
)
from .reductions import largest

Pair = tuple[Tensor, Tensor]


def _sorted(rows: Tensor, descending: bool = False) -> Pair:
    if not rows.numel():
        return rows, empty(rows.shape, torch.int64)
    if descending:  # Reversing twice keeps ties in order, and puts NaN first.
        order = (rows.shape[-1] - 1 - primitive("PrimArgsort", rows.flip(-1))).flip(-1)
    else:
        order = primitive("PrimArgsort", rows)
    return gather_last(rows, order), order


@decomposes("sort.stable")
def sort(x: Tensor, stable: bool | None, dim: int, descending: bool) -> list[Tensor]:
    return [put_back(part, dim, x.dim()) for part in _sorted(last(x, dim), descending)]


@decomposes("topk")
def topk(x: Tensor, k: int, dim: int, descending: bool, in_order: bool) -> list[Tensor]:
    require(x.dim() or k == 1, "an axis")
    return [put_back(part[..., :k], dim, x.dim()) for part in _sorted(last(x, dim), descending)]


def _picked(pair: Pair, at: Tensor, x: Tensor, dim: int, keepdim: bool) -> list[Tensor]:
    """The value and the position at one rank of each sorted row."""
    parts = [put_back(gather_last(part, at), dim, x.dim()) for part in pair]
    return parts if keepdim else [part.squeeze(dim) for part in parts]


@decomposes("kthvalue")
def kthvalue(x: Tensor, k: int, dim: int, keepdim: bool) -> list[Tensor]:
    return _picked(_sorted(last(x, dim)), as_tensor(k - 1, torch.int64).view(1), x, dim, keepdim)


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
    low = torch.zeros_like(values, dtype=torch.int64)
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
    edges, values = common(edges, values)
    if sorter is not None:
        edges = gather_last(edges, in_range(sorter, edges.shape[-1]))
    found = _search(edges, values if edges.dim() > 1 else values.reshape(-1), right or side == "right")
    return found.reshape(values.shape).to(torch.int32 if int32 else torch.int64)


@decomposes("bucketize.Tensor", "bucketize.Scalar", widens=False)
def bucketize(values: Operand, edges: Tensor, int32: bool, right: bool) -> Tensor:
    return searchsorted(edges, values, int32, right)


def _runs(rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For the runs of equal rows of a matrix: where each starts, each row's run, and their lengths."""
    is_first = torch.cat([rows.new_ones(1, dtype=torch.bool), (rows[1:] != rows[:-1]).any(1)])
    starts = is_first.nonzero().view(-1)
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
    values, inverse = slices[order[starts]], torch.empty_like(run).scatter(0, order, run)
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
    values = x.reshape(-1) if x.is_floating_point() else x.reshape(-1).long()
    low, high = (as_tensor(bound, values.dtype) for bound in (low, high))
    is_inside = (values >= low) & (values <= high)
    slots = where(is_inside, nearest_quotient((values - low) * bins, high - low), 0).long().clamp(max=bins - 1)
    return slots.new_zeros(bins).scatter_add(0, slots, is_inside.long()).to(x.dtype)
