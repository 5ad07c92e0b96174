"""Lists of indices, as in `x[:, i, j]`, and positions in a flattened tensor. Their cost follows what they select."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from ...dispatcher.decompose.decomposition import decomposes
from ...dispatcher.infer.checks import INDICES
from .indexing import coordinates, spanned, wrapped
from .operands import as_tensor, gather_last, inverse, iota, laid_as_by, require
from .scattering import check_target, scatter_rows

_MASKS = (torch.bool, torch.uint8)


class _Selection:
    """The indices, folded into one `index` into the last axis of `rows`, which is a view of `x`."""

    def __init__(self, x: Tensor, indices: Sequence[Tensor | None]) -> None:
        by_axis: list[Tensor | None] = []
        for index in indices:
            if index is not None and index.dtype in _MASKS:
                require(index.dim() and index.shape == x.shape[len(by_axis) :][: index.dim()], "a mask that fits")
                by_axis += coordinates(as_tensor(index, torch.bool))
            else:
                require(index is None or index.dtype in INDICES, "integers or masks")
                by_axis.append(index if index is None else wrapped(index, x.shape[len(by_axis)]))
        chosen = {axis: index for axis, index in enumerate(by_axis) if index is not None}
        require(chosen and len(by_axis) <= x.dim(), "an index, and an axis for each")

        first, *others = chosen
        kept = [axis for axis in range(x.dim()) if axis not in chosen]
        arranged, flat = x.permute([*kept, *chosen]), chosen[first]
        if is_a_view := _can_flatten(arranged, len(kept)):
            for axis in others:
                flat = flat * x.shape[axis] + chosen[axis]
        else:
            flat = sum([chosen[axis] * x.stride(axis) for axis in others], flat * x.stride(first))
        self.shape = [*(x.shape[axis] for axis in kept), *flat.shape]
        if is_a_view:
            self.rows, self.index = arranged.flatten(len(kept)), flat.reshape(-1)
        else:
            for axis in reversed(kept):
                flat = (iota(x.shape[axis]) * x.stride(axis)).view(-1, *[1] * flat.dim()) + flat
            self.rows, self.index = spanned(x), flat.reshape(-1)
        # The index's axes stand where the indexed ones did if those are neighbours, and otherwise first.
        at = first if max(chosen) - first == len(others) else 0
        self.result_order = [*range(at), *range(len(kept), len(self.shape)), *range(at, len(kept))]

    def values(self, given: Tensor) -> Tensor:
        """What is assigned to the selection, as rows."""
        shape = [self.shape[axis] for axis in self.result_order]
        while given.dim() > len(shape) and len(given) == 1:
            given = given[0]
        return given.expand(shape).permute(inverse(self.result_order)).reshape(*self.rows.shape[:-1], len(self.index))


def _can_flatten(x: Tensor, start: int) -> bool:
    """Whether the axes from `start` on become one without a copy."""
    axes = [axis for axis in range(start, x.dim()) if x.shape[axis] > 1]
    return not x.numel() or all(x.stride(a) == x.stride(b) * x.shape[b] for a, b in itertools.pairwise(axes))


@decomposes("index.Tensor", widens=False, checks=True)
def index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    require(not x.is_cpu, "a tensor on the device")
    selection = _Selection(x, indices)
    found = gather_last(selection.rows, selection.index).view(selection.shape).permute(selection.result_order)
    return laid_as_by("aten::index.Tensor", (x, list(indices)), found)


@decomposes("_index_put_impl_", widens=False, checks=True)
def index_put_(x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool, unsafe: bool) -> Tensor:
    check_target(x, values, indices)
    require(values.dtype == x.dtype, "values of the same dtype")
    selection = _Selection(x, indices)
    values = selection.values(as_tensor(values, x.dtype))
    scatter_rows(selection.rows, selection.index.expand(values.shape), values, "sum" if accumulate else "")
    return x


def _positions(x: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
    """A vector that is a view of `x`, and where in it the elements of the flattened `x` at `index` lie."""
    rest = wrapped(index, x.numel()).reshape(-1)
    if _can_flatten(x, 0):
        return x.view(-1), rest
    offsets = torch.zeros_like(rest)
    for size, stride in zip(x.shape[::-1], x.stride()[::-1], strict=True):
        offsets, rest = offsets + rest.fmod(size) * stride, rest.div(size, rounding_mode="trunc")
    return spanned(x), offsets


@decomposes("take", widens=False)
def take(x: Tensor, index: Tensor) -> Tensor:
    return gather_last(*_positions(x, index)).view(index.shape)


@decomposes("put_", widens=False)
def put_(x: Tensor, index: Tensor, source: Tensor, accumulate: bool) -> Tensor:
    check_target(x, index, source)
    scatter_rows(*_positions(x, index), source.reshape(-1), "sum" if accumulate else "")
    return x


decomposes("put", widens=False)(lambda x, *args: put_(x.clone(), *args))
