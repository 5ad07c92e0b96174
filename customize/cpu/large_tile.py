"""Tile of large CPU tensors.

torch broadcasts the input into the output, so a short last axis makes every inner loop short. Here the input is
written once, and the output then copies itself from the innermost axis outwards, in ever longer runs.
"""

import functools
import math
from collections.abc import Iterator

from ...dispatcher.infer.shapes import left_pad
from ..strides import dense_strides
from . import bulk, moves
from .moves import Move, Plan, Region


@functools.lru_cache(bulk.PLANS_KEPT)
def plan(extents: tuple[int, ...], strides: tuple[int, ...], itemsize: int, dims: tuple[int, ...]) -> Plan:
    """How to tile such an input. The output is not empty."""
    rank = max(len(extents), len(dims))
    axes = list(zip(left_pad(dims, rank), left_pad(extents, rank), left_pad(strides, rank), strict=True))
    shape = tuple(count * extent for count, extent, _ in axes)

    # Each axis of the output is two: which copy, with a stride of 0 through the input, and where in that copy.
    sizes = tuple(size for count, extent, _ in axes for size in (count, extent))
    steps = tuple(step for _, _, stride in axes for step in (0, stride))
    target, source = moves.merged(Region(sizes, dense_strides(sizes)), Region(sizes, steps))
    return Plan(shape, dense_strides(shape), tuple(_write(target, source, itemsize)))


def _write(target: Region, source: Region, itemsize: int) -> Iterator[Move]:
    repeating = [axis for axis, step in enumerate(source.strides) if step == 0 and source.shape[axis] > 1]
    if not repeating or target.shape[-1] * itemsize >= moves.LONG_RUN_BYTES:
        yield from moves.copies(target, source, itemsize)
        return

    axis = repeating[0]
    yield from _write(target.narrow(axis, 0, 1), source.narrow(axis, 0, 1), itemsize)
    count, run, done = target.shape[axis], math.prod(target.shape[axis + 1 :]), 1
    while done < count:
        # Short runs are doubled until they are long; one broadcast copy then makes the rest.
        width = min(done, count - done)
        times = (count - done) // width if width * run * itemsize >= moves.LONG_RUN_BYTES else 1
        shape, outer = (*target.shape[:axis], times, width * run), target.strides[:axis]
        rest = Region(shape, (*outer, width * run, 1), done * run)
        yield from moves.copies(rest, Region(shape, (*outer, 0, 1)), itemsize, from_output=True)
        done += times * width
