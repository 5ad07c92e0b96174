"""Plans that build an output from strided fills and copies, shaped so that ATen's inner loops are long."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ...devices.cpu import pages
from ...dispatcher.schema.values import Number

LONG_RUN_BYTES = 256
"""ATen pays about as much to start a row as to write this many bytes of it."""

_FEW_COLUMNS = 3
_WORDS = {8: torch.int64, 4: torch.int32, 2: torch.int16}


class Region(NamedTuple):
    """A strided part of a tensor, as `as_strided` takes it."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    def narrow(self, axis: int, start: int, length: int) -> "Region":
        shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])
        return Region(shape, self.strides, self.offset + start * self.strides[axis])


class Move(NamedTuple):
    target: Region
    source: Region | None = None  # None for a fill
    from_output: bool = False
    word: torch.dtype | None = None  # a wider type to copy the bytes as


class Plan(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    moves: tuple[Move, ...]


def run(plan: Plan, input: Tensor, value: Number = 0) -> Tensor:
    output = target = pages.empty(plan.shape, plan.strides, input.dtype)
    if input.dtype is torch.bool:  # ATen does not vectorise bool.
        target, input, value = output.view(torch.uint8), input.view(torch.uint8), bool(value)
    for region, source, from_output, word in plan.moves:
        part = target.as_strided(*region)
        if source is None:
            part.fill_(value)
            continue
        values = _cut(target if from_output else input, source)
        if word is not None and (from_output or _is_aligned(input, word)):
            part, values = part.view(word), values.view(word)
        part.copy_(values)
    return output


def _cut(tensor: Tensor, region: Region) -> Tensor:
    """The offset stays relative, so that a recording of these ops holds for an input at any offset."""
    if region.offset:
        tensor = tensor.as_strided((region.offset + 1,), (1,))[region.offset :]
    return tensor.as_strided(region.shape, region.strides)


def _is_aligned(tensor: Tensor, word: torch.dtype) -> bool:
    return not (tensor.data_ptr() | int(tensor.storage_offset()) * tensor.element_size()) % word.itemsize


def copies(target: Region, source: Region, itemsize: int, from_output: bool = False) -> Iterator[Move]:
    """The moves of one copy. Short rows go as wider words where they can, and very short ones by columns."""
    target, source = merged(target, source)
    if len(target.shape) < 2 or target.shape[-1] * itemsize >= LONG_RUN_BYTES:
        yield Move(target, source, from_output)
        return
    width = 1  # elements to a word
    if target.strides[-1] == source.strides[-1] == 1:
        steps = (target.shape[-1], target.offset, source.offset, *target.strides[:-1], *source.strides[:-1])
        width = math.gcd(max(8 // itemsize, 1), *steps)
    word = _WORDS[width * itemsize] if width > 1 else None
    by_columns = target.shape[-1] <= _FEW_COLUMNS * width and target.shape[-2] > _FEW_COLUMNS
    axis, length = len(target.shape) - 1, width if by_columns else target.shape[-1]
    for start in range(0, target.shape[-1], length):
        yield Move(target.narrow(axis, start, length), source.narrow(axis, start, length), from_output, word)


def merged(target: Region, source: Region) -> tuple[Region, Region]:
    """Both without their axes of extent 1, and with neighbouring axes joined wherever both allow it."""
    axes: list[tuple[int, int, int]] = []
    for extent, to, of in zip(target.shape, target.strides, source.strides, strict=True):
        if extent != 1:
            joins = axes and axes[-1][1:] == (extent * to, extent * of)
            axes.append((extent * axes.pop()[0] if joins else extent, to, of))
    shape, to_strides, of_strides = zip(*axes, strict=True) if axes else ((), (), ())
    return Region(shape, to_strides, target.offset), Region(shape, of_strides, source.offset)
