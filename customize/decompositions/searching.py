"""Looking values up among sorted ones, and counting them."""

from typing import Any

import torch
from torch import Tensor

from ...dispatcher.decompose import pieces
from ...dispatcher.decompose.decomposition import decomposes
from ...dispatcher.decompose.pieces import Block, along, assembled, share_of
from ...dispatcher.infer.checks import INDICES
from .arithmetic import nearest_quotient
from .indexing import coordinates, in_range
from .operands import Operand, as_tensor, gather_last, index_dtype, iota, require, result_dtype, where
from .sorting import search, sorted_rows, sorted_values


@decomposes("searchsorted.Tensor", "searchsorted.Scalar", widens=False)
def searchsorted(
    edges: Tensor, values: Operand, int32: bool, right: bool, side: str | None = None, sorter: Tensor | None = None
) -> Tensor:
    def piece(at: Block) -> Tensor:
        places = search(edges[at[:-1]], as_tensor(rows[at], dtype), torch.gt if right or side == "right" else torch.ge)
        return places.to(torch.int32 if int32 else index_dtype())

    dtype = result_dtype(edges, values)
    edges = as_tensor(edges, dtype)
    given = values if isinstance(values, Tensor) else as_tensor(values, dtype)
    if sorter is not None:
        edges = gather_last(edges, in_range(sorter, edges.shape[-1]))
    rows = given if edges.dim() > 1 else given.reshape(-1)
    return assembled(rows.shape, 2, share_of(rows), piece).reshape(given.shape)


@decomposes("bucketize.Tensor", "bucketize.Scalar", widens=False)
def bucketize(values: Operand, edges: Tensor, int32: bool, right: bool) -> Tensor:
    return searchsorted(edges, values, int32, right)


@decomposes("isin.Tensor_Tensor", widens=False)
def isin(x: Tensor, members: Tensor, is_unique: bool, inverts: bool) -> Tensor:
    def piece(at: Block) -> Tensor:
        values = as_tensor(flat[at], dtype)
        places = search(members, values, lambda edge, value: ~(edge < value))
        return gather_last(members, places.clamp(max=len(members) - 1)) == values

    dtype = result_dtype(x, members)
    flat, members = x.reshape(-1), as_tensor(members, dtype).reshape(-1)
    if len(flat) * len(members) <= pieces.ROOM:
        found = (as_tensor(flat, dtype)[:, None] == members).any(1)
    else:
        members = sorted_values(members)
        found = assembled(flat.shape, 1, share_of(flat), piece)
    return (~found if inverts else found).view(x.shape)


def _starts_a_run(slices: Tensor) -> Tensor:
    """Which slices differ from the one before."""
    rows = slices.reshape(len(slices), -1)
    return torch.cat([rows.new_ones(1, dtype=torch.bool), (rows[1:] != rows[:-1]).any(1)])


def _lengths(is_first: Tensor) -> Tensor:
    (starts,) = coordinates(is_first)
    return (torch.cat([starts[1:], starts.new_full((1,), len(is_first))]) - starts).long()


def _unique(x: Tensor, sorts: bool, wants_inverse: bool, wants_counts: bool) -> list[Tensor]:
    require(x.numel() and not (sorts and x.isnan().any()), "some values that have an order")
    ordered = sorted_values(x.reshape(-1)) if sorts else x.reshape(-1)
    is_first = _starts_a_run(ordered)
    values, inverse = ordered[is_first], x.new_empty(0, dtype=torch.int64)
    counts = _lengths(is_first) if wants_counts else inverse
    if wants_inverse:
        inverse = (search(values, x.reshape(-1), torch.ge) if sorts else is_first.cumsum(0) - 1).long().view(x.shape)
    return [values, inverse, counts]


def _unique_slices(x: Tensor, dim: int, sorts: bool) -> list[Tensor]:
    require(x.numel() and x.dim() and not (sorts and x.isnan().any()), "some slices that have an order")
    slices = x.movedim(dim, 0)
    order = iota(len(slices))
    if sorts:
        for column in slices.reshape(len(slices), -1).unbind(1)[::-1]:
            order = gather_last(order, sorted_rows(gather_last(column, order))[1])
        slices = slices[order]
    is_first = _starts_a_run(slices)
    inverse = torch.empty_like(order).scatter_(0, order, is_first.cumsum(0, dtype=order.dtype) - 1).long()
    return [slices[is_first].contiguous().movedim(0, dim), inverse, _lengths(is_first)]


@decomposes("_unique2", widens=False, checks=True)
def unique(x: Tensor, in_order: bool, wants_inverse: bool, wants_counts: bool) -> list[Tensor]:
    return _unique(x, True, wants_inverse, wants_counts)


@decomposes("_unique", widens=False, checks=True)
def unique_without_counts(x: Tensor, in_order: bool, wants_inverse: bool) -> list[Tensor]:
    return _unique(x, True, wants_inverse, False)[:2]


@decomposes("unique_dim", widens=False, checks=True)
def unique_slices(x: Tensor, dim: int, in_order: bool, wants_inverse: bool, wants_counts: bool) -> list[Tensor]:
    return _unique_slices(x, dim, True)


@decomposes("unique_consecutive", widens=False, checks=True)
def unique_consecutive(x: Tensor, wants_inverse: bool, wants_counts: bool, dim: int | None) -> list[Tensor]:
    if dim is None or (x.dim(), dim) == (1, 0):
        return _unique(x, False, wants_inverse, wants_counts)
    return _unique_slices(x, dim, False)


@decomposes("bincount", widens=False, checks=True)
def bincount(x: Tensor, weights: Tensor | None, least: int) -> Tensor:
    require(x.dim() == 1 and len(x) and least >= 0, "a vector")
    require(not x.is_floating_point() and x.dtype != torch.bool, "integers")
    require(weights is None or weights.shape == x.shape, "one weight for each element")
    dtype = torch.int64 if weights is None else torch.float32 if weights.dtype == torch.float32 else torch.float64
    counts = x.new_zeros(max(int(x.max()) + 1, least), dtype=dtype)
    for at in along(x):
        added = as_tensor(1 if weights is None else weights[at], dtype)
        counts.scatter_add_(0, x[at].long(), added.expand(x[at].shape))
    return counts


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
    for at in along(flat):
        values = flat[at].to(low.dtype)
        is_inside = (values >= low) & (values <= high)
        slots = where(is_inside, nearest_quotient((values - low) * bins, high - low), 0).to(counts.dtype)
        counts = counts.scatter_add(0, slots.clamp(max=bins - 1), is_inside.to(counts.dtype))
    return counts.to(x.dtype)
