"""The kernels of Pad's SIMT and buffered routes. `fill` is always the bytes of one element."""

from collections.abc import Iterator
from itertools import cycle
from math import prod
from typing import NamedTuple

import numpy as np

from ...devices.npusim import BLOCK, Core, View
from .aicore import Index, reserve
from .pad_tiling import BufferedPlan, SimtPlan
from .plan import REGISTER, ceil_div, dense_strides, round_up


def pad_simt(core: Core, x: View, out: View, plan: SimtPlan, fill: bytes) -> None:
    """Each thread finds the input element behind its output element, with no use of the UB."""
    for start in plan.share(core.index):
        stop = min(start + plan.threads, len(out))
        coordinates = np.unravel_index(np.arange(start, stop), plan.output_shape)
        index = coordinates[0] - plan.before[0]
        inside = (index >= 0) & (index < plan.input_shape[0])
        for axis in range(1, len(coordinates)):
            shifted = coordinates[axis] - plan.before[axis]
            index = index * plan.input_shape[axis] + shifted
            inside &= (shifted >= 0) & (shifted < plan.input_shape[axis])
        core.simt_gather(out[start:stop], x, index, inside, fill)


class _Piece(NamedTuple):
    """Along the split axis, a piece has `extent` indices: `lead` of padding, `kept` of input, then padding."""

    output: int  # Where the piece starts in the flat output.
    extent: int
    input: int  # Where its input starts, if it has any.
    lead: int
    kept: int


def _pieces(plan: BufferedPlan, numbers: range) -> Iterator[_Piece]:
    axis, factor = plan.ub_split
    source, target, before = plan.input_shape, plan.output_shape, plan.before
    source_strides, target_step = dense_strides(source), prod(target[axis + 1 :])
    for number in numbers:
        outer, chunk = divmod(number, ceil_div(target[axis], factor))
        start = chunk * factor
        stop = min(start + factor, target[axis])
        output = (outer * target[axis] + start) * target_step
        first = max(start, before[axis])
        kept = max(0, min(stop, before[axis] + source[axis]) - first)
        offset = (first - before[axis]) * source_strides[axis]
        for each in reversed(range(axis)):
            outer, coordinate = divmod(outer, target[each])
            if not 0 <= coordinate - before[each] < source[each]:
                kept = 0
            offset += (coordinate - before[each]) * source_strides[each]
        yield _Piece(output, stop - start, offset, first - start, kept)


def pad_cut_last_axis(core: Core, x: View, out: View, plan: BufferedPlan, fill: bytes) -> None:
    """A piece is part of one row: a run of input between two runs of fill."""
    block, register = BLOCK // plan.itemsize, REGISTER // plan.itemsize
    buffers = reserve(core, plan, x.dtype)
    for piece, buffer in zip(_pieces(plan, plan.share(core.index)), cycle(buffers)):
        row = buffer[: piece.extent]
        if piece.kept < piece.extent:
            core.fill(row, fill)
        # DMA lands only on block boundaries, so the run's head comes in by way of the spare register.
        head, end = min(piece.kept, -piece.lead % block), piece.lead + piece.kept
        if head:
            spare = buffer.strided((head,), (1,), len(buffer) - register)
            core.copy(spare, x[piece.input : piece.input + head])
            core.move(row[piece.lead : piece.lead + head], spare)
        if piece.kept > head:
            core.copy(row[piece.lead + head : end], x[piece.input + head : piece.input + piece.kept])
            if end % block and end < piece.extent:  # The DMA spoiled the rest of its last block.
                core.fill(buffer[end : round_up(end, block)], fill)
        core.copy(out[piece.output : piece.output + piece.extent], row)


