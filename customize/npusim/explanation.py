"""What a call of Pad or Tile would do on npusim, worked out from shapes alone, for `pyboost explain`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ...devices.npusim import Chip
from ...dispatcher import OpRunner, TensorSpec
from . import pad, tile
from .pad.tiling import GATHER, SCATTER, WIDE_ROWS
from .plan import MAX_RANK, Plan, TilingKey
from .planners import plan_pad, plan_tile

_MOVEMENTS = {
    "threads copy element by element in global memory, bypassing the UB": (
        TilingKey.PAD_SIMT,
        TilingKey.PAD_SIMT_64BIT,
    ),
    "part of a row is filled, then a burst in and a burst out": (TilingKey.PAD_CUT_LAST_AXIS,),
    "a strided DMA lays input rows into filled slots, which go out shifted": tuple(WIDE_ROWS.values()),
    "a burst in, a gather of the rows that hold input, a burst out": tuple(GATHER.values()),
    "a burst in, a scatter over a filled buffer, a burst out": tuple(SCATTER.values()),
    "one DMA reads the kept part of each row, one writes the piece": (
        TilingKey.CROP_BURST,
        TilingKey.CROP_BURST_RUN,
        TilingKey.CROP_BURST_MATRIX,
    ),
    "an element-strided DMA packs the piece, a burst writes it": (
        TilingKey.CROP_STRIDED,
        TilingKey.CROP_STRIDED_RUN,
    ),
    "nothing moves": (TilingKey.CROP_EMPTY,),
    "whole rows come in, a gather picks the kept columns": (TilingKey.CROP_PACKED_GATHER,),
    "whole rows come in, unaligned loads pick the kept columns": (TilingKey.CROP_PACKED_UNALIGNED,),
    "each core's rows make one round trip through the UB": (TilingKey.CROP_ROWS,),
    "a strided DMA expands the piece as it reads, a burst writes each copy": (
        TilingKey.TILE_STRIDED,
        TilingKey.TILE_STRIDED_5D,
    ),
    "input is read once, the vector unit replicates it, a DMA writes each copy": (
        TilingKey.TILE_REPLICATE,
        TilingKey.TILE_REPLICATE_REGISTER,
    ),
    "a burst reads a run of input, a burst writes each copy": (TilingKey.TILE_BURST,),
    "each element is splatted over a buffer, a burst writes each copy": (TilingKey.TILE_SPLAT,),
}
MOVEMENT = {key: text for text, keys in _MOVEMENTS.items() for key in keys}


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
