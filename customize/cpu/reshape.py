"""Reshape. A view acts on the device's own memory, so it serves every device."""

import torch
from torch import Tensor

from ...dispatcher import OpRunner, ValueTuple, register


@register("Reshape", device="*")
def reshape(op: OpRunner, input: Tensor, shape: tuple[int, ...]) -> Tensor:
    return torch.reshape(input, shape)


@register("Reshape", device="*")
def reshape_boxed(op: OpRunner, input: Tensor, shape: ValueTuple) -> Tensor:
    return torch.reshape(input, shape.value)
