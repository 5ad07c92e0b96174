"""NewEmpty, NewOnes and NewZeros. They allocate through torch, so they serve every device."""

import torch
from torch import Tensor

from ...dispatcher import OpRunner, register


@register("NewEmpty", device="*")
def new_empty(
    op: OpRunner, input: Tensor, size: tuple[int, ...], dtype: torch.dtype | None, device: torch.device | None
) -> Tensor:
    if dtype is None and device is None:
        return input.new_empty(size)
    return input.new_empty(size, dtype=dtype, device=device)


@register("NewOnes", device="*")
def new_ones(op: OpRunner, input: Tensor, size: tuple[int, ...], dtype: torch.dtype | None) -> Tensor:
    return input.new_ones(size) if dtype is None else input.new_ones(size, dtype=dtype)


@register("NewZeros", device="*")
def new_zeros(op: OpRunner, input: Tensor, size: tuple[int, ...], dtype: torch.dtype | None) -> Tensor:
    return input.new_zeros(size) if dtype is None else input.new_zeros(size, dtype=dtype)
