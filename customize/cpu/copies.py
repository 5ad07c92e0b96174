"""The ops that copy, convert or clear a tensor."""

import torch
from torch import Tensor

from ...dispatcher import ArgumentValueError, OpRunner, register
from ...dispatcher.writes import check_not_frozen, check_writable


@register("Identity", device="cpu")
def identity(op: OpRunner, input_x: Tensor) -> Tensor:
    return input_x.clone()


@register("Cast", device="cpu")
def cast(op: OpRunner, x: Tensor, dst_type: torch.dtype) -> Tensor:
    return x.to(dtype=dst_type)  # For once the keyword is faster: it spares torch the overloads that take a device.


@register("InplaceCopy", device="cpu")
def inplace_copy(op: OpRunner, input: Tensor, src: Tensor, non_blocking: bool) -> Tensor:
    check_not_frozen(input, "input")
    return input.copy_(src, non_blocking)


@register("DynamicBroadcastTo", device="cpu")
def dynamic_broadcast_to(op: OpRunner, x: Tensor, shape: tuple[int, ...]) -> Tensor:
    if not x.dim() and shape and min(shape) < 0:
        op.infer(x, shape)  # From a 0-d tensor, ATen does not check the extents.
    return x.expand(shape).clone(memory_format=torch.contiguous_format)


@register("DynamicAtomicAddrClean", device="cpu")
def dynamic_atomic_addr_clean(
    op: OpRunner, buffers: tuple[Tensor, ...], automic_add_mem_size: tuple[int, ...] | None
) -> tuple[Tensor, ...]:
    op.infer(buffers, automic_add_mem_size)
    targets = []
    for index, buffer in enumerate(buffers):
        check_writable(buffer, f"buffers[{index}]")
        target = buffer.detach()
        if automic_add_mem_size is not None:
            if not buffer.is_contiguous():
                raise ArgumentValueError(f"buffers[{index}] is not contiguous, so it has no leading bytes to zero")
            target = target.as_strided((target.numel(),), (1,)).view(torch.uint8)[: automic_add_mem_size[index]]
        targets.append(target)
    for target in targets:
        target.zero_()
    return buffers
