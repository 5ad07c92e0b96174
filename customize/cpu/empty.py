"""Empty and EmptyLike. They allocate through torch, so they serve every device."""

import torch
from torch import Tensor

from ...dispatcher import OpRunner, register

_CPU = torch.device("cpu")


@register("Empty", device="*")
def empty(
    op: OpRunner, size: tuple[int, ...], dtype: torch.dtype | None, device: torch.device | None, pin_memory: bool
) -> Tensor:
    if pin_memory:
        return torch.empty(size=size, dtype=dtype, device=device or _CPU, pin_memory=True)
    return torch.empty(size=size, dtype=dtype, device=device or _CPU)


@register("EmptyLike", device="*")
def empty_like(
    op: OpRunner, input: Tensor, dtype: torch.dtype | None, device: torch.device | None, pin_memory: bool
) -> Tensor:
    if dtype is None and device is None and not pin_memory:
        return torch.empty_like(input)  # torch parses keywords slowly, even absent ones.
    return torch.empty_like(input, dtype=dtype, device=device, pin_memory=pin_memory)
