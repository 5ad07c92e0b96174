"""Pad."""

import torch
from torch import Tensor

from ...dispatcher import OpRunner, register
from ...dispatcher.values import Number


@register("Pad", device="cpu")
def pad(op: OpRunner, input: Tensor, paddings: tuple[tuple[int, int], ...], value: Number) -> Tensor:
    op.infer(input, paddings, value)
    flat = [amount for pair in paddings[::-1] for amount in pair]
    return torch.constant_pad_nd(input, flat, value)
