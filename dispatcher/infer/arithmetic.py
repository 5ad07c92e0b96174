"""Rules of the elementwise ops."""

import torch

from ..call.registry import register_infer
from ..errors import ArgumentValueError, dtype_name
from ..schema.enums import WORDS_BY_ARGUMENT
from ..schema.spec import TensorSpec
from ..schema.values import Number
from .dtypes import Operand, promote, shape_of
from .probe import aten_dtype
from .shapes import broadcast_shape


@register_infer("Mul")
def mul(input: Operand, other: Operand) -> TensorSpec:
    shape = broadcast_shape(shape_of(input), shape_of(other), "input", "other")
    return TensorSpec(shape, promote(input, other, "input", "other"))


@register_infer("DivMod")
def div_mod(input: Operand, other: Operand, rounding_mode: int | None) -> TensorSpec:
    mode = None if rounding_mode is None else WORDS_BY_ARGUMENT["rounding_mode"][rounding_mode]
    if mode not in (None, "trunc", "floor"):
        raise ArgumentValueError(f"rounding_mode is {mode!r}, but must be None, 'trunc' or 'floor'")
    shape = broadcast_shape(shape_of(input), shape_of(other), "input", "other")
    common = promote(input, other, "input", "other")
    # A number is first wrapped into the dtype, so 256 is zero to an int8.
    if mode and _is_integer(common) and isinstance(other, int) and 0 not in shape and other % 256**common.itemsize == 0:
        raise ArgumentValueError(f"other is {other}, which is a division by zero in {dtype_name(common)}")
    dtype = aten_dtype(
        lambda a, b, mode: torch.div(a, b, rounding_mode=mode), input=input, other=other, rounding_mode=mode
    )
    return TensorSpec(shape, dtype)


@register_infer("PowScalarTensor")
def pow_scalar_tensor(input: Number, exponent: TensorSpec) -> TensorSpec:
    return TensorSpec(exponent.shape, aten_dtype(torch.pow, input=input, exponent=exponent))


@register_infer("PowTensorScalar")
def pow_tensor_scalar(input: TensorSpec, exponent: Number) -> TensorSpec:
    if _is_integer(input.dtype) and isinstance(exponent, int) and exponent < 0:
        raise ArgumentValueError(
            f"exponent is {exponent}, but input is {dtype_name(input.dtype)}, and integers have no negative powers"
        )
    return TensorSpec(input.shape, aten_dtype(torch.pow, input=input, exponent=exponent))


@register_infer("Round")
def round_(input: TensorSpec, decimals: int) -> TensorSpec:
    if decimals == 0:
        return TensorSpec(input.shape, aten_dtype(torch.round, input=input))
    return TensorSpec(input.shape, aten_dtype(lambda x, n: torch.round(x, decimals=n), input=input, decimals=decimals))


@register_infer("SiLU")
def silu(input: TensorSpec) -> TensorSpec:
    return TensorSpec(input.shape, aten_dtype(torch.nn.functional.silu, input=input))


@register_infer("SiLUGrad")
def silu_grad(dout: TensorSpec, x: TensorSpec) -> TensorSpec:
    shape = broadcast_shape(dout.shape, x.shape, "dout", "x")
    return TensorSpec(shape, aten_dtype(torch.ops.aten.silu_backward, dout=dout, x=x))


def _is_integer(dtype: torch.dtype) -> bool:
    return not (dtype.is_floating_point or dtype.is_complex)
