"""Trades blocks of space for batch entries and back, on every device. The blocks apply to the last axes."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

Pairs = Sequence[tuple[int, int]]


def blocks_to_batch(x: Tensor, blocks: Sequence[int], paddings: Pairs) -> Tensor:
    x = torch.constant_pad_nd(x, [amount for pair in paddings[::-1] for amount in pair])
    first = x.dim() - len(blocks)
    batch, *others = x.shape[:first]
    counts = [extent // block for extent, block in zip(x.shape[first:], blocks, strict=True)]
    split = x.reshape(batch, *others, *(n for pair in zip(counts, blocks, strict=True) for n in pair))
    moved = split.movedim(_offset_axes(first, blocks), tuple(range(len(blocks))))
    return moved.reshape(math.prod(blocks) * batch, *others, *counts).contiguous()


def batch_to_blocks(x: Tensor, blocks: Sequence[int], crops: Pairs) -> Tensor:
    first = x.dim() - len(blocks)
    batch, others = x.shape[0] // math.prod(blocks), x.shape[1:first]
    split = x.reshape(*blocks, batch, *x.shape[1:])
    moved = split.movedim(tuple(range(len(blocks))), _offset_axes(first, blocks))
    whole = moved.reshape(batch, *others, *(n * block for n, block in zip(x.shape[first:], blocks, strict=True)))
    for axis, (before, after) in enumerate(crops, first):
        whole = whole.narrow(axis, before, whole.shape[axis] - before - after)
    return whole.clone(memory_format=torch.contiguous_format)


def _offset_axes(first: int, blocks: Sequence[int]) -> tuple[int, ...]:
    """Where the offsets within a block lie, once each axis from `first` on is split into (count, block)."""
    return tuple(range(first + 1, first + 2 * len(blocks), 2))
