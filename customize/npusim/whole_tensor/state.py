"""The ops on the device's state: its float status register, and the buffers that kernels add into."""

import torch
from torch import Tensor

from ....dispatcher import OpRunner, register
from ...cpu import copies
from ..rows import Slot, row
from .runner import kernel, shares_cpu_code

_ROWS = [row(Slot(torch.int32), addr=Slot(torch.int32))]


@kernel("NPUGetFloatStatusV2", _ROWS)
def get_float_status(op: OpRunner, addr: Tensor) -> Tensor:
    status = torch.zeros_like(addr)
    status[0] = bool(op.device.float_status)
    return status


@kernel("NPUClearFloatStatusV2", _ROWS)
def clear_float_status(op: OpRunner, addr: Tensor) -> Tensor:
    op.device.float_status, op.device.exact_float_status = 0, True
    return torch.zeros_like(addr)


@register("DynamicAtomicAddrClean", device="npusim")
@shares_cpu_code
def dynamic_atomic_addr_clean(
    op: OpRunner, buffers: tuple[Tensor, ...], automic_add_mem_size: tuple[int, ...] | None
) -> tuple[Tensor, ...]:
    copies.dynamic_atomic_addr_clean(op, tuple(map(op.device.host_tensor, buffers)), automic_add_mem_size)
    op.record(unit="whole tensors")
    return buffers
