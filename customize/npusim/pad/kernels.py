"""The kernels of Pad's SIMT and buffered routes. `fill` is always the bytes of one element."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from operator import mul

import numpy as np

from ....devices.npusim import BLOCK, Core, Pipe, View
from ..aicore import MTE2, MTE3, Index, V, pass_on, reserve, sync, vector_queues
from ..plan import REGISTER, Shape, ceil_div, round_up, strides_of
from .plan import BufferedPlan, SimtPlan


def pad_simt(core: Core, x: View, out: View, plan: SimtPlan, fill: bytes) -> None:
    """Each thread finds the input element behind its output element, with no use of the UB."""
    for start in plan.shares[core.index]:
        stop = min(start + plan.threads, len(out))
        coordinates = np.unravel_index(np.arange(start, stop), plan.output_shape)
        index = coordinates[0] - plan.before[0]
        inside = (index >= 0) & (index < plan.input_shape[0])
        for axis in range(1, len(coordinates)):
            shifted = coordinates[axis] - plan.before[axis]
            index = index * plan.input_shape[axis] + shifted
            inside &= (shifted >= 0) & (shifted < plan.input_shape[axis])
        core.simt_gather(out[start:stop], x, index, inside, fill)


@dataclass(slots=True)
class _Piece:
    """Along the split axis, a piece has `extent` indices: `lead` of padding, `kept` of input, then padding."""

    output: int  # Where the piece starts in the flat output.
    extent: int
    input: int  # Where its input starts, if it has any.
    lead: int
    kept: int


def _pieces(plan: BufferedPlan, numbers: range) -> Iterator[_Piece]:
    axis, factor = plan.ub_split
    source, target, before = plan.input_shape, plan.output_shape, plan.before
    source_strides, extent, step = plan.input_strides, target[axis], plan.output_strides[axis]
    chunks, input_start, input_stop = ceil_div(extent, factor), before[axis], before[axis] + source[axis]
    outer_axes = range(axis - 1, -1, -1)
    for number in numbers:
        outer, start = number // chunks, number % chunks * factor
        # Here min and max would take as long as all the rest.
        stop = start + factor if start + factor < extent else extent
        first, last = start if start > input_start else input_start, stop if stop < input_stop else input_stop
        output, offset = (outer * extent + start) * step, (first - input_start) * source_strides[axis]
        kept = last - first if first < last else 0
        for each in outer_axes:
            outer, coordinate = outer // target[each], outer % target[each] - before[each]
            if not 0 <= coordinate < source[each]:
                kept = 0
            offset += coordinate * source_strides[each]
        yield _Piece(output, stop - start, offset, first - start, kept)


def pad_cut_last_axis(core: Core, x: View, out: View, plan: BufferedPlan, fill: bytes) -> None:
    """A piece is part of one row: a run of input between two runs of fill. Each flag is waited for at once."""
    buffers, pieces = reserve(core, plan, x.dtype), list(_pieces(plan, plan.shares[core.index]))
    for turn, piece in enumerate(pieces):
        buffer = buffers[turn % 2]
        row = buffer[: piece.extent]
        if piece.kept == piece.extent:
            core.copy(row, x[piece.input : piece.input + piece.kept])
            builder = MTE2
        else:
            builder = _build_padded_run(core, x, buffer, piece, fill)
        if 0 < turn < len(pieces) - 1:  # The next piece may start once the previous one has left their buffer.
            following = pieces[turn + 1]
            sync(core, MTE3, MTE2 if following.kept == following.extent else V)
        sync(core, builder, MTE3)
        core.copy(out[piece.output : piece.output + piece.extent], row)


def _build_padded_run(core: Core, x: View, buffer: View, piece: _Piece, fill: bytes) -> Pipe:
    """Builds a piece that is not all input. Returns the pipe that works on it last."""
    core.fill(buffer[: piece.extent], fill)
    if not piece.kept:
        return V
    # DMA lands only on block boundaries, so the run's head comes in by way of the spare register.
    block, spare_start = BLOCK // len(fill), len(buffer) - REGISTER // len(fill)
    head, end = min(piece.kept, -piece.lead % block), piece.lead + piece.kept
    spare = buffer[spare_start : spare_start + head]
    is_spoiled = piece.kept > head and end % block and end < piece.extent
    sync(core, V, MTE2)
    if head:
        core.copy(spare, x[piece.input : piece.input + head])
    if piece.kept > head:
        core.copy(buffer[piece.lead + head : end], x[piece.input + head : piece.input + piece.kept])
    if not head and not is_spoiled:
        return MTE2
    sync(core, MTE2, V)
    if head:
        core.move(buffer[piece.lead : piece.lead + head], spare)
    if is_spoiled:
        core.fill(buffer[end : round_up(end, block)], fill)
    return V


def _corner(plan: BufferedPlan, strides: Shape) -> int:
    """How far the padding of the axes between the split axis and the last moves a piece's first input row."""
    return sum(map(mul, plan.before[plan.ub_split.axis + 1 : -1], strides[1:]))


