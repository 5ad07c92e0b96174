"""How ATen's calls map onto YAML ops, so that `x * y`, `F.pad` and `pb.mul` share a device's kernels."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..dispatcher.call.twins import twin
from ..dispatcher.schema.enums import WORDS_BY_ARGUMENT
from ..dispatcher.schema.values import Number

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


@twin("aten::div.Tensor", "DivMod")
@twin("aten::div.Tensor_mode", "DivMod")
def div(input: Tensor | Number, other: Tensor | Number, rounding_mode: str | None = None) -> Args | None:
    if rounding_mode not in (None, "trunc", "floor"):
        return None
    return input, other, rounding_mode and WORDS_BY_ARGUMENT["rounding_mode"].index(rounding_mode)


@twin("aten::sum.dim_IntList", "SumExt")
@twin("aten::mean.dim", "MeanExt")
def reduce(input: Tensor, dim: list[int] | None, keepdim: bool, dtype: torch.dtype | None) -> Args:
    return input, None if dim is None else tuple(dim), keepdim, dtype


@twin("aten::round", "Round")
@twin("aten::round.decimals", "Round")
def round_(input: Tensor, decimals: int = 0) -> Args:
    return input, decimals


@twin("aten::mm", "MatMul")
def mm(input: Tensor, mat2: Tensor) -> Args:
    return input, mat2, False, False, None, None


@twin("aten::masked_select", "MaskedSelect")
@twin("aten::max", "Max")
@twin("aten::min", "Min")
@twin("aten::nonzero", "NonZero")
@twin("aten::pixel_shuffle", "PixelShuffle")
@twin("aten::pow.Scalar", "PowScalarTensor")
@twin("aten::pow.Tensor_Scalar", "PowTensorScalar")
@twin("aten::silu", "SiLU")
def same_arguments(*args: Any) -> Args:
    return args
