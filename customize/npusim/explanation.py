"""What a call of Pad or Tile would do on npusim, worked out from shapes alone, for `pyboost explain`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ...devices.npusim import Chip
from ...dispatcher import OpRunner, TensorSpec
from . import pad, tile
from .plan import MAX_RANK, Plan
from .planners import plan_pad, plan_tile

MOVEMENT = {
    "PAD_SIMT": "threads copy element by element in global memory, bypassing the UB",
    "PAD_CUT_LAST_AXIS": "part of a row is filled, then a burst in and a burst out",
    "PAD_WIDE_ROWS": "a strided DMA lays input rows into filled slots, which go out shifted",
    "PAD_GATHER": "a burst in, a gather of the rows that hold input, a burst out",
    "PAD_SCATTER": "a burst in, a scatter over a filled buffer, a burst out",
    "CROP_BURST": "one DMA reads the kept part of each row, one writes the piece",
    "CROP_STRIDED": "an element-strided DMA packs the piece, a burst writes it",
    "CROP_EMPTY": "nothing moves",
    "CROP_PACKED_GATHER": "whole rows come in, a gather picks the kept columns",
    "CROP_PACKED_UNALIGNED": "whole rows come in, unaligned loads pick the kept columns",
    "CROP_ROWS": "each core's rows make one round trip through the UB",
    "TILE_STRIDED": "a strided DMA expands the piece as it reads, a burst writes each copy",
    "TILE_REPLICATE": "input is read once, the vector unit replicates it, a DMA writes each copy",
    "TILE_BURST": "a burst reads a run of input, a burst writes each copy",
    "TILE_SPLAT": "each element is splatted over a buffer, a burst writes each copy",
}
"""What the kernel of each family of keys does."""


@dataclass(frozen=True)
class Explanation:
    op: str
    input: TensorSpec
    output: TensorSpec
    unit: Literal["aicore", "aicpu", "fallback", "none"]
    note: str = ""  # Why the call does not run on the AI Core.
    plan: Plan | None = None


def explain_pad(input: TensorSpec, paddings: Sequence[Sequence[int]], chip: Chip) -> Explanation:
    output = OpRunner("Pad").infer(input, paddings, 0)
    if len(output.shape) > MAX_RANK:
        return Explanation("Pad", input, output, "fallback", f"the kernels take ranks up to {MAX_RANK}")
    on_aicore = input.dtype in pad.AICORE_DTYPES
    plan = plan_pad(input.shape, input.dtype, paddings, chip) if on_aicore else None
    if 0 in output.shape:
        return Explanation("Pad", input, output, "none", "an empty result is returned before tiling", plan)
    if not on_aicore:
        return Explanation("Pad", input, output, "aicpu", f"the AI Core has no Pad for {input.dtype}")
    return Explanation("Pad", input, output, "aicore", plan=plan)


def explain_tile(input: TensorSpec, multiples: Sequence[int], chip: Chip) -> Explanation:
    output = OpRunner("Tile").infer(input, multiples)
    if input.dtype not in tile.AICORE_DTYPES + tile.AICPU_DTYPES:
        return Explanation("Tile", input, output, "fallback", f"there is no kernel for {input.dtype}")
    if len(output.shape) > MAX_RANK:
        return Explanation("Tile", input, output, "fallback", f"the kernels take ranks up to {MAX_RANK}")
    if 0 in output.shape:
        return Explanation("Tile", input, output, "none", "an empty result is returned before tiling")
    if input.dtype in tile.AICPU_DTYPES:
        return Explanation("Tile", input, output, "aicpu", f"the AI Core has no Tile for {input.dtype}")
    return Explanation("Tile", input, output, "aicore", plan=plan_tile(input.shape, input.dtype, multiples, chip))
