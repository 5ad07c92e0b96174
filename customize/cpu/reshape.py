"""Reshape. A view acts on the device's own memory, so it serves every device."""

import torch
from torch import Tensor

from ...dispatcher import OpRunner, ValueTuple, register

_reshape = torch.reshape  # spares a lookup on every call


@register("Reshape", device="*")
def reshape(op: OpRunner, input: Tensor, shape: tuple[int, ...]) -> Tensor:
    return _reshape(input, shape)


@register("Reshape", device="*")
def reshape_boxed(op: OpRunner, input: Tensor, shape: ValueTuple) -> Tensor:
    return _reshape(input, shape.value)
