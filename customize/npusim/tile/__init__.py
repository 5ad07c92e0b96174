"""Tile: infer, tiling, kernel."""

import torch
from torch import Tensor

from ....devices.npusim import current_chip
from ....dispatcher import OpRunner, register
from ..aicore import INTEGERS, check_rank, launch_plan
from ..plan import family_of
from . import kernels
from .tiling import collapse, tile_tiling

AICORE_DTYPES = (
    *(torch.bool, *INTEGERS, torch.float16, torch.bfloat16, torch.float32),
    *(torch.complex64, torch.float8_e5m2, torch.float8_e4m3fn),
)
AICPU_DTYPES = (torch.float64, torch.complex128)

_KERNELS = {
    "TILE_STRIDED": kernels.tile_strided,
    "TILE_BURST": kernels.tile_burst,
    "TILE_REPLICATE": kernels.tile_replicate,
    "TILE_SPLAT": kernels.tile_splat,
}


@register("Tile", device="npusim", dtypes=AICORE_DTYPES + AICPU_DTYPES)
def tile(op: OpRunner, input: Tensor, dims: tuple[int, ...]) -> Tensor:
    spec = op.infer(input, dims)
    check_rank(spec)
    output = op.empty(spec)
    if 0 in spec.shape:
        return output
    if input.dtype in AICORE_DTYPES:
        plan = tile_tiling(tuple(input.shape), input.dtype.itemsize, dims, current_chip())
        launch_plan(op, _KERNELS[family_of(plan.tiling_key)], plan, input, output)
    else:
        axes = collapse(tuple(input.shape), dims)
        op.device.host_tensor(output).view(axes.target).copy_(op.device.host_tensor(input).reshape(axes.source))
        op.record(unit="aicpu")
    return output
