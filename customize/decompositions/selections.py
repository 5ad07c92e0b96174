"""Lists of indices, as in `x[:, i, j]`, and positions in a flattened tensor. Their cost follows what they select."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ...dispatcher.decompose.decomposition import decomposes
from ...dispatcher.decompose.pieces import Block, blocks, part_of, share_of
from ...dispatcher.infer.checks import HALVES, INDICES
from ...dispatcher.tensors import tensors_in
from .indexing import coordinates, spanned, wrapped
from .operands import as_tensor, empty, gather_last, inverse, laid_as_by, positions, require
from .scattering import check_target, scatter_rows

Indices = Sequence[Tensor | None]

_MASKS = (torch.bool, torch.uint8)


class _Selection:
    """What the indices select from `x`. Its axes are those that no index takes, and then the indices' own."""

    def __init__(self, x: Tensor, indices: Indices) -> None:
        by_axis: list[Tensor | None] = []
        for index in indices:
            if index is not None and index.dtype in _MASKS:
                _check_mask(x, index, len(by_axis))
                by_axis += coordinates(as_tensor(index, torch.bool))
            else:
                require(index is None or index.dtype in INDICES, "integers or masks")
                by_axis.append(index if index is None else wrapped(index, x.shape[len(by_axis)]))
        chosen = {axis: index for axis, index in enumerate(by_axis) if index is not None}
        require(chosen and len(by_axis) <= x.dim(), "an index, and an axis for each")

        kept = [axis for axis in range(x.dim()) if axis not in chosen]
        self._arranged, self._indices = x.permute([*kept, *chosen]), list(chosen.values())
        self._kept, self._is_a_view = len(kept), _can_flatten(self._arranged, len(kept))
        spread = torch.broadcast_shapes(*[index.shape for index in self._indices])
        self.shape = [*self._arranged.shape[: len(kept)], *spread]
        # The index's axes stand where the indexed ones did if those are neighbours, and otherwise first.
        at = min(chosen) if max(chosen) - min(chosen) < len(chosen) else 0
        self.result_order = [*range(at), *range(len(kept), len(self.shape)), *range(at, len(kept))]

    def _blocks(self, nbytes: int) -> list[Block]:
        """One offset is held for each place of the indices, or if the axes do not flatten, for each element."""
        whole = self._kept if self._is_a_view else 0
        data = (nbytes + sum([index.nbytes for index in self._indices])) // 8
        return [(slice(None),) * whole + block for block in blocks(self.shape[whole:], 1, data)]

    def _folded(self, x: Tensor, block: Block) -> tuple[Tensor, Tensor]:
        """A view of the arranged `x`, and one index into its last axis that selects the block."""
        kept, (flat, *others) = self._kept, [part_of(index, block) for index in self._indices]
        if self._is_a_view:
            for size, index in zip(x.shape[kept + 1 :], others, strict=True):
                flat = flat * size + index
            return x.flatten(kept), flat.reshape(-1)
        steps = zip(others, x.stride()[kept + 1 :], strict=True)
        flat = sum([index * stride for index, stride in steps], flat * x.stride(kept))
        for axis in reversed(range(kept)):
            flat = (positions(block[axis]) * x.stride(axis)).view(-1, *[1] * flat.dim()) + flat
        return spanned(x), flat.reshape(-1)

    def _store(self, x: Tensor, block: Block, values: Tensor, how: str) -> None:
        rows, index = self._folded(x, block)
        values = values.reshape(*rows.shape[:-1], len(index))
        scatter_rows(rows, index.expand(values.shape), values, how)

    def read(self) -> Tensor:
        x = self._arranged
        if len(parts := self._blocks(math.prod(self.shape) * x.itemsize)) == 1:
            return gather_last(*self._folded(x, parts[0])).view(self.shape).permute(self.result_order)
        out = empty(self.shape, x.dtype)
        for block in parts:
            out[block] = gather_last(*self._folded(x, block)).view(out[block].shape)
        return out.permute(self.result_order)

    def write(self, given: Tensor, how: str) -> None:
        x, parts = self._arranged, self._blocks(given.nbytes)
        given = _expanded(given, [self.shape[axis] for axis in self.result_order]).permute(inverse(self.result_order))
        if len(parts) == 1 or not how or x.dtype not in HALVES:
            for block in parts:
                self._store(x, block, given[block], how)
        elif 4 * given.numel() < len(spanned(x)):  # A sum of 16-bit floats must be rounded once, and so stored once.
            self._store(x, tuple([slice(0, size) for size in self.shape]), given, how)
        else:
            sums = spanned(x).float().as_strided(x.shape, x.stride())
            for block in parts:
                self._store(sums, block, given[block], how)
            for block in parts:
                self._store(x, block, gather_last(*self._folded(sums, block)), "")


def _check_mask(x: Tensor, mask: Tensor, first_axis: int) -> None:
    require(mask.dim() and mask.shape == x.shape[first_axis:][: mask.dim()], "a mask that fits")


def _by_parts_of_a_mask(x: Tensor, indices: Indices) -> list[tuple[Tensor, Indices]]:
    """If the only index is a large mask, a call for each block of it. All its coordinates would dwarf the data."""
    *skipped, mask = indices or [None]
    if mask is None or mask.dtype not in _MASKS or any(index is not None for index in skipped):
        return [(x, indices)]
    _check_mask(x, mask, len(skipped))
    before = (slice(None),) * len(skipped)
    return [(x[before + at], [*skipped, mask[at]]) for at in blocks(mask.shape, 1, share_of(x))]


def _can_flatten(x: Tensor, start: int) -> bool:
    """Whether the axes from `start` on become one without a copy."""
    axes = [axis for axis in range(start, x.dim()) if x.shape[axis] > 1]
    return not x.numel() or all(x.stride(a) == x.stride(b) * x.shape[b] for a, b in itertools.pairwise(axes))


@decomposes("index.Tensor", widens=False, checks=True)
def index(x: Tensor, indices: Indices) -> Tensor:
    require(not x.is_cpu, "a tensor on the device")
    parts = [_Selection(*call).read() for call in _by_parts_of_a_mask(x, indices)]
    found = torch.cat(parts, len(indices) - 1) if len(parts) > 1 else parts[0]
    return laid_as_by("aten::index.Tensor", (x, list(indices)), found)


@decomposes("_index_put_impl_", widens=False, checks=True)
def index_put_(x: Tensor, indices: Indices, values: Tensor, accumulate: bool, unsafe: bool) -> Tensor:
    check_target(x, values, indices)
    require(values.dtype == x.dtype, "values of the same dtype")
    calls, given = _by_parts_of_a_mask(x, indices), as_tensor(values, x.dtype)
    shares = _shared_out(given, calls) if len(calls) > 1 else [given]
    for call, share in zip(calls, shares, strict=True):
        _Selection(*call).write(share, "sum" if accumulate else "")
    return x


def _shared_out(values: Tensor, calls: list[tuple[Tensor, Indices]]) -> Sequence[Tensor]:
    """The values for each block of a mask."""
    counts = [int(mask.count_nonzero()) for _, indices in calls for mask in tensors_in(indices)]
    x, indices = calls[0]
    axis, (mask,) = len(indices) - 1, tensors_in(indices)
    shape = [*x.shape[:axis], sum(counts), *x.shape[axis + mask.dim() :]]
    return _expanded(values, shape).split_with_sizes(counts, axis)


def _expanded(values: Tensor, shape: Sequence[int]) -> Tensor:
    while values.dim() > len(shape) and len(values) == 1:
        values = values[0]
    return values.expand(shape)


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
