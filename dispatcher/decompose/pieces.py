"""Cuts work into pieces, so that an op's temporaries follow the size of its data and not that of its arithmetic."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

ROOM = 1 << 20
"""The elements of a piece's largest temporary, or a quarter of the data's if that is more. A rule holds a few."""

Block = tuple[slice, ...]


def fits(nbytes: int, data: int) -> bool:
    """Whether a rule may allocate so much for inputs and results of `data` bytes. ROOM * 64 of them are 64 MiB."""
    return nbytes <= max(3 * data, 64 * ROOM)


def cuts(shape: Sequence[int], cost: int, data: int) -> list[list[slice]]:
    """How each axis of an index space is cut, if one index needs `cost` elements. The last axes are cut last."""
    count, found = max(max(ROOM, data // 4) // max(cost, 1), 1), []
    for size in reversed(shape):
        step = max(min(size, count), 1)
        found.append([slice(start, min(start + step, size)) for start in range(0, size or 1, step)])
        count //= step
    return found[::-1]


def blocks(shape: Sequence[int], cost: int, data: int) -> Iterator[Block]:
    return itertools.product(*cuts(shape, cost, data))


def share_of(*tensors: Tensor) -> int:
    """The `data` for work that holds several int64s for each element, however narrow the tensors' own dtypes."""
    return sum([tensor.numel() * min(tensor.itemsize, 4) for tensor in tensors]) // 16


def along(rows: Tensor) -> list[slice]:
    """How such work cuts a long last axis."""
    return cuts(rows.shape[-1:], 1, share_of(rows) // max(math.prod(rows.shape[:-1]), 1))[0]


def part_of(x: Tensor, block: Block) -> Tensor:
    """The block of a tensor that broadcasts over the index space."""
    ours = zip(block[len(block) - x.dim() :], x.shape, strict=True)
    return x[tuple([part if size > 1 else slice(None) for part, size in ours])]


def assembled(shape: Sequence[int], cost: int, data: int, compute: Callable[[Block], Tensor]) -> Tensor:
    """`in_pieces` for one result whose first axes are `shape`. Each part is freed as soon as it is in its place."""
    first, *others = blocks(shape, cost, data)
    out = compute(first)
    if others:
        part, out = out, out.new_empty(*shape, *out.shape[len(shape) :])
        out[first] = part
        for block in others:
            out[block] = compute(block)
    return out


def in_pieces(sizes: Mapping[int, int], cost: int, data: int, compute: Callable[[Block], Any]) -> Any:
    """Joins what `compute` gives for each block: a tensor or a tuple of them, whose axes are the keys of `sizes`."""
    return _joined(list(zip(sizes, cuts(list(sizes.values()), cost, data), strict=True)), compute, ())


def _joined(slices: list[tuple[int, list[slice]]], compute: Callable[[Block], Any], block: Block) -> Any:
    """As a closure that called itself, it would keep the tensors of `compute` until the next garbage collection."""
    if len(block) == len(slices):
        return compute(block)
    axis, along_it = slices[len(block)]
    parts = [_joined(slices, compute, (*block, part)) for part in along_it]
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], Tensor):
        return torch.cat(parts, axis)
    return tuple([torch.cat(each, axis) for each in zip(*parts, strict=True)])


def leading(shape: Sequence[int]) -> dict[int, int]:
    """The `sizes` for a result that begins with these axes."""
    return dict(enumerate(shape))
