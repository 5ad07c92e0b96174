"""Tile."""

import torch
from torch import Tensor

from ...dispatcher import OpRunner, register


@register("Tile", device="cpu")
def tile(op: OpRunner, input: Tensor, dims: tuple[int, ...]) -> Tensor:
    return torch.tile(input, dims)
