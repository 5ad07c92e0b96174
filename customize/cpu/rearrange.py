"""The ops that put a tensor's elements, or the numbers of its axes, in another order."""

import torch
from torch import Tensor

from ...dispatcher import OpRunner, register
from ..blocks import Pairs, batch_to_blocks, blocks_to_batch
from ..layouts import change_layout


@register("PixelShuffle", device="cpu")
def pixel_shuffle(op: OpRunner, input: Tensor, upscale_factor: int) -> Tensor:
    return torch.pixel_shuffle(input, upscale_factor)


@register("SpaceToBatchND", device="cpu")
def space_to_batch_nd(op: OpRunner, x: Tensor, block_shape: tuple[int, ...], paddings: Pairs) -> Tensor:
    op.infer(x, block_shape, paddings)
    return blocks_to_batch(x, block_shape, paddings)


@register("BatchToSpaceND", device="cpu")
def batch_to_space_nd(op: OpRunner, x: Tensor, block_shape: tuple[int, ...], crops: Pairs) -> Tensor:
    op.infer(x, block_shape, crops)
    return batch_to_blocks(x, block_shape, crops)


@register("SpaceToBatch", device="cpu")
def space_to_batch(op: OpRunner, x: Tensor, block_size: int, paddings: Pairs) -> Tensor:
    op.infer(x, block_size, paddings)
    return blocks_to_batch(x, (block_size, block_size), paddings)


@register("BatchToSpace", device="cpu")
def batch_to_space(op: OpRunner, x: Tensor, block_size: int, crops: Pairs) -> Tensor:
    op.infer(x, block_size, crops)
    return batch_to_blocks(x, (block_size, block_size), crops)


@register("TransData", device="cpu")
def trans_data(
    op: OpRunner, src: Tensor, src_format: str, dst_format: str, shape: tuple[int, ...] | None, groups: int
) -> Tensor:
    return change_layout(src, src_format, dst_format, op.infer(src, src_format, dst_format, shape, groups).shape)


@register("DataFormatDimMap", device="cpu")
def data_format_dim_map(op: OpRunner, x: Tensor, src_format: str, dst_format: str) -> Tensor:
    op.infer(x, src_format, dst_format)
    return x.new_tensor([src_format.index(axis) for axis in dst_format]).take(x.long() % 4)
