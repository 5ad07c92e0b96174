"""Pad of large CPU tensors. torch fills the whole output and then copies over most of it; this fills less."""

import functools
import math

import torch

from ...devices.cpu import pages
from ...dispatcher import OpRunner, TensorSpec
from ..strides import dense_strides
from . import bulk, moves
from .moves import Move, Plan, Region

Paddings = tuple[tuple[int, int], ...]

_CHANNELS_LAST = ([0, 2, 3, 1], [0, 2, 3, 4, 1])
_infer = OpRunner("Pad").infer


@functools.lru_cache(bulk.PLANS_KEPT)
def plan(extents: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype, paddings: Paddings) -> Plan | None:
    """How to pad such an input, or None if torch should. Raises if the paddings are wrong."""
    shape = _infer(TensorSpec(extents, dtype), paddings).shape
    order = bulk.memory_order(extents, strides)
    if order is None or 0 in extents or math.prod(shape) * dtype.itemsize > bulk.LARGEST_BYTES:
        return None
    # torch keeps these two layouts, and chooses by subtler rules for the rest.
    channels_last = order in _CHANNELS_LAST and 1 not in (*extents[1:], *shape[1:]) and min(map(min, paddings)) >= 0
    if order != sorted(order) and not channels_last:
        return None

    source = Region(tuple(extents[axis] for axis in order), tuple(strides[axis] for axis in order))
    for position, axis in enumerate(order):
        before, after = paddings[axis]
        source = source.narrow(position, max(-before, 0), extents[axis] + min(before, 0) + min(after, 0))
    in_order = tuple(shape[axis] for axis in order)
    target = Region(in_order, dense_strides(in_order))
    starts = [max(paddings[axis][0], 0) for axis in order]
    steps = [Move(target)] if 0 in source.shape else _write(target, source, starts, dtype.itemsize)
    return Plan(shape, tuple(target.strides[order.index(axis)] for axis in range(len(shape))), tuple(steps))


def _write(target: Region, source: Region, starts: list[int], itemsize: int) -> list[Move]:
    """Works inwards, filling only each axis's borders until filling all that is left is the cheaper way."""
    whole: list[Move] = []
    borders: list[Move] = []
    for axis, (start, kept) in enumerate(zip(starts, source.shape, strict=True)):
        if not whole and kept < target.shape[axis]:
            # Each run of input that is not filled first saves its bytes, and costs a row for each border.
            short_runs = kept * target.strides[axis] * itemsize < moves.LONG_RUN_BYTES
            if short_runs or _mostly_border(target, source, itemsize):
                whole.append(Move(target))
            else:
                sides = ((0, start), (start + kept, target.shape[axis] - start - kept))
                borders += [Move(target.narrow(axis, first, length)) for first, length in sides if length]
        target = target.narrow(axis, start, kept)
    # Borders come last, so that the long moves, which all threads share, take the page faults.
    return [*whole, *moves.copies(target, source, itemsize), *borders]


def _mostly_border(target: Region, source: Region, itemsize: int) -> bool:
    """Whether a small target has so little input that going round it would not pay for the extra calls."""
    elements = math.prod(target.shape)
    return elements * itemsize < pages.HUGE_FROM_BYTES and 4 * math.prod(source.shape) < elements
