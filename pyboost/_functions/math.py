"""Arithmetic, reductions and products, under torch's names."""

# mypy: disable-error-code="empty-body"

from typing import Any, overload

import torch
from torch import Tensor

from ..dispatcher import Int64Imm, Scalar, StringImm
from ..dispatcher.schema.values import Number
from .calls import call_function, generated
from .core import DTypeLike, Ints
from .overloads import through_torch

_pow_scalar_tensor, _pow_tensor_scalar = call_function("PowScalarTensor"), call_function("PowTensorScalar")
_max, _min, _matmul = call_function("Max"), call_function("Min"), call_function("MatMul")


@generated("DivMod")
def div(
    input: Tensor | Number | Scalar,
    other: Tensor | Number | Scalar,
    rounding_mode: str | int | Int64Imm | StringImm | None = None,
) -> Tensor:
    """Divides elementwise, with broadcasting and type promotion. `rounding_mode` may be "trunc" or "floor"."""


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


@generated("Round")
def round(input: Tensor, decimals: int | Int64Imm = 0) -> Tensor:
    """Rounds to `decimals` places, which may be negative. A tie goes to the even neighbour."""


@generated("SumExt")
def sum(input: Tensor, dim: Ints | None = None, keepdim: bool = False, dtype: DTypeLike | None = None) -> Tensor:
    """Sums over the axes `dim`, by default all. Integers and bool widen to int64 unless `dtype` is given."""


@generated("MeanExt")
def mean(input: Tensor, dim: Ints | None = None, keepdim: bool = False, dtype: DTypeLike | None = None) -> Tensor:
    """Averages over the axes `dim`, by default all. Integers need a floating `dtype` to be cast to."""


@generated("ProdExt")
def prod(
    input: Tensor, dim: int | Int64Imm | None = None, keepdim: bool = False, dtype: DTypeLike | None = None
) -> Tensor:
    """Multiplies along the axis `dim`, by default all. Integers and bool widen to int64 unless `dtype` is given."""


@overload
def max(input: Tensor, dim: Tensor | None = None) -> Tensor: ...
@overload
def max(input: Tensor, dim: int, keepdim: bool = False) -> torch.return_types.max: ...
def max(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False) -> Any:
    """The largest element. With a `dim`, or a second tensor in its place, it is `torch.max`."""
    if dim is None and not keepdim:
        return _max(input)
    return through_torch("max", torch.max, *((input, dim, keepdim) if keepdim else (input, dim)))


@overload
def min(input: Tensor, dim: Tensor | None = None) -> Tensor: ...
@overload
def min(input: Tensor, dim: int, keepdim: bool = False) -> torch.return_types.min: ...
def min(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False) -> Any:
    """The smallest element. With a `dim`, or a second tensor in its place, it is `torch.min`."""
    if dim is None and not keepdim:
        return _min(input)
    return through_torch("min", torch.min, *((input, dim, keepdim) if keepdim else (input, dim)))


@generated("MatMulExt")
def matmul(input: Tensor, other: Tensor) -> Tensor:
    """Multiplies matrices, vectors, or batches of matrices that broadcast."""


def mm(input: Tensor, mat2: Tensor, out_dtype: DTypeLike | None = None) -> Tensor:
    """Multiplies two matrices. With 16-bit floats, `out_dtype` may be float32."""
    result: Tensor = _matmul(input, mat2, False, False, None, out_dtype)
    return result
