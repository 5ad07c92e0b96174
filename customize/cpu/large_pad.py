"""Pad of large CPU tensors. torch fills the whole output and then copies over most of it; this fills less."""

import torch
from torch import Tensor

from ...devices.cpu import pages
from ...dispatcher.values import Number
from . import bulk

Paddings = tuple[tuple[int, int], ...]
_CHANNELS_LAST = ([0, 2, 3, 1], [0, 2, 3, 4, 1])


def pad_large(input: Tensor, paddings: Paddings, value: Number) -> Tensor | None:
    """The padded tensor, or None if torch should make it. The arguments have been checked."""
    if not input.numel() or not bulk.may_take_over(input):
        return None
    order = bulk.memory_order(input)
    # torch keeps these two layouts, and chooses by subtler rules for the rest.
    if order != list(range(input.dim())) and (order not in _CHANNELS_LAST or 1 in input.shape[1:]):
        return None
    assert order is not None

    shape = [before + extent + after for extent, (before, after) in zip(input.shape, paddings, strict=True)]
    if order in _CHANNELS_LAST and (1 in shape[1:] or min(map(min, paddings)) < 0):
        return None
    strides = dict(zip(order, bulk.row_major_strides([shape[axis] for axis in order]), strict=True))
    out = pages.empty(shape, [strides[axis] for axis in range(len(shape))], input.dtype)
    _write(out.permute(order), input.permute(order), [paddings[axis] for axis in order], value)
    return out


def _write(target: Tensor, source: Tensor, paddings: list[tuple[int, int]], value: Number) -> None:
    """Works inwards, filling each axis's borders, until filling all that is left is the cheaper way."""
    for axis, (before, after) in enumerate(paddings):
        if before < 0 or after < 0:
            source = source.narrow(axis, max(-before, 0), source.shape[axis] + min(before, 0) + min(after, 0))
    padded_axes = [axis for axis, pair in enumerate(paddings) if max(pair) > 0]

    filled = False
    for axis in padded_axes:
        before, kept = max(paddings[axis][0], 0), source.shape[axis]
        borders = [(0, before), (before + kept, target.shape[axis] - before - kept)]
        if not filled:
            # Each run that is skipped saves its bytes, and costs a row for each border.
            filled = kept * target.stride(axis) * target.element_size() < bulk.LONG_RUN_BYTES
            for start, length in [(0, target.shape[axis])] if filled else borders:
                if length:
                    _fill(target.narrow(axis, start, length), value)
        target = target.narrow(axis, before, kept)
    if source.numel():
        last = max([axis for axis, pair in enumerate(paddings) if pair != (0, 0)], default=0)
        bulk.copy(target.flatten(last), source.flatten(last))


def _fill(region: Tensor, value: Number) -> None:
    if region.dtype == torch.bool:
        region, value = region.view(torch.uint8), bool(value)  # ATen does not vectorise bool.
    region.fill_(value)
