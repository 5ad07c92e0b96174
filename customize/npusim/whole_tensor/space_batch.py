"""SpaceToBatch, BatchToSpace and their ND forms, in NC1HWC0. C0 rides along as one more axis, with blocks of 1."""

from torch import Tensor, float16, float32

from ....dispatcher import OpRunner, Unsupported
from ...cpu.blocks import Pairs, batch_to_blocks, blocks_to_batch
from ..rows import Slot, row
from .runner import kernel, uses_cpu_code

_ROWS = [row(Slot(dtype, "NC1HWC0"), x=Slot(dtype, "NC1HWC0")) for dtype in (float16, float32)]


def _images_only(x: Tensor, block_shape: tuple[int, ...], pairs: Pairs) -> None:
    if x.dim() != 4 or len(block_shape) != 2:
        raise Unsupported(
            f"its kernel takes rank 4 with 2 blocked axes, but the call has {x.dim()} with {len(block_shape)}"
        )


@kernel("SpaceToBatchND", _ROWS, limit=_images_only)
@uses_cpu_code
def space_to_batch_nd(op: OpRunner, x: Tensor, block_shape: tuple[int, ...], paddings: Pairs) -> Tensor:
    return blocks_to_batch(x, (*block_shape, 1), (*paddings, (0, 0)))


@kernel("BatchToSpaceND", _ROWS, limit=_images_only)
@uses_cpu_code
def batch_to_space_nd(op: OpRunner, x: Tensor, block_shape: tuple[int, ...], crops: Pairs) -> Tensor:
    return batch_to_blocks(x, (*block_shape, 1), (*crops, (0, 0)))


@kernel("SpaceToBatch", _ROWS)
@uses_cpu_code
def space_to_batch(op: OpRunner, x: Tensor, block_size: int, paddings: Pairs) -> Tensor:
    return space_to_batch_nd(op, x, (block_size, block_size), paddings)


@kernel("BatchToSpace", _ROWS)
@uses_cpu_code
def batch_to_space(op: OpRunner, x: Tensor, block_size: int, crops: Pairs) -> Tensor:
    return batch_to_space_nd(op, x, (block_size, block_size), crops)
