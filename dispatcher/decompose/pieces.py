"""Cuts work into pieces, so that an op's temporaries follow the size of its data and not that of its arithmetic."""

import itertools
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


def in_pieces(sizes: Mapping[int, int], cost: int, data: int, compute: Callable[[Block], Any]) -> Any:
    """Joins what `compute` gives for each block: a tensor or a tuple of them, whose axes are the keys of `sizes`."""
    axes, slices = list(sizes), cuts(list(sizes.values()), cost, data)

    def joined(block: Block) -> Any:
        if (depth := len(block)) == len(axes):
            return compute(block)
        parts = [joined((*block, part)) for part in slices[depth]]
        if len(parts) == 1:
            return parts[0]
        if isinstance(parts[0], Tensor):
            return torch.cat(parts, axes[depth])
        return tuple([torch.cat(each, axes[depth]) for each in zip(*parts, strict=True)])

    return joined(())


def leading(shape: Sequence[int]) -> dict[int, int]:
    """The `sizes` for a result that begins with these axes."""
    return dict(enumerate(shape))
