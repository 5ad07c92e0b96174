"""How ATen's calls map onto YAML ops, so that `x * y`, `F.pad` and `pb.mul` share a device's kernels."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..dispatcher.twins import twin
from ..dispatcher.values import Number

Args = tuple[Any, ...]


@twin("aten::mul.Tensor", "Mul")
def mul(input: Tensor | Number, other: Tensor | Number) -> Args:
    if not isinstance(input, Tensor):
        # torch rounds a left-hand number to the result's dtype, and a call from torch gets torch's result.
        input = torch.from_numpy(np.array(input)).to(torch.result_type(input, other))
    return input, other


@twin("aten::constant_pad_nd", "Pad")
def pad(input: Tensor, amounts: list[int], value: Number) -> Args | None:
    if len(amounts) % 2 or len(amounts) > 2 * input.dim():
        return None
    last_first = list(zip(amounts[::2], amounts[1::2], strict=True))
    return input, ((0, 0),) * (input.dim() - len(last_first)) + tuple(last_first[::-1]), value


@twin("aten::repeat", "Tile")
def repeat(input: Tensor, repeats: list[int]) -> Args | None:
    return (input, tuple(repeats)) if len(repeats) >= input.dim() else None
