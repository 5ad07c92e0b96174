"""What the kernels on the AI Core share: their launch, their buffers and their simplest synchronisation."""

from collections.abc import Callable
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from ...devices.npusim import Core, Pipe, Queue, View, is_plain, launch
from ...dispatcher import OpRunner, TensorSpec, Unsupported
from .plan import MAX_RANK, Plan

Index = NDArray[Any]

V, MTE2, MTE3 = Pipe.V, Pipe.MTE2, Pipe.MTE3

INTEGERS = (
    *(torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.uint8, torch.uint16, torch.uint32, torch.uint64),
)


def check_rank(output: TensorSpec) -> None:
    if len(output.shape) > MAX_RANK:
        raise Unsupported(f"its kernel takes ranks up to {MAX_RANK}, but the call has rank {len(output.shape)}")


def packed(op: OpRunner, tensor: Tensor) -> Tensor:
    """The tensor itself if a launch can take it, or else a contiguous copy."""
    if is_plain(tensor):
        return tensor
    copy = op.empty(TensorSpec(tensor.shape, tensor.dtype))
    op.device.host_tensor(copy).copy_(op.device.host_tensor(tensor))
    return copy


def launch_plan(
    op: OpRunner, kernel: Callable[..., None], plan: Plan, input: Tensor, output: Tensor, *args: object
) -> None:
    """Runs `kernel(core, input, output, plan, *args)` as the plan says."""
    launch(
        op,
        kernel,
        [packed(op, input)],
        [output],
        plan,
        *args,
        block_dim=max(plan.busy_cores, 1),  # Cores that are launched with nothing to do are counted, but not simulated.
        tiling_key=plan.tiling_key,
        ub_slack=plan.ub_slack,
        pipelined=True,
    )
    op.record(cores=plan.block_dim)


def reserve(core: Core, plan: Plan, dtype: torch.dtype) -> list[View]:
    """The plan's UB buffers, for a kernel that orders their use with flags."""
    return [core.alloc(nbytes // plan.itemsize, dtype) for nbytes in plan.ub_buffers]


def copy_queue(core: Core, plan: Plan, dtype: torch.dtype) -> Queue:
    """The plan's UB buffers, as a queue from the DMA that loads them to the DMA that stores them."""
    return core.queue(MTE2, MTE3, plan.ub_buffers[0] // plan.itemsize, dtype, len(plan.ub_buffers))


def vector_queues(core: Core, plan: Plan, dtype: torch.dtype) -> tuple[Queue, Queue]:
    """The plan's UB buffers, as a queue into the vector unit and one out of it.

    The plan lists the input buffers, as many output buffers, and perhaps one for an index, which is only reserved.
    """
    sizes, depth = plan.ub_buffers, len(plan.ub_buffers) // 2
    loads = core.queue(MTE2, V, sizes[0] // plan.itemsize, dtype, depth)
    stores = core.queue(V, MTE3, sizes[depth] // plan.itemsize, dtype, depth)
    if len(sizes) % 2:
        core.alloc(sizes[-1], torch.uint8)
    return loads, stores


def pass_on(queue: Queue, view: View) -> None:
    """Passes a buffer from the queue's producer to its consumer, when no other is queued before it."""
    queue.enque(view)
    queue.deque()


def sync(core: Core, src: Pipe, dst: Pipe, event: int = 0) -> None:
    """The later work of `dst` waits for the earlier work of `src`."""
    core.set_flag(src, dst, event)
    core.wait_flag(src, dst, event)
