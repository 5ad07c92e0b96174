"""What Pad and Tile share on their way to the AI Core."""

from collections.abc import Callable
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from ...devices.npusim import Core, View, is_plain, launch
from ...dispatcher import OpRunner, TensorSpec, Unsupported
from .plan import MAX_RANK, Plan

Index = NDArray[Any]

INTEGERS = (
    *(torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.uint8, torch.uint16, torch.uint32, torch.uint64),
)


def check_rank(output: TensorSpec) -> None:
    if len(output.shape) > MAX_RANK:
        raise Unsupported(f"its kernel takes ranks up to {MAX_RANK}, but the call has rank {len(output.shape)}")


def launch_plan(
    op: OpRunner, kernel: Callable[..., None], plan: Plan, input: Tensor, output: Tensor, *args: object
) -> None:
    """Runs `kernel(core, input, output, plan, *args)` as the plan says."""
    if not is_plain(input):
        packed = op.empty(TensorSpec(input.shape, input.dtype))
        op.device.host_tensor(packed).copy_(op.device.host_tensor(input))
        input = packed
    # Cores that are launched with nothing to do are counted, but not simulated.
    cores = max(plan.busy_cores, 1)
    launch(
        op, kernel, [input], [output], plan, *args, block_dim=cores, tiling_key=plan.tiling_key, ub_slack=plan.ub_slack
    )
    op.record(cores=plan.block_dim)


def reserve(core: Core, plan: Plan, dtype: torch.dtype) -> list[View]:
    """The plan's UB buffers."""
    return [core.alloc(nbytes // plan.itemsize, dtype) for nbytes in plan.ub_buffers]
