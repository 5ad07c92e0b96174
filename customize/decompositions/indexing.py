"""Reading and writing by index. Every index is checked here, so that no kernel has to."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...dispatcher.decompose.decomposition import decomposes
from ...dispatcher.decompose.forms import PARTIAL_STORES
from ...dispatcher.errors import ArgumentIndexError
from ...dispatcher.infer.checks import HALVES, INDICES
from ...dispatcher.tensors import bytes_needed
from ...dispatcher.writes import check_writable, overlap
from .operands import (
    Operand,
    as_tensor,
    check,
    empty,
    gather_last,
    inverse,
    iota,
    laid_as_by,
    last,
    primitive,
    put_back,
    require,
    reversed_order,
    scatter_last,
    unexpanded,
    where,
)

_MASKS = (torch.bool, torch.uint8)


def in_range(index: Tensor, size: int, first: int = 0) -> Tensor:
    """`index` as int64 on the device, checked. An index that fails the check becomes 0, so no kernel goes astray."""
    once, needs = unexpanded(index).long(), f"indices from {first} to {size - 1}"
    if index.numel():
        require(size, "an element to index")
        is_outside = torch.maximum(once < first, once > size - 1)
        check(is_outside, needs, ArgumentIndexError)
        once = once if once.is_cpu else where(is_outside, 0, once)
    return as_tensor(once, torch.int64).expand(index.shape)


def _wrapped(index: Tensor, size: int) -> Tensor:
    """An index that may count from the end, as one that does not."""
    index = in_range(index, size, -size)
    return where(index < 0, index + size, index)


def _aligned(x: Tensor, dim: int, index: Tensor) -> tuple[Tensor, Tensor]:
    """The part of `x` that `index` covers, and the checked index, both with `dim` last."""
    x, index = last(x, dim), last(index, dim)
    return x[tuple(map(slice, index.shape[:-1]))], in_range(index, x.shape[-1])


def _along(index: Tensor, dim: int, shape: Sequence[int]) -> Tensor:
    """A vector of indices, repeated over the other axes of `shape`."""
    if not shape:
        return index.reshape(())
    return (
        index.reshape(-1)
        .expand(*[size for axis, size in enumerate(shape) if axis != dim % len(shape)], -1)
        .movedim(-1, dim)
    )


@decomposes("gather", widens=False)
def gather(x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    if not index.numel():
        return empty(index.shape, x.dtype)
    return put_back(gather_last(*_aligned(x, dim, index)), dim, index.dim())


@decomposes("index_select", widens=False)
def index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    rows = last(x, dim)
    return put_back(gather_last(rows, in_range(index, rows.shape[-1]).reshape(-1)), dim, x.dim())


def _scatter_product(out: Tensor, index: Tensor, x: Tensor) -> None:
    """Sorts the factors by index, and multiplies up each run."""
    order = primitive("PrimArgsort", index)
    index, x = gather_last(index, order), gather_last(x, order)
    for step in (2**k for k in range((x.shape[-1] - 1).bit_length())):
        factors = where(index[..., :-step] == index[..., step:], x[..., :-step], 1)
        x = torch.cat([x[..., :step], x[..., step:] * factors], -1)
    ends = scatter_last(
        "PrimScatterMax", torch.zeros_like(out, dtype=torch.int64), index, (iota(x.shape[-1]) + 1).expand(x.shape)
    )
    out.mul_(gather_last(torch.cat([torch.ones_like(x[..., :1]), x], -1), ends))


@decomposes("scatter.src", "scatter.value", widens=False)
@decomposes("scatter.reduce", "scatter.value_reduce", "scatter_reduce.two")
def scatter(x: Tensor, dim: int, index: Tensor, source: Operand, how: str = "", include_self: bool = True) -> Tensor:
    if how and x.dtype == torch.bool:
        require(how != "mean", "numbers")
        return scatter(x.long(), dim, index, as_tensor(source, torch.bool).long(), how, include_self).bool()
    out = x.clone()
    if not index.numel():
        return out
    part, at = _aligned(out, dim, index)
    source = as_tensor(source, x.dtype)
    values = last(source, dim)[tuple(map(slice, at.shape))] if source.dim() else source.expand(at.shape)
    if not include_self:  # Any one of the values is neutral for the largest and the smallest.
        neutral = values if how in ("amax", "amin") else as_tensor(int(how == "prod"), x.dtype).expand(at.shape)
        scatter_last("PrimScatter", part, at, neutral)
    if how in ("prod", "multiply"):
        _scatter_product(part, at, values)
    elif how == "amin":
        part.copy_(reversed_order(scatter_last("PrimScatterMax", reversed_order(part), at, reversed_order(values))))
    else:
        scatter_last({"": "PrimScatter", "amax": "PrimScatterMax"}.get(how, "PrimScatterAdd"), part, at, values)
    if how == "mean":
        counts = scatter_last("PrimScatterAdd", torch.full_like(part, include_self), at, torch.ones_like(values))
        part.div_(counts.clamp(min=1), rounding_mode=None if x.is_floating_point() else "floor")
    return out


@decomposes("scatter_add")
def scatter_add(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return scatter(x, dim, index, source, "sum")


@decomposes("index_copy", widens=False)
@decomposes("index_reduce")
def index_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, how: str = "", include_self: bool = True
) -> Tensor:
    source = source if x.dim() == source.dim() else source.reshape([1] * x.dim())
    return scatter(x, dim, _along(index, dim, source.shape), source, how, include_self)


@decomposes("index_add")
def index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any) -> Tensor:
    return index_reduce(x, dim, index, source if alpha == 1 else source * as_tensor(alpha, x.dtype), "sum")


@decomposes("index_fill.int_Scalar", "index_fill.int_Tensor", widens=False)
def index_fill(x: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    return scatter(x, dim, _along(_wrapped(index, last(x, dim).shape[-1]), dim, x.shape), as_tensor(value, x.dtype))


@decomposes("put", widens=False)
def put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool) -> Tensor:
    flat = x.reshape(-1).index_put([index.reshape(-1)], source.reshape(-1), accumulate)
    return flat.view(x.shape)


def _true_positions(mask: Tensor) -> Tensor:
    """Where a flat mask holds. The host reads how many there are."""
    if not len(mask):
        return iota(0)
    ranks = mask.cumsum(0)
    # All the other positions go to a slot in front, which is dropped.
    slots = empty((int(ranks[-1]) + 1,), torch.int64)
    return scatter_last("PrimScatter", slots, where(mask, ranks, 0), iota(len(mask)))[1:]


def _coordinates(mask: Tensor) -> list[Tensor]:
    rest, columns = _true_positions(mask.bool().reshape(-1)), []
    for size in mask.shape[:0:-1]:
        columns.append(rest.fmod(max(size, 1)))
        rest = rest.div(max(size, 1), rounding_mode="trunc")
    return [rest, *columns[::-1]]


@decomposes("nonzero", widens=False, checks=True)
def nonzero(x: Tensor) -> Tensor:
    return torch.stack(_coordinates(x))[: x.dim()].t()  # by columns, as on the CPU


@decomposes("nonzero_static", widens=False)
def nonzero_static(x: Tensor, size: int, fill: int) -> Tensor:
    found = nonzero(x)[:size]
    return torch.cat([found, found.new_full((size - len(found), x.dim()), fill)])


@decomposes("masked_select", widens=False, checks=True)
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    require(mask.dtype == torch.bool, "a bool mask")
    x, mask = torch.broadcast_tensors(as_tensor(x, x.dtype), as_tensor(mask, torch.bool))
    return gather_last(x.reshape(-1), _true_positions(mask.reshape(-1)))


@decomposes("masked_scatter", widens=False, checks=True)
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    require(mask.dtype == torch.bool and source.dtype == x.dtype, "a bool mask, and a source of the same dtype")
    x, mask = torch.broadcast_tensors(x, as_tensor(mask, torch.bool))
    positions = _true_positions(mask.reshape(-1))
    require(len(positions) <= source.numel(), "a value for each place")
    out = x.clone(memory_format=torch.contiguous_format)
    scatter_last("PrimScatter", out.view(-1), positions, source.reshape(-1)[: len(positions)])
    return out


@decomposes("repeat_interleave.Tensor", checks=True)
def repeat_interleave(counts: Tensor, output_size: int | None) -> Tensor:
    require(counts.dim() == 1 and counts.dtype in INDICES and not (counts < 0).any(), "a vector of counts")
    ends = counts.cumsum(0)
    size = int(ends[-1]) if len(counts) else 0
    require(output_size in (None, size), "the true output_size")
    steps = scatter_last("PrimScatterAdd", ends.new_zeros(size + 1), ends, torch.ones_like(ends))
    return steps[:size].cumsum(0, dtype=counts.dtype)


class _Selection:
    """A list of indices, as in `x[:, i, j]`, folded into one index into the last axis of a rearranged `x`."""

    def __init__(self, x: Tensor, indices: Sequence[Tensor | None]) -> None:
        by_axis: list[Tensor | None] = []
        for index in indices:
            if index is not None and index.dtype in _MASKS:
                require(index.dim() and index.shape == x.shape[len(by_axis) :][: index.dim()], "a mask that fits")
                by_axis += _coordinates(as_tensor(index, torch.bool))
            else:
                require(index is None or index.dtype in INDICES, "integers or masks")
                by_axis.append(index if index is None else _wrapped(index, x.shape[len(by_axis)]))
        chosen = {axis: index for axis, index in enumerate(by_axis) if index is not None}
        require(chosen and len(by_axis) <= x.dim(), "an index, and an axis for each")

        first, *others = chosen
        flat = chosen[first]
        for axis in others:
            flat = flat * x.shape[axis] + chosen[axis]
        kept = [axis for axis in range(x.dim()) if axis not in chosen]
        self.order, self.kept, self.index = [*kept, *chosen], len(kept), flat.reshape(-1)
        self.shape = [*(x.shape[axis] for axis in kept), *flat.shape]
        # The index's axes stand where the indexed ones did if those are neighbours, and otherwise first.
        at = first if max(chosen) - first == len(others) else 0
        self.result_order = [*range(at), *range(self.kept, len(self.shape)), *range(at, self.kept)]

    def rows(self, x: Tensor) -> Tensor:
        return x.permute(self.order).flatten(self.kept)

    def values(self, given: Tensor) -> Tensor:
        """What is assigned to the selection, as rows."""
        shape = [self.shape[axis] for axis in self.result_order]
        while given.dim() > len(shape) and len(given) == 1:
            given = given[0]
        return (
            given.expand(shape).permute(inverse(self.result_order)).reshape(*self.shape[: self.kept], len(self.index))
        )


@decomposes("index.Tensor", widens=False, checks=True)
def index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    require(not x.is_cpu, "a tensor on the device")
    selection = _Selection(x, indices)
    found = gather_last(selection.rows(x), selection.index).view(selection.shape).permute(selection.result_order)
    return laid_as_by("aten::index.Tensor", (x, list(indices)), found)


@decomposes("_index_put_impl_", widens=False, checks=True)
def index_put_(x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool, unsafe: bool) -> Tensor:
    check_writable(x, "self")
    require(not x.is_cpu and (values.dtype == x.dtype), "values of the same dtype")
    require(all(overlap(x, other) == "none" for other in (values, *indices) if other is not None), "separate memory")
    selection = _Selection(x, indices)
    dtype = x.dtype
    if accumulate:
        dtype = torch.float32 if dtype in HALVES else torch.int64 if dtype == torch.bool else dtype
    rows = selection.rows(x).to(dtype)
    scatter_last(
        "PrimScatterAdd" if accumulate else "PrimScatter",
        rows,
        selection.index,
        selection.values(as_tensor(values, dtype)),
    )
    if rows.data_ptr() != x.data_ptr():
        arranged = x.permute(selection.order)
        _store(lambda t: gather_last(t.flatten(selection.kept), selection.index), rows.view(arranged.shape), arranged)
    return x


def _store(select: Callable[[Tensor], Tensor], result: Tensor, x: Tensor) -> Tensor:
    """Copies to `x` the elements of `result` that `select` reads. Another thread may be writing the rest."""
    if threading.active_count() == 1 or not x.numel():
        return x.copy_(result)
    size = bytes_needed(0, x.shape, x.stride(), 1)
    offsets = select(iota(size).as_strided(x.shape, x.stride())).reshape(-1)
    scatter_last("PrimScatter", x.as_strided((size,), (1,)), offsets, as_tensor(select(result), x.dtype).reshape(-1))
    return x


def _storing(select: Callable[..., Tensor], count: int, result: Tensor, x: Tensor, *args: Any) -> Tensor:
    return _store(lambda tensor: select(tensor, *args[:count]), result, x)


def _slices(x: Tensor, dim: int, index: Tensor) -> Tensor:
    return index_select(x, dim, _wrapped(index, last(x, dim).shape[-1]))


for _select, _count, _names in (
    (gather, 2, ("scatter_", "scatter_add_", "scatter_reduce_")),
    (_slices, 2, ("index_add_", "index_copy_", "index_fill_", "index_reduce_")),
    (masked_select, 1, ("masked_fill_", "masked_scatter_")),
    (torch.take, 1, ("put_",)),
):
    PARTIAL_STORES.update({f"aten::{name}": partial(_storing, _select, _count) for name in _names})