def pad_wide_rows(core: Core, x: View, out: View, plan: BufferedPlan, fill: bytes) -> None:
    """Each output row has a block-aligned slot, with its input at the start and all its fill behind.

    Slots go out shifted by the left padding, so the tail of one is the left padding of the next row.
    """
    numbers = plan.share(core.index)
    if not numbers:
        return
    axis, block = plan.ub_split.axis, BLOCK // plan.itemsize
    *planes, width = plan.output_shape[axis + 1 :]
    *source_planes, source_width = plan.input_shape[axis + 1 :]
    shift, pitch, spoiled = plan.before[-1], round_up(width, block), -source_width % block
    strides = dense_strides((1, *planes, pitch))
    corner = sum(before * stride for before, stride in zip(plan.before[axis + 1 : -1], strides[1:], strict=False))
    source_step = prod(source_planes) * source_width

    for number, piece, buffer in zip(numbers, _pieces(plan, numbers), cycle(reserve(core, plan, x.dtype))):
        rows = piece.extent * prod(planes)
        core.fill(buffer[: rows * pitch], fill)
        if piece.kept:
            first = piece.lead * strides[0] + corner
            slots = buffer.strided((piece.kept, *source_planes, source_width), strides, first)
            core.copy(slots, x[piece.input : piece.input + piece.kept * source_step])
            if spoiled:
                core.fill(buffer.strided((piece.kept, *source_planes, spoiled), strides, first + source_width), fill)

        start = piece.output + shift
        if shift and number == numbers[0]:  # No slot of this core comes before its first row.
            left = buffer.strided((shift,), (1,), len(buffer) - pitch)
            core.fill(left, fill)
            core.copy(out[piece.output : start], left)
        if shift and number == numbers[-1]:  # The next row's left padding belongs to the next core.
            rows -= 1
            last = buffer.strided((width - shift,), (1,), rows * pitch)
            core.copy(out[start + rows * width : piece.output + (rows + 1) * width], last)
        core.copy(out[start : start + rows * width], buffer.strided((rows, width), (pitch, 1)))


def gather_index(plan: BufferedPlan) -> Index:
    """For each lane of a full piece's input rows, its place in an input buffer. Padding points at the fill."""
    axis, factor = plan.ub_split
    *planes, source_width = plan.input_shape[axis + 1 :]
    rows = np.arange(factor * prod(planes)).reshape(factor, *planes, 1)
    columns = np.arange(plan.output_shape[-1]) - plan.before[-1]
    inside = (columns >= 0) & (columns < source_width)
    return np.where(inside, REGISTER // plan.itemsize + rows * source_width + columns, 0)


def pad_gather(core: Core, x: View, out: View, plan: BufferedPlan, fill: bytes, index: Index) -> None:
    """Rows that hold input are gathered, their padding too, from input placed behind a register of fill."""
    axis, register = plan.ub_split.axis, REGISTER // plan.itemsize
    strides, source_step = dense_strides(plan.output_shape[axis:]), prod(plan.input_shape[axis + 1 :])
    corner = sum(before * stride for before, stride in zip(plan.before[axis + 1 : -1], strides[1:], strict=False))
    in_a, in_b, out_a, out_b, _index = reserve(core, plan, x.dtype)
    for inbound in in_a, in_b:
        core.fill(inbound[:register], fill)
    pieces = _pieces(plan, plan.share(core.index))
    for piece, (inbound, outbound) in zip(pieces, cycle([(in_a, out_a), (in_b, out_b)])):
        built = outbound[: piece.extent * strides[0]]
        core.fill(built, fill)
        if count := piece.kept * source_step:
            core.copy(inbound[register : register + count], x[piece.input : piece.input + count])
            lanes = index[: piece.kept]
            rows = built.strided(lanes.shape, strides, piece.lead * strides[0] + corner)
            core.gather(rows, inbound[: register + count], lanes)
        core.copy(out[piece.output : piece.output + len(built)], built)


def scatter_index(plan: BufferedPlan) -> Index:
    """For each element of a full piece's input, its place in an output buffer."""
    axis, factor = plan.ub_split
    index = np.arange(factor)
    for each in range(axis + 1, len(plan.input_shape)):
        columns = np.arange(plan.input_shape[each]) + plan.before[each]
        index = (index[:, None] * plan.output_shape[each] + columns).ravel()
    return index


def pad_scatter(core: Core, x: View, out: View, plan: BufferedPlan, fill: bytes, index: Index) -> None:
    """Input is scattered over a buffer of fill."""
    axis = plan.ub_split.axis
    step, source_step = prod(plan.output_shape[axis + 1 :]), prod(plan.input_shape[axis + 1 :])
    in_a, in_b, out_a, out_b, _index = reserve(core, plan, x.dtype)
    pieces = _pieces(plan, plan.share(core.index))
    for piece, (inbound, outbound) in zip(pieces, cycle([(in_a, out_a), (in_b, out_b)])):
        built = outbound[: piece.extent * step]
        core.fill(built, fill)
        if count := piece.kept * source_step:
            loaded = inbound[:count]
            core.copy(loaded, x[piece.input : piece.input + count])
            core.scatter(built[piece.lead * step :], loaded, index[:count])
        core.copy(out[piece.output : piece.output + len(built)], built)
