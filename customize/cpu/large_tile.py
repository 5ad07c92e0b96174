"""Tile of large CPU tensors.

torch broadcasts the input into the output, so a short last axis makes every inner loop short. Here the input is
written once, and the output then copies itself from the innermost axis outwards, in ever longer runs.
"""

import math

from torch import Tensor

from ...devices.cpu import pages
from ...dispatcher.infer.shapes import left_pad
from . import bulk


def tile_large(input: Tensor, dims: tuple[int, ...]) -> Tensor:
    """The arguments have been checked, and the output is not empty."""
    rank = max(input.dim(), len(dims))
    extents, copies = left_pad(input.shape, rank), left_pad(dims, rank)
    shape = [extent * count for extent, count in zip(extents, copies, strict=True)]
    out = pages.empty(shape, bulk.row_major_strides(shape), input.dtype)

    # Each axis of the output is two: which copy, and where in it. Axes of extent 1 are left out.
    source_strides = (0,) * (rank - input.dim()) + input.stride()
    sizes: list[int] = []
    steps: list[int] = []  # through the input; 0 on the axes that count copies
    for count, extent, stride in zip(copies, extents, source_strides, strict=True):
        for size, step in ((count, 0), (extent, stride)):
            if size > 1 and sizes and steps[-1] == size * step:
                sizes[-1], steps[-1] = sizes[-1] * size, step
            elif size > 1:
                sizes.append(size)
                steps.append(step)
    _write(out.view(sizes), input.as_strided(sizes, steps))
    return out


def _write(target: Tensor, source: Tensor) -> None:
    """`source` repeats itself along its axes of stride 0. From the first of these on, `target` is dense."""
    repeating = [axis for axis, step in enumerate(source.stride()) if step == 0]
    if not repeating or target.shape[-1] * target.element_size() >= bulk.LONG_RUN_BYTES:
        bulk.copy(target, source)
        return

    axis = repeating[0]
    _write(target.select(axis, 0), source.select(axis, 0))
    count, done = target.shape[axis], 1
    run = math.prod(target.shape[axis + 1 :])
    rows = target.flatten(axis)
    while done < count:
        # Short runs are doubled until they are long; one broadcast copy then makes the rest.
        width = min(done, count - done)
        times = (count - done) // width if width * run * target.element_size() >= bulk.LONG_RUN_BYTES else 1
        rest = rows.narrow(-1, done * run, times * width * run)
        seed = rows.narrow(-1, 0, width * run)
        if times > 1:
            rest = rest.unflatten(-1, (times, -1))
            seed = seed.unsqueeze(-2).expand_as(rest)
        bulk.copy(rest, seed)
        done += times * width
