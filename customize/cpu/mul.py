"""Mul."""

import torch
from torch import Tensor

from ...dispatcher import OpRunner, register
from ...dispatcher.values import Number


@register("Mul", device="cpu")
def mul(op: OpRunner, input: Tensor | Number, other: Tensor | Number) -> Tensor:
    if not isinstance(input, Tensor):
        # torch keeps a number's precision only on the right-hand side.
        input, other = other, input
    return torch.mul(input, other)
