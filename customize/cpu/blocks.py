"""The ops that trade blocks of space for batch entries or channels."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ...dispatcher import ArgumentValueError, OpRunner, TensorSpec, register, register_infer
from ...dispatcher.compiled.entries import compiled
from ...dispatcher.errors import describe
from ...dispatcher.infer.checks import check_at_least, check_min_rank, with_rank
from ...dispatcher.infer.probe import aten_dtype
from ...dispatcher.infer.shapes import Shape, check_not_negative, product
from ...dispatcher.schema.spec import UNKNOWN

Pairs = Sequence[tuple[int, int]]
Block = Shape | int  # One int is the side of a square.


@register_infer("PixelShuffle")
def infer_pixel_shuffle(input: TensorSpec, upscale_factor: int) -> TensorSpec:
    check_min_rank(input, "input", 3)
    check_at_least(upscale_factor, "upscale_factor", 1)
    if input.rank is None:
        return input
    *batch, channels, height, width = input.shape
    channels = _divide(
        channels, upscale_factor**2, f"the channels of input (shape {input.shape})", "upscale_factor ** 2"
    )
    dtype = aten_dtype(lambda x: torch.pixel_shuffle(x, 1), input=input)
    return TensorSpec((*batch, channels, product((height, upscale_factor)), product((width, upscale_factor))), dtype)


@register("PixelShuffle", device="cpu")
@compiled("PixelShuffle")
def pixel_shuffle(op: OpRunner, input: Tensor, upscale_factor: int) -> Tensor:
    return torch.pixel_shuffle(input, upscale_factor)


@register_infer("SpaceToBatchND")
def infer_space_to_batch_nd(x: TensorSpec, block_shape: Shape, paddings: Pairs) -> TensorSpec:
    _check_blocks(x, block_shape, paddings, "paddings")
    if x.rank is None:
        return x
    batch, *extents = x.shape
    for axis, (block, pair) in enumerate(zip(block_shape, paddings, strict=True), -len(block_shape)):
        padded = UNKNOWN if extents[axis] == UNKNOWN else extents[axis] + sum(pair)
        extents[axis] = _divide(padded, block, f"axis {axis} of x (shape {x.shape}) once padded", "its block")
    return TensorSpec((product((batch, *block_shape)), *extents), x.dtype)


@register_infer("BatchToSpaceND")
def infer_batch_to_space_nd(x: TensorSpec, block_shape: Shape, crops: Pairs) -> TensorSpec:
    _check_blocks(x, block_shape, crops, "crops")
    if x.rank is None:
        return x
    batch, *extents = x.shape
    batch = _divide(batch, math.prod(block_shape), f"the batch of x (shape {x.shape})", "the size of a block")
    for axis, (block, pair) in enumerate(zip(block_shape, crops, strict=True), -len(block_shape)):
        if extents[axis] != UNKNOWN:
            whole = extents[axis] * block
            if whole <= sum(pair):
                raise ArgumentValueError(f"crops has {pair}, which leaves none of the {whole} elements on axis {axis}")
            extents[axis] = whole - sum(pair)
    return TensorSpec((batch, *extents), x.dtype)


@register_infer("SpaceToBatch")
def infer_space_to_batch(x: TensorSpec, block_size: int, paddings: Pairs) -> TensorSpec:
    check_at_least(block_size, "block_size", 2)
    return infer_space_to_batch_nd(TensorSpec(with_rank(x, "x", 4), x.dtype), (block_size, block_size), paddings)


@register("SpaceToBatch", device="cpu")
@register("SpaceToBatchND", device="cpu")
def space_to_batch(op: OpRunner, x: Tensor, block: Block, paddings: Pairs) -> Tensor:
    op.infer(x, block, paddings)
    return blocks_to_batch(x, block_extents(block), paddings)


@register_infer("BatchToSpace")
def infer_batch_to_space(x: TensorSpec, block_size: int, crops: Pairs) -> TensorSpec:
    check_at_least(block_size, "block_size", 2)
    return infer_batch_to_space_nd(TensorSpec(with_rank(x, "x", 4), x.dtype), (block_size, block_size), crops)


@register("BatchToSpace", device="cpu")
@register("BatchToSpaceND", device="cpu")
def batch_to_space(op: OpRunner, x: Tensor, block: Block, crops: Pairs) -> Tensor:
    op.infer(x, block, crops)
    return batch_to_blocks(x, block_extents(block), crops)


def block_extents(block: Block) -> Shape:
    return block if isinstance(block, tuple) else (block, block)


def _check_blocks(x: TensorSpec, block_shape: Shape, pairs: Pairs, name: str) -> None:
    if not block_shape or min(block_shape) < 1:
        raise ArgumentValueError(f"block_shape is {block_shape}, but must be one or more positive ints")
    check_min_rank(x, f"for a batch and {len(block_shape)} blocked axes, x", len(block_shape) + 1)
    if [len(pair) for pair in pairs] != [2] * len(block_shape):
        raise ArgumentValueError(f"{name} is {pairs}, but must be {len(block_shape)} (before, after) pair(s)")
    for index, pair in enumerate(pairs):
        check_not_negative(pair, f"{name}[{index}]")


def _divide(extent: int, divisor: int, what: str, divisor_name: str) -> int:
    if extent == UNKNOWN:
        return UNKNOWN
    if extent % divisor:
        raise ArgumentValueError(f"{what}, {extent}, must be a multiple of {divisor_name}, {describe(divisor)}")
    return extent // divisor


def blocks_to_batch(x: Tensor, blocks: Sequence[int], paddings: Pairs) -> Tensor:
    """The blocks apply to the last axes."""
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
