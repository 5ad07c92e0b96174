"""Pad of large CPU tensors. torch fills the whole output and then copies over most of it; this fills less."""

import functools
import math
from collections.abc import Iterator

import torch

from ...dispatcher import OpRunner, TensorSpec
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
    if order is None or 0 in extents or math.prod(shape) * dtype.itemsize > moves.LARGEST_BYTES:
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
    target = Region(in_order, bulk.row_major_strides(in_order))
    starts = [max(paddings[axis][0], 0) for axis in order]
    steps = [Move(target)] if 0 in source.shape else _write(target, source, starts, dtype.itemsize, 0)
    return Plan(shape, tuple(target.strides[order.index(axis)] for axis in range(len(shape))), tuple(steps))


def _write(target: Region, source: Region, starts: list[int], itemsize: int, axis: int) -> Iterator[Move]:
    """Works inwards from `axis`, filling only borders until filling all that is left is the cheaper way."""
    if target.shape == source.shape:
        yield from moves.copies(target, source, itemsize)
        return
    start, kept = starts[axis], source.shape[axis]
    run_bytes = kept * target.strides[axis] * itemsize
    # Each run of input that is not filled first saves its bytes, and costs a row for each border.
    if run_bytes < moves.LONG_RUN_BYTES or _mostly_border(target, source, itemsize):
        yield Move(target)
        for inner in range(axis, len(starts)):
            target = target.narrow(inner, starts[inner], source.shape[inner])
        yield from moves.copies(target, source, itemsize)
        return

    inside = target.narrow(axis, start, kept)
    per_block = kept
    if inside.shape != source.shape and math.prod(target.shape[:axis]) == 1:
        per_block = max(1, bulk.BLOCK_BYTES // (target.strides[axis] * itemsize))
    for first in range(0, kept, per_block):
        length = min(per_block, kept - first)
        block, values = inside.narrow(axis, first, length), source.narrow(axis, first, length)
        yield from _write(block, values, starts, itemsize, axis + 1)
    for first, length in ((0, start), (start + kept, target.shape[axis] - start - kept)):
        if length:
            yield Move(target.narrow(axis, first, length))


def _mostly_border(target: Region, source: Region, itemsize: int) -> bool:
    """Whether a block has so little input that going round it would not pay for the extra calls."""
    fits_a_block = math.prod(target.shape) * itemsize <= 4 * bulk.BLOCK_BYTES
    return fits_a_block and 4 * math.prod(source.shape) < math.prod(target.shape)
