"""Pad: infer, tiling, kernel."""

from collections.abc import Callable

import torch
from torch import Tensor

from ....devices.npusim import current_chip, to_bytes
from ....dispatcher import OpRunner, register
from ...strides import Layout, pad_order
from ..aicore import INTEGERS, check_rank, launch_plan
from ..plan import family_of
from . import crop_kernels, kernels
from .plan import BufferedPlan, CropPlan
from .tiling import PadPlan, pad_tiling

AICORE_DTYPES = (torch.bool, *INTEGERS, torch.float16, torch.bfloat16, torch.float32)

_KERNELS: dict[str, Callable[..., None]] = {
    "PAD_SIMT": kernels.pad_simt,
    "PAD_CUT_LAST_AXIS": kernels.pad_cut_last_axis,
    "PAD_WIDE_ROWS": kernels.pad_wide_rows,
    "PAD_GATHER": kernels.pad_gather,
    "PAD_SCATTER": kernels.pad_scatter,
    "CROP_BURST": crop_kernels.crop_direct,
    "CROP_STRIDED": crop_kernels.crop_direct,
    "CROP_PACKED_GATHER": crop_kernels.crop_packed,
    "CROP_PACKED_UNALIGNED": crop_kernels.crop_packed,
    "CROP_ROWS": crop_kernels.crop_rows,
}
_INDICES = {"PAD_GATHER": kernels.gather_index, "PAD_SCATTER": kernels.scatter_index}


@register("Pad", device="npusim")
def pad(op: OpRunner, input: Tensor, paddings: tuple[tuple[int, int], ...], value: complex) -> Tensor:
    spec = op.infer(input, paddings, value)
    check_rank(spec)
    output = op.empty(spec)
    if 0 in spec.shape:
        return output
    if input.dtype in AICORE_DTYPES:
        plan = pad_tiling(tuple(input.shape), input.dtype.itemsize, paddings, current_chip())
        _pad_on_aicore(op, plan, input, output, to_bytes(value, input.dtype))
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


def _pad_on_aicore(op: OpRunner, plan: PadPlan, input: Tensor, output: Tensor, fill: bytes) -> None:
    family = family_of(plan.tiling_key)
    args: list[object] = [] if isinstance(plan, CropPlan) else [fill]
    if isinstance(plan, BufferedPlan) and family in _INDICES:
        args.append(_INDICES[family](plan))  # Every core would build the same index, so it is built once for all.
    launch_plan(op, _KERNELS[family], plan, input, output, *args)


def _pad_on_aicpu(input: Tensor, output: Tensor, paddings: tuple[tuple[int, int], ...], value: complex) -> None:
    output.fill_(value)
    for axis, (before, after) in enumerate(paddings):
        kept = input.shape[axis] + min(before, 0) + min(after, 0)
        input, output = input.narrow(axis, max(-before, 0), kept), output.narrow(axis, max(before, 0), kept)
    output.copy_(input)
