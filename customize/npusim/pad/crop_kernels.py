"""The kernels of Pad's crop routes."""

from collections.abc import Iterator
from math import prod

import numpy as np

from ....devices.npusim import BLOCK, Core, View
from ..aicore import MTE2, MTE3, copy_queue, pass_on, reserve, sync, vector_queues
from ..plan import Shape, TilingKey, family_of, offset_of, round_up, strides_of
from .plan import CropPlan


def _pieces(core: Core, x: View, out: View, plan: CropPlan, uncropped: bool) -> Iterator[tuple[View, View]]:
    """The input and the output of each of the core's pieces. The input has whole rows if `uncropped`."""
    axis, factor = plan.ub_split
    target, strides = plan.output_shape, plan.input_strides
    corner = -sum(before * stride for before, stride in zip(plan.before, strides, strict=True))
    inner, step = target[axis + 1 :], prod(target[axis + 1 :])
    if uncropped:
        corner, inner = corner + plan.before[-1], (*inner[:-1], plan.input_shape[-1])
    share = plan.shares[core.index]
    start = share.start
    while start < share.stop:
        count = min(factor, target[axis] - start // step % target[axis], (share.stop - start) // step)
        source = x.strided((count, *inner), strides[axis:], corner + offset_of(start, target, strides))
        yield source, out[start : start + count * step]
        start += count * step


def _in_planes(buffer: View, shape: Shape, row: int | None = None, offset: int = 0) -> View:
    """A piece in the UB: rows, of `row` elements if given, are packed into planes that start on blocks."""
    if len(shape) == 1:
        return buffer[: shape[0]]
    row = row or shape[-1]
    plane = round_up(shape[-2] * row, BLOCK // buffer.dtype.itemsize)
    return buffer.strided(shape, (*strides_of((*shape[:-2], plane))[:-1], row, 1), offset)


def crop_direct(core: Core, x: View, out: View, plan: CropPlan) -> None:
    """One DMA reads the kept part of each row, in bursts or element by element, and one writes the piece."""
    has_no_planes = family_of(plan.tiling_key) == "CROP_STRIDED"
    queue = copy_queue(core, plan, x.dtype)
    for source, target in _pieces(core, x, out, plan, False):
        buffer = queue.alloc()
        piece = buffer[: len(target)] if has_no_planes else _in_planes(buffer, source.shape)
        core.copy(piece, source)
        pass_on(queue, piece)
        core.copy(target, piece)
        queue.free(piece)


def crop_packed(core: Core, x: View, out: View, plan: CropPlan) -> None:
    """Rows are read whole, and the vector unit picks the kept columns."""
    loads, stores = vector_queues(core, plan, x.dtype)
    width, skipped = plan.output_shape[-1], -plan.before[-1]
    index = None
    for source, target in _pieces(core, x, out, plan, True):
        *rows, source_width = source.shape
        inbound = loads.alloc()
        core.copy(_in_planes(inbound, source.shape), source)
        pass_on(loads, inbound)

        piece = _in_planes(stores.alloc(), (*rows, width))
        if plan.tiling_key is TilingKey.CROP_PACKED_UNALIGNED:
            core.move(piece, _in_planes(inbound, piece.shape, source_width, skipped))
        else:
            if index is None:  # A core's first piece is its largest.
                plane = round_up(rows[-1] * source_width, BLOCK // plan.itemsize)
                planes = np.arange(prod(rows[:-1])).reshape(*rows[:-1], 1, 1) * plane
                index = planes + np.arange(rows[-1])[:, None] * source_width + np.arange(width) + skipped
            core.gather(piece, inbound, index[: rows[0]])
        loads.free(inbound)
        pass_on(stores, piece)
        core.copy(target, piece)
        stores.free(piece)


def crop_rows(core: Core, x: View, out: View, plan: CropPlan) -> None:
    """One round trip: the core's rows come in at a block-aligned pitch, and their kept parts go out."""
    share, width, source_width = plan.shares[core.index], plan.output_shape[1], plan.input_shape[1]
    rows = range(share.start // width, share.stop // width)
    (buffer,) = reserve(core, plan, x.dtype)
    shape, strides = (len(rows), plan.row_read), (round_up(plan.row_read, BLOCK // plan.itemsize), 1)
    source = x.strided(shape, (source_width, 1), rows.start * source_width - plan.before[1])
    core.copy(buffer.strided(shape, strides), source)
    sync(core, MTE2, MTE3)
    core.copy(out[share.start : share.stop], buffer.strided((len(rows), width), strides))