def pad_wide_rows(core: Core, x: View, out: View, plan: BufferedPlan, fill: bytes) -> None:
    """Each output row has a block-aligned slot, with its input at the start and all its fill behind.

    Slots go out shifted by the left padding, so the tail of one is the left padding of the next row. The two buffers
    take turns, each on an event of its own.
    """
    numbers, buffers = plan.shares[core.index], reserve(core, plan, x.dtype)
    axis, block = plan.ub_split.axis, BLOCK // plan.itemsize
    source, planes = plan.input_shape[axis + 1 :], plan.output_shape[axis + 1 : -1]
    width, shift, spoiled = plan.output_shape[-1], plan.before[-1], -source[-1] % block
    pitch = round_up(width, block)
    strides = strides_of((1, *planes, pitch))
    corner = _corner(plan, strides)

    for turn, piece in enumerate(_pieces(plan, numbers)):
        event, builder = turn % 2, V
        buffer, rows, start = buffers[event], piece.extent * prod(planes), piece.output + shift
        if turn >= 2:
            core.wait_flag(MTE3, V, event)
        core.fill(buffer, fill)
        if piece.kept:
            first = piece.lead * strides[0] + corner
            slots = buffer.strided((piece.kept, *source), strides, first)
            sync(core, V, MTE2, event)
            core.copy(slots, x[piece.input : piece.input + piece.kept * plan.input_strides[axis]])
            if spoiled:
                sync(core, MTE2, V, event)
                core.fill(buffer.strided((piece.kept, *source[:-1], spoiled), strides, first + source[-1]), fill)
            else:
                builder = MTE2
        sync(core, builder, MTE3, event)

        if shift and turn == 0:  # No slot comes before the core's first row, so the buffer's spare slot pads it.
            core.copy(out[piece.output : start], buffer[len(buffer) - pitch :][:shift])
        if shift and turn == len(numbers) - 1:  # The next row's left padding belongs to the next core.
            rows -= 1
            last = buffer[rows * pitch : rows * pitch + width - shift]
            core.copy(out[start + rows * width : piece.output + (rows + 1) * width], last)
        core.copy(out[start : start + rows * width], buffer.strided((rows, width), (pitch, 1)))
        if turn + 2 < len(numbers):  # A flag that nothing waits for would upset the next kernel.
            core.set_flag(MTE3, V, event)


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
    strides, source_step = plan.output_strides[axis:], plan.input_strides[axis]
    corner = _corner(plan, strides)
    loads, stores = vector_queues(core, plan, x.dtype)
    for piece in _pieces(plan, plan.shares[core.index]):
        built = stores.alloc()[: piece.extent * strides[0]]
        core.fill(built, fill)
        if count := piece.kept * source_step:
            inbound = loads.alloc()[: register + count]
            core.fill(inbound[:register], fill)
            core.copy(inbound[register:], x[piece.input : piece.input + count])
            pass_on(loads, inbound)
            lanes = index[: piece.kept]
            core.gather(built.strided(lanes.shape, strides, piece.lead * strides[0] + corner), inbound, lanes)
            loads.free(inbound)
        pass_on(stores, built)
        core.copy(out[piece.output : piece.output + len(built)], built)
        stores.free(built)


def scatter_index(plan: BufferedPlan) -> Index:
    """For each input row of a full piece, where it starts in an output buffer."""
    axis, factor = plan.ub_split
    rows = np.arange(factor)
    for each in range(axis + 1, len(plan.input_shape) - 1):
        rows = (rows[:, None] * plan.output_shape[each] + plan.before[each] + np.arange(plan.input_shape[each])).ravel()
    return rows * plan.output_shape[-1] + plan.before[-1]


def pad_scatter(core: Core, x: View, out: View, plan: BufferedPlan, fill: bytes, index: Index) -> None:
    """Input is scattered over a buffer of fill."""
    axis, width = plan.ub_split.axis, plan.input_shape[-1]
    step, source_step = plan.output_strides[axis], plan.input_strides[axis]
    loads, stores = vector_queues(core, plan, x.dtype)
    for piece in _pieces(plan, plan.shares[core.index]):
        built = stores.alloc()[: piece.extent * step]
        core.fill(built, fill)
        if count := piece.kept * source_step:
            rows = loads.alloc().strided((count // width, width), (width, 1))
            core.copy(rows, x[piece.input : piece.input + count])
            pass_on(loads, rows)
            core.scatter(built[piece.lead * step :], rows, index[: count // width])
            loads.free(rows)
        pass_on(stores, built)
        core.copy(out[piece.output : piece.output + len(built)], built)
        stores.free(built)
