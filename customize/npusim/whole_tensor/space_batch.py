"""SpaceToBatch, BatchToSpace and their ND forms, in NC1HWC0. C0 rides along as one more axis, with blocks of 1."""

from torch import Tensor, float16, float32

from ....dispatcher import OpRunner, Unsupported
from ...cpu.blocks import Block, Pairs, batch_to_blocks, block_extents, blocks_to_batch
from ..rows import Slot, row
from .runner import kernel

_ROWS = [row(Slot(dtype, "NC1HWC0"), x=Slot(dtype, "NC1HWC0")) for dtype in (float16, float32)]


def _images_only(x: Tensor, block: Block, pairs: Pairs) -> None:
    if x.dim() != 4 or len(pairs) != 2:
        raise Unsupported(f"its kernel takes rank 4 with 2 blocked axes, but the call has {x.dim()} with {len(pairs)}")


@kernel("SpaceToBatch", _ROWS, uses_cpu_code=True)
@kernel("SpaceToBatchND", _ROWS, limit=_images_only, uses_cpu_code=True)
def space_to_batch(op: OpRunner, x: Tensor, block: Block, paddings: Pairs) -> Tensor:
    return blocks_to_batch(x, (*block_extents(block), 1), (*paddings, (0, 0)))


@kernel("BatchToSpace", _ROWS, uses_cpu_code=True)
@kernel("BatchToSpaceND", _ROWS, limit=_images_only, uses_cpu_code=True)
def batch_to_space(op: OpRunner, x: Tensor, block: Block, crops: Pairs) -> Tensor:
    return batch_to_blocks(x, (*block_extents(block), 1), (*crops, (0, 0)))
