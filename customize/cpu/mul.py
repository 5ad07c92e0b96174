"""Mul."""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ...dispatcher import OpRunner, register
from ...dispatcher.values import Number
from .large_mul import multiply

LARGE_FROM = 1 << 17
"""Below this many output elements, no plan earns back its cost."""


@register("Mul", device="cpu")
def mul(op: OpRunner, input: Tensor | Number, other: Tensor | Number) -> Tensor:
    if not isinstance(input, Tensor):
        # torch keeps a number's precision only on the right-hand side.
        return mul(op, other, input) if isinstance(other, Tensor) else torch.mul(input, other)
    # A tracer's sizes must not be compared: that would tie its graph to them.
    if is_dynamo_compiling():
        return input.mul(other)
    at_most: Any = input.numel() * other.numel() if isinstance(other, Tensor) else input.numel()
    if type(at_most) is not int or at_most < LARGE_FROM:
        return input.mul(other)
    return multiply(input, other, LARGE_FROM)
