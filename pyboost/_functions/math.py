"""Arithmetic, reductions and products, under torch's names."""

from typing import Any, overload

import torch
from torch import Tensor

from ..dispatcher import Scalar
from ..dispatcher.schema.values import Number, is_set
from .annotations import DTypeLike
from .calls import call_function
from .overloads import through_torch

_pow_scalar_tensor, _pow_tensor_scalar = call_function("PowScalarTensor"), call_function("PowTensorScalar")
_max, _min, _matmul = call_function("Max"), call_function("Min"), call_function("MatMul")


def pow(input: Tensor | Number | Scalar, exponent: Tensor | Number | Scalar) -> Tensor:
    """Raises `input` to the power `exponent`, elementwise. One of them may be a number."""
    result: Tensor
    if not isinstance(exponent, Tensor):
        result = _pow_tensor_scalar(input, exponent)
    elif not isinstance(input, Tensor):
        result = _pow_scalar_tensor(input, exponent)
    else:
        result = through_torch("pow", torch.pow, input, exponent)
    return result


@overload
def max(input: Tensor, dim: Tensor | None = None) -> Tensor: ...
@overload
def max(input: Tensor, dim: int, keepdim: bool = False) -> torch.return_types.max: ...
def max(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False) -> Any:
    """The largest element. With a `dim`, or a second tensor in its place, it is `torch.max`."""
    if keepdim is not False and is_set(keepdim, "keepdim", "max"):
        return through_torch("max", torch.max, input, dim, keepdim)
    return _max(input) if dim is None else through_torch("max", torch.max, input, dim)


@overload
def min(input: Tensor, dim: Tensor | None = None) -> Tensor: ...
@overload
def min(input: Tensor, dim: int, keepdim: bool = False) -> torch.return_types.min: ...
def min(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False) -> Any:
    """The smallest element. With a `dim`, or a second tensor in its place, it is `torch.min`."""
    if keepdim is not False and is_set(keepdim, "keepdim", "min"):
        return through_torch("min", torch.min, input, dim, keepdim)
    return _min(input) if dim is None else through_torch("min", torch.min, input, dim)


def mm(input: Tensor, mat2: Tensor, out_dtype: DTypeLike | None = None) -> Tensor:
    """Multiplies two matrices. With 16-bit floats, `out_dtype` may be float32."""
    result: Tensor = _matmul(input, mat2, False, False, None, out_dtype)
    return result
