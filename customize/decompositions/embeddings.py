"""Embedding tables, and bags of their rows."""

import math

import torch
from torch import Tensor

from ...dispatcher.decompose.decomposition import decomposes
from ...dispatcher.decompose.pieces import cuts, share_of
from ...dispatcher.infer.checks import INDICES
from ...dispatcher.tensors import wide_dtype, widened
from .indexing import in_range
from .operands import common, index_dtype, positions, require, scatter_last, where

_SUM, _MEAN, _MAX = range(3)


@decomposes("embedding_dense_backward")
def embedding_backward(grad: Tensor, indices: Tensor, count: int, padding: int, by_frequency: bool) -> Tensor:
    indices, width = in_range(indices, count).reshape(-1), grad.shape[-1]
    out = grad.new_zeros(count, width)
    scatter_last("PrimScatterAdd", out.t(), indices, grad.reshape(len(indices), width).t())
    if padding >= 0:
        out[padding].zero_()
    if not by_frequency:
        return out
    counts = scatter_last("PrimScatterAdd", indices.new_zeros(count), indices, torch.ones_like(indices))
    return out / counts.clamp(min=1).unsqueeze(1)


@decomposes("embedding_renorm_")
def embedding_renorm_(table: Tensor, indices: Tensor, most: float, p: float) -> Tensor:
    indices = indices.unique() if indices.numel() > len(table) else indices
    rows = table[indices]
    lengths = torch.linalg.vector_norm(rows, p, -1, True)
    return table.index_put_((indices,), where(lengths > most, rows * (most / (lengths + 1e-7)), rows))


def _bag_of_each(indices: Tensor, offsets: Tensor) -> Tensor:
    starts = torch.zeros(len(indices) + 1, dtype=index_dtype(), device=indices.device)
    return starts.scatter_add(0, offsets, starts.new_ones(len(offsets)))[:-1].cumsum(0) - 1


def _first_largest(table: Tensor, indices: Tensor, bags: Tensor, parts: list[slice], best: Tensor) -> Tensor:
    """Raises `best` to the largest in each bag, and returns which of the indices first had that."""
    firsts = best.new_full(best.shape, len(indices) - 1, dtype=index_dtype())
    for at in parts:
        rows = widened(table.index_select(0, indices[at]))
        require(not rows.isnan().any(), "values that have an order")
        best.scatter_reduce_(0, bags[at, None].expand(rows.shape), rows, "amax")
    for at in parts:
        is_best = table.index_select(0, indices[at]) == best.index_select(0, bags[at])
        order = where(is_best, positions(at)[:, None], len(indices))
        firsts.scatter_reduce_(0, bags[at, None].expand(order.shape), order, "amin")
    return firsts


@decomposes("_embedding_bag", "_embedding_bag_forward_only", widens=False, checks=True)
def embedding_bag(
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    weights: Tensor | None,
    has_end: bool,
    padding: int,
) -> tuple[Tensor, ...]:
    """Also gives what the backward needs: each index's bag, each bag's size, and the rows that held the largest."""
    require(table.dim() == 2 and table.is_floating_point() and mode in (_SUM, _MEAN, _MAX), "a table, and a mode")
    require(all(x.dim() == 1 and x.dtype in INDICES for x in (indices, offsets)), "vectors of indices")
    require(
        weights is None or (mode, weights.shape, weights.dtype) == (_SUM, indices.shape, table.dtype), "fit weights"
    )
    count = len(offsets) - has_end
    require(count > 0 and int(offsets[0]) == 0 and (offsets[1:] >= offsets[:-1]).all(), "offsets that rise from 0")
    require(not has_end or int(offsets[-1]) == len(indices), "a last offset at the end")

    bags = _bag_of_each(indices, offsets)
    kept = where(indices == padding, count, bags)  # Padding goes to a bag of its own, which is dropped.
    sizes = kept.new_zeros(count + 1).scatter_add(0, kept, kept.new_ones(1).expand(kept.shape))[:-1]
    out, winners = table.new_zeros(count + 1, table.shape[1], dtype=wide_dtype(table.dtype)), sizes
    parts = cuts(indices.shape, table.shape[1], share_of(table, indices, out))[0]
    if mode == _MAX:
        require(len(indices), "some indices")
        winners = indices[_first_largest(table, indices, kept, parts, out.fill_(-math.inf))[:-1]]
        out[:-1].masked_fill_(sizes[:, None] == 0, 0)
    else:
        for at in parts:
            rows = widened(table.index_select(0, indices[at]))
            out.index_add_(0, kept[at], rows if weights is None else rows * weights[at, None])
    out = out[:-1] / sizes.clamp(min=1)[:, None] if mode == _MEAN else out[:-1]
    dtype = torch.promote_types(indices.dtype, offsets.dtype)
    return out.to(table.dtype), bags.to(dtype), sizes.to(dtype), winners.to(dtype)


@decomposes("_embedding_bag_backward", widens=False, checks=True)
def embedding_bag_backward(
    grad: Tensor,
    indices: Tensor,
    offsets: Tensor,
    bags: Tensor,
    sizes: Tensor,
    winners: Tensor,
    count: int,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    weights: Tensor | None,
    padding: int,
) -> Tensor:
    require(not (sparse or by_frequency), "a dense gradient that is not scaled")
    shares = common(grad)[0]
    if mode == _MAX:
        is_filled = sizes[: len(grad), None] > 0
        slots = where(is_filled, winners[: len(grad)], 0)
        return shares.new_zeros(count, grad.shape[1]).scatter_add(0, slots, where(is_filled, shares, 0)).to(grad.dtype)
    shares = shares / sizes[: len(grad), None].clamp(min=1) if mode == _MEAN else shares
    out, bags = shares.new_zeros(count, grad.shape[1]), _bag_of_each(indices, offsets)
    for at in cuts(indices.shape, grad.shape[1], share_of(grad, indices, out))[0]:
        rows = shares.index_select(0, bags[at])
        out.index_add_(0, indices[at], rows if weights is None else rows * weights[at, None])
    if padding >= 0:
        out[padding].zero_()
    return out.to(grad.dtype)
