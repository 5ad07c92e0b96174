"""Tile's kernels. Each builds a piece in the UB once, and writes it to every place where it repeats."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import prod

from ....devices.npusim import BLOCK, Core, View
from ..aicore import MTE2, MTE3, copy_queue, pass_on, reserve, sync, vector_queues
from ..plan import Shape, offset_of, round_up, strides_of
from .plan import TilePlan, TileShare


@dataclass(slots=True)
class _Build:
    input: int  # Where the piece's input starts.
    extent: int  # Its indices on the split axis.
    writes: Iterator[tuple[int, int]]  # Where each copy starts in the output, and how many indices it takes.


def _builds(plan: TilePlan, share: TileShare) -> Iterator[_Build]:
    axis, factor = plan.ub_split
    source, extent, strides = plan.input_shape, plan.output_shape[axis], plan.output_strides
    source_step = plan.input_strides[axis]

    def writes(base: int, starts: Sequence[int]) -> Iterator[tuple[int, int]]:
        for repeat in share.repeats:
            offset = base + offset_of(repeat, plan.outer_repeats, strides)
            for start in starts:
                yield offset + start * strides[axis], factor if start + factor < extent else extent - start

    starts = range(share.chunks.start * factor, share.chunks.stop * factor, factor)
    for item in share.data:
        base = offset_of(item, source[:axis], strides)
        if plan.splits_repeats:
            yield _Build(item * source_step, factor, writes(base, starts))
        else:
            for start in starts:
                yield _Build((item * extent + start) * source_step, min(factor, extent - start), writes(base, (start,)))


@lru_cache(maxsize=256)
def _broadcast_strides(source: Shape, pitch: int) -> Shape:
    """The strides that expand a piece from its distinct input, whose rows are `pitch` apart."""
    strides = strides_of((*source[:-1], pitch))
    return tuple(stride if extent > 1 else 0 for extent, stride in zip(source, strides, strict=True))


def _store(core: Core, out: View, piece: View, build: _Build, step: int) -> None:
    """Writes each copy of a dense piece, which has `step` elements for each index of the split axis."""
    for start, count in build.writes:
        core.copy(out[start : start + count * step], piece if count == build.extent else piece[: count * step])


def tile_strided(core: Core, x: View, out: View, plan: TilePlan) -> None:
    """The DMA expands a piece as it reads, with a stride of 0 on the repeat axes. There is one buffer."""
    source, inner = plan.input_shape[plan.ub_split.axis :], plan.output_shape[plan.ub_split.axis + 1 :]
    step, strides = prod(inner), _broadcast_strides(source, source[-1])
    (buffer,) = reserve(core, plan, x.dtype)
    for turn, build in enumerate(_builds(plan, plan.shares[core.index])):
        if turn:
            sync(core, MTE3, MTE2)
        piece = buffer[: build.extent * step]
        core.copy(piece, x.strided((build.extent, *inner), strides, build.input))
        sync(core, MTE2, MTE3)
        _store(core, out, piece, build, step)


def tile_burst(core: Core, x: View, out: View, plan: TilePlan) -> None:
    """A piece is part of one input row, so a plain burst reads it."""
    queue = copy_queue(core, plan, x.dtype)
    for build in _builds(plan, plan.shares[core.index]):
        piece = queue.alloc()[: build.extent]
        core.copy(piece, x[build.input : build.input + build.extent])
        pass_on(queue, piece)
        _store(core, out, piece, build, 1)
        queue.free(piece)


def tile_replicate(core: Core, x: View, out: View, plan: TilePlan) -> None:
    """Distinct input is read once, and the vector unit replicates its rows or splats its elements."""
    axis, block = plan.ub_split.axis, BLOCK // plan.itemsize
    inner, source_inner = plan.output_shape[axis + 1 :], plan.input_shape[axis + 1 :]
    loads, stores = vector_queues(core, plan, x.dtype)
    for build in _builds(plan, plan.shares[core.index]):
        *planes, width = shape = (build.extent, *inner)
        *source_planes, source_width = (1 if plan.splits_repeats else build.extent, *source_inner)
        # Rows start on blocks, except that the elements to be splatted lie side by side.
        pitch, source_pitch = round_up(width, block), round_up(source_width, block) if source_width > 1 else 1
        source_rows, inbound = prod(source_planes), loads.alloc()
        loaded = inbound.strided((source_rows, source_width), (source_pitch, 1))
        core.copy(loaded, x[build.input : build.input + source_rows * source_width])
        pass_on(loads, inbound)

        piece = stores.alloc().strided(shape, strides_of((*planes, pitch)))
        core.move(piece, inbound.strided(shape, _broadcast_strides(plan.input_shape[axis:], source_pitch)))
        loads.free(inbound)
        pass_on(stores, piece)
        for start, count in build.writes:
            core.copy(out[start : start + count * prod(inner)], piece if count == build.extent else piece[:count])
        stores.free(piece)


def tile_splat(core: Core, x: View, out: View, plan: TilePlan) -> None:
    """Each input element fills a whole buffer. The core reads its elements a buffer at a time."""
    share, length = plan.shares[core.index], plan.buffer_length
    loads, stores = vector_queues(core, plan, x.dtype)
    builds = _builds(plan, share)
    for first in share.data[::length]:
        loaded = loads.alloc()[: min(length, share.data.stop - first)]
        core.copy(loaded, x[first : first + len(loaded)])
        pass_on(loads, loaded)
        for element in range(len(loaded)):
            piece = stores.alloc()[:length]
            core.move(piece, loaded.strided((length,), (0,), element))
            pass_on(stores, piece)
            _store(core, out, piece, next(builds), 1)
            stores.free(piece)
        loads.free(loaded)
