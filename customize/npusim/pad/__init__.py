"""Pad: infer, tiling, kernel."""

import torch
from torch import Tensor

from ....devices.npusim import current_chip, to_bytes
from ....dispatcher import OpRunner, register
from ...strides import Layout, pad_order
from ..aicore import INTEGERS, check_rank, launch_plan
from ..plan import TilingKey
from . import crop_kernels, kernels
from .plan import BufferedPlan, SimtPlan
from .tiling import GATHER, SCATTER, WIDE_ROWS, PadPlan, pad_tiling

AICORE_DTYPES = (torch.bool, *INTEGERS, torch.float16, torch.bfloat16, torch.float32)

_CROP_KERNELS = {
    TilingKey.CROP_BURST: crop_kernels.crop_direct,
    TilingKey.CROP_BURST_RUN: crop_kernels.crop_direct,
    TilingKey.CROP_BURST_MATRIX: crop_kernels.crop_direct,
    TilingKey.CROP_STRIDED: crop_kernels.crop_direct,
    TilingKey.CROP_STRIDED_RUN: crop_kernels.crop_direct,
    TilingKey.CROP_PACKED_GATHER: crop_kernels.crop_packed,
    TilingKey.CROP_PACKED_UNALIGNED: crop_kernels.crop_packed,
    TilingKey.CROP_EMPTY: crop_kernels.crop_empty,
}


@register("Pad", device="npusim")
def pad(op: OpRunner, input: Tensor, paddings: tuple[tuple[int, int], ...], value: complex) -> Tensor:
    spec = op.infer(input, paddings, value)
    check_rank(spec)
    output = op.empty(spec)
    if 0 in spec.shape:
        return output
    if input.dtype in AICORE_DTYPES:
        plan = pad_tiling(tuple(input.shape), input.dtype.itemsize, paddings, current_chip())
        run_pad(op, plan, input, output, to_bytes(value, input.dtype))
    else:
        _pad_on_aicpu(op.device.host_tensor(input), op.device.host_tensor(output), paddings, value)
        op.record(unit="aicpu")
    return _with_torchs_strides(op, output, input, grows=max(map(max, paddings)) > 0)


def _with_torchs_strides(op: OpRunner, output: Tensor, input: Tensor, grows: bool) -> Tensor:
    """The kernels write row by row. torch keeps channels last, and if it only crops, any order of axes."""
    if grows:
        like = torch.empty_permuted(output.shape, pad_order(Layout(input.shape, input.stride())), device="meta")
    else:
        like = torch.empty_like(torch.empty_strided(output.shape, input.stride(), device="meta"))
    if like.is_contiguous():
        return output
    laid_out = torch.empty_strided(output.shape, like.stride(), dtype=output.dtype, device=output.device)
    op.device.host_tensor(laid_out).copy_(op.device.host_tensor(output))
    return laid_out


def run_pad(op: OpRunner, plan: PadPlan, input: Tensor, output: Tensor, fill: bytes) -> None:
    key = plan.tiling_key
    if isinstance(plan, SimtPlan):
        launch_plan(op, kernels.pad_simt, plan, input, output, fill)
    elif not isinstance(plan, BufferedPlan):
        kernel = crop_kernels.crop_rows if key is TilingKey.CROP_ROWS else _CROP_KERNELS[key]
        launch_plan(op, kernel, plan, input, output)
    elif key in WIDE_ROWS.values():
        launch_plan(op, kernels.pad_wide_rows, plan, input, output, fill)
    # Every core would build the same index, so it is built once for all of them.
    elif key in GATHER.values():
        launch_plan(op, kernels.pad_gather, plan, input, output, fill, kernels.gather_index(plan))
    elif key in SCATTER.values():
        launch_plan(op, kernels.pad_scatter, plan, input, output, fill, kernels.scatter_index(plan))
    else:
        launch_plan(op, kernels.pad_cut_last_axis, plan, input, output, fill)


def _pad_on_aicpu(input: Tensor, output: Tensor, paddings: tuple[tuple[int, int], ...], value: complex) -> None:
    output.fill_(value)
    for axis, (before, after) in enumerate(paddings):
        kept = input.shape[axis] + min(before, 0) + min(after, 0)
        input, output = input.narrow(axis, max(-before, 0), kept), output.narrow(axis, max(before, 0), kept)
    output.copy_(input)
