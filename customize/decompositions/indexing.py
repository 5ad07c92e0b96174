"""Reading by index, and masks. Every index is checked here, so that no kernel has to."""

import threading
from typing import Any

import torch
from torch import Tensor

from ...dispatcher.decompose.decomposition import decomposes
from ...dispatcher.decompose.forms import PARTIAL_STORES
from ...dispatcher.decompose.pieces import along, blocks, in_pieces, share_of
from ...dispatcher.errors import ArgumentIndexError
from ...dispatcher.infer.checks import INDICES
from ...dispatcher.tensors import bytes_needed, memory_order
from .operands import (
    as_index,
    as_tensor,
    can_count_to,
    check,
    empty,
    gather_last,
    index_dtype,
    iota,
    last,
    put_back,
    require,
    scatter_last,
    unexpanded,
    where,
)


def in_range(index: Tensor, size: int, first: int = 0) -> Tensor:
    """`index` as rules index with it, checked. An index that fails the check becomes 0, so no kernel goes astray."""
    once, needs = unexpanded(index), f"indices from {first} to {size - 1}"
    once = once if once.dtype == torch.int64 else once.to(index_dtype())
    if index.numel():
        require(size and can_count_to(size), "an element to index, and a dtype that can")
        is_outside = torch.maximum(once < first, once > size - 1)
        check(is_outside, needs, ArgumentIndexError)
        once = once if once.is_cpu else where(is_outside, 0, once)
    return as_index(once).expand(index.shape)


def wrapped(index: Tensor, size: int) -> Tensor:
    """An index that may count from the end, as one that does not."""
    index = in_range(index, size, -size)
    return where(index < 0, index + size, index)


def aligned(x: Tensor, dim: int, index: Tensor) -> tuple[Tensor, Tensor]:
    """The part of `x` that `index` covers, and the checked index, both with `dim` last."""
    x, index = last(x, dim), last(index, dim)
    return x[tuple(map(slice, index.shape[:-1]))], in_range(index, x.shape[-1])


def spanned(x: Tensor) -> Tensor:
    """The memory from the first element of `x` to its last, as a vector."""
    return x.as_strided((bytes_needed(0, x.shape, x.stride(), 1),), (1,))


@decomposes("gather", widens=False)
def gather(x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    if not index.numel():
        return empty(index.shape, x.dtype)
    return put_back(gather_last(*aligned(x, dim, index)), dim, index.dim())


@decomposes("index_select", widens=False)
def index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    rows = last(x, dim)
    return put_back(gather_last(rows, in_range(index, rows.shape[-1]).reshape(-1)), dim, x.dim())


def _true_positions(mask: Tensor, most: int | None = None) -> Tensor:
    """Where a flat mask holds, as far as the first `most` places. The host reads how many there are."""
    found = []
    for part in along(mask):
        found.append(_positions_from(part.start, mask[part]))
        if most is not None and sum(map(len, found)) >= most:
            break
    return (torch.cat(found) if len(found) > 1 else found[0])[:most]


def _positions_from(start: int, mask: Tensor) -> Tensor:
    if not len(mask):
        return iota(0)
    require(can_count_to(start + len(mask)), "int64")
    ranks = mask.cumsum(0)
    # All the other positions go to a slot in front, which is dropped.
    slots = empty((int(ranks[-1]) + 1,), index_dtype())
    found = scatter_last("PrimScatter", slots, where(mask, ranks, 0), iota(len(mask)))[1:]
    return found + start if start else found


def coordinates(mask: Tensor, most: int | None = None) -> list[Tensor]:
    rest, columns = _true_positions(mask.bool().reshape(-1), most), []
    for size in mask.shape[:0:-1]:
        columns.append(rest.fmod(max(size, 1)))
        rest = rest.div(max(size, 1), rounding_mode="trunc")
    return [rest, *columns[::-1]]


@decomposes("nonzero", widens=False, checks=True)
def nonzero(x: Tensor, most: int | None = None) -> Tensor:
    return torch.stack(coordinates(x, most))[: x.dim()].long().t()  # by columns, as on the CPU


@decomposes("nonzero_static", widens=False)
def nonzero_static(x: Tensor, size: int, fill: int) -> Tensor:
    found = nonzero(x, size)
    return torch.cat([found, found.new_full((size - len(found), x.dim()), fill)])


@decomposes("masked_select", widens=False, checks=True)
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    require(mask.dtype == torch.bool, "a bool mask")
    x, mask = torch.broadcast_tensors(as_tensor(x, x.dtype), as_tensor(mask, torch.bool))
    x, mask = x.reshape(-1), mask.reshape(-1)
    found: Tensor = in_pieces({0: len(x)}, 1, share_of(x), lambda at: gather_last(x[at], _positions_from(0, mask[at])))
    return found


@decomposes("masked_scatter", widens=False, checks=True)
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    require(mask.dtype == torch.bool and source.dtype == x.dtype, "a bool mask, and a source of the same dtype")
    x, mask = torch.broadcast_tensors(x, as_tensor(mask, torch.bool))
    out, source = x.clone(memory_format=torch.contiguous_format), source.reshape(-1)
    for at in blocks(x.shape, 1, share_of(x)):
        places = _positions_from(0, mask[at].reshape(-1))
        require(len(places) <= len(source), "a value for each place")
        scatter_last("PrimScatter", out[at].view(-1), places, source[: len(places)])
        source = source[len(places) :]
    return out


@decomposes("repeat_interleave.Tensor", checks=True)
def repeat_interleave(counts: Tensor, output_size: int | None) -> Tensor:
    require(counts.dim() == 1 and counts.dtype in INDICES and not (counts < 0).any(), "a vector of counts")
    ends = counts.cumsum(0)
    size = int(ends[-1]) if len(counts) else 0
    require(output_size in (None, size), "the true output_size")
    steps = scatter_last("PrimScatterAdd", ends.new_zeros(size + 1), ends, torch.ones_like(ends))
    return steps[:size].cumsum(0, dtype=counts.dtype)


def _store_where(result: Tensor, x: Tensor, mask: Tensor, *others: Any) -> Tensor:
    """Copies to `x` the elements of `result` that a mask chooses. Another thread may be writing the rest."""
    if threading.active_count() == 1 or not x.numel():
        return x.copy_(result)
    order = memory_order(x.stride())  # Then each block spans little memory.
    target, result, mask = (each.expand(x.shape).permute(order) for each in (x, result, as_tensor(mask, torch.bool)))
    for at in blocks(target.shape, 1, share_of(x)):
        memory = spanned(part := target[at])
        offsets = masked_select(iota(len(memory)).as_strided(part.shape, part.stride()), mask[at])
        scatter_last("PrimScatter", memory, offsets, as_tensor(masked_select(result[at], mask[at]), x.dtype))
    return x


PARTIAL_STORES.update(dict.fromkeys(["aten::masked_fill_", "aten::masked_scatter_"], _store_where))
