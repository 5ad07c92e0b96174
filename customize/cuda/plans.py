"""Describes a call of Mul, Pad or Tile as a walk over its output, in memory order. Nothing here touches data."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from ...dispatcher.infer.shapes import Shape, broadcast_shape, left_pad
from ...dispatcher.tensors import memory_order, strides_in_order
from ..strides import Layout, dense_strides, elementwise_strides, pad_order

MOST_AXES = 6
"""Each rank is a kernel of its own to compile, so torch gets the rare calls that have more once merged."""

MOST_WORDS = 1 << 30
"""What one launch may write, or span in an input. Its offsets have 32 bits."""

VECTOR_BYTES = 16
"""The widest store of a thread."""


class Axis(NamedTuple):
    """Of the output's `extent` indices, the `kept` that follow `before` come from the inputs. The rest is padding."""

    extent: int
    before: int
    kept: int
    strides: Shape  # one for each input


class Walk(NamedTuple):
    """A run of the output, counted in words: its elements for Mul, and otherwise the widest integers that fit."""

    axes: tuple[Axis, ...]  # the innermost first
    starts: Shape  # of the first word that it reads, from each input's first
    output_start: int = 0

    @property
    def words(self) -> int:
        return math.prod([axis.extent for axis in self.axes])

    def matches_output(self, operand: int) -> bool:
        """Whether an input lies in memory just as the output does."""
        steps = dense_strides([axis.extent for axis in reversed(self.axes)])[::-1]
        return all(a.extent == 1 or a.strides[operand] == step for a, step in zip(self.axes, steps, strict=True))


class Plan(NamedTuple):
    output: Layout
    walk: Walk
    word: int  # the bytes of an output word


@lru_cache(maxsize=1024)
def plan_mul(input: Layout, other: Layout, itemsize: int) -> Plan:
    shape = broadcast_shape(input.shape, other.shape, "input", "other")
    output = Layout(shape, elementwise_strides([input, other], shape))
    strides = [operand.strides_beside(shape) for operand in (input, other)]
    axes = [Axis(shape[k], 0, shape[k], (strides[0][k], strides[1][k])) for k in memory_order(output.strides)]
    return Plan(output, Walk(_merged(axes[::-1]), (0, 0)), itemsize)


@lru_cache(maxsize=1024)
def plan_pad(input: Layout, paddings: tuple[tuple[int, int], ...], itemsize: int, alignment: int) -> Plan:
    """The paddings must leave something of the input on each axis. Its address is a multiple of `alignment`."""
    axes, start = [], 0
    for extent, stride, (before, after) in zip(*input, paddings, strict=True):
        axes.append(Axis(before + extent + after, max(before, 0), extent + min(before, 0) + min(after, 0), (stride,)))
        start += max(-before, 0) * stride
    shape, order = tuple([axis.extent for axis in axes]), pad_order(input)
    output = Layout(shape, strides_in_order(shape, order))
    return Plan(output, *_in_words([axes[k] for k in reversed(order)], start, itemsize, alignment))


@lru_cache(maxsize=1024)
def plan_tile(input: Layout, dims: Shape, itemsize: int, alignment: int) -> Plan:
    rank = max(len(input.shape), len(dims))
    counts, extents, strides = (left_pad(each, rank) for each in (dims, *input))
    axes = []  # Each axis of the output is two: which copy, and where in that copy.
    for count, extent, stride in zip(counts, extents, strides, strict=True):
        axes += [Axis(count, 0, count, (0,)), Axis(extent, 0, extent, (stride,))]
    shape = tuple([count * extent for count, extent in zip(counts, extents, strict=True)])
    return Plan(Layout(shape, dense_strides(shape)), *_in_words(axes[::-1], 0, itemsize, alignment))


def group_of(walk: Walk, word: int) -> int:
    """How many words of Pad's or Tile's output share the work of finding their row."""
    group = VECTOR_BYTES // word
    return group if word <= 2 and len(walk.axes) > 2 and walk.axes[0].extent >= group else 1


def launches(walk: Walk) -> Iterator[Walk]:
    """Halves a walk until each part has 32-bit offsets. The parts keep its rank, and so need no other kernel."""
    spans = [sum([max(a.kept - 1, 0) * a.strides[k] for a in walk.axes]) for k in range(len(walk.starts))]
    if max(walk.words, *spans) <= MOST_WORDS:
        yield walk
        return
    outermost = max(k for k, axis in enumerate(walk.axes) if axis.extent > 1)
    extent = walk.axes[outermost].extent
    half = extent // 2 // VECTOR_BYTES * VECTOR_BYTES or extent // 2  # If it can be, the second part is aligned too.
    yield from launches(_narrowed(walk, outermost, 0, half))
    yield from launches(_narrowed(walk, outermost, half, extent))


def _narrowed(walk: Walk, index: int, start: int, stop: int) -> Walk:
    axis = walk.axes[index]
    first = min(max(axis.before, start), stop)
    kept = max(min(axis.before + axis.kept, stop) - first, 0)
    skipped = first - axis.before if kept else 0
    return Walk(
        (*walk.axes[:index], Axis(stop - start, first - start, kept, axis.strides), *walk.axes[index + 1 :]),
        tuple([offset + skipped * stride for offset, stride in zip(walk.starts, axis.strides, strict=True)]),
        walk.output_start + start * math.prod([inner.extent for inner in walk.axes[:index]]),
    )


def _merged(axes: Sequence[Axis]) -> tuple[Axis, ...]:
    """Joins each axis without padding to the one outside it, wherever the inputs' strides allow."""
    merged: list[Axis] = []
    for axis in [axis for axis in axes if axis.extent > 1] or axes[:1]:
        inner = merged[-1] if merged else None
        steps = inner and tuple([stride * inner.extent for stride in inner.strides])
        if inner and inner.kept == inner.extent and (axis.kept == 1 or axis.strides == steps):
            size = inner.extent
            merged[-1] = Axis(axis.extent * size, axis.before * size, axis.kept * size, inner.strides)
        else:
            merged.append(axis)
    return tuple(merged)


def _in_words(axes: Sequence[Axis], start: int, itemsize: int, alignment: int) -> tuple[Walk, int]:
    """Pad and Tile only move bytes, so they need not stop at the edges of elements."""
    in_bytes = [axis._replace(strides=(axis.strides[0] * itemsize,)) for axis in axes]
    row, *outer = _merged([Axis(itemsize, 0, itemsize, (1,)), *in_bytes])
    lengths = row[:3] if row.strides == (1,) else (1,)
    word = math.gcd(8, alignment, start * itemsize, *lengths, *[axis.strides[0] for axis in outer if axis.kept > 1])
    row = Axis(row.extent // word, row.before // word, row.kept // word, row.strides)
    outer = [axis._replace(strides=(axis.strides[0] // word,)) for axis in outer]
    return Walk(_merged([row, *outer]), (start * itemsize // word,)), word
