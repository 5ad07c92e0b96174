"""The elementwise ops other than Mul."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...dispatcher import ArgumentValueError, OpRunner, TensorSpec, Unsupported, register, register_infer
from ...dispatcher.call.equivalents import Run, map_arguments
from ...dispatcher.compiled.entries import compiled
from ...dispatcher.errors import dtype_name
from ...dispatcher.infer.dtypes import Operand, promote, shape_of
from ...dispatcher.infer.probe import aten_dtype
from ...dispatcher.infer.shapes import broadcast_shape
from ...dispatcher.schema.enums import WORDS_BY_ARGUMENT
from ...dispatcher.schema.values import Number

_ROUNDING = WORDS_BY_ARGUMENT["rounding_mode"]
_divide: Callable[..., Tensor] = torch.div  # Its stub leaves out complex numbers.


@register_infer("DivMod")
def infer_div_mod(input: Operand, other: Operand, rounding_mode: int | None) -> TensorSpec:
    mode = None if rounding_mode is None else _ROUNDING[rounding_mode]
    if mode not in (None, "trunc", "floor"):
        raise ArgumentValueError(f"rounding_mode is {mode!r}, but must be None, 'trunc' or 'floor'")
    shape = broadcast_shape(shape_of(input), shape_of(other), "input", "other")
    common = promote(input, other, "input", "other")
    # A number is first wrapped into the dtype, so 256 is zero to an int8.
    if (
        mode
        and _is_integer_dtype(common)
        and isinstance(other, int)
        and 0 not in shape
        and other % 256**common.itemsize == 0
    ):
        raise ArgumentValueError(f"other is {other}, which is a division by zero in {dtype_name(common)}")
    dtype = aten_dtype(
        lambda a, b, mode: torch.div(a, b, rounding_mode=mode), input=input, other=other, rounding_mode=mode
    )
    return TensorSpec(shape, dtype)


@register("DivMod", device="cpu")
@compiled("DivMod")
def div_mod(op: OpRunner, input: Tensor | Number, other: Tensor | Number, rounding_mode: int | None) -> Tensor:
    if rounding_mode is None:
        return _divide(input, other)
    mode = _ROUNDING[rounding_mode]
    may_be_minus_one = not (type(other) is int and 0 < other < 128)  # A larger one may wrap around to it.
    if mode == "trunc" and may_be_minus_one and _is_integer(input) and _is_integer(other):
        # ATen's truncation kills the process on the smallest integer over -1. Its floor wraps around instead.
        floor = _divide(input, other, rounding_mode="floor")
        return floor + ((floor < 0) & (floor * other != input))
    return _divide(input, other, rounding_mode=mode)


def _div_from_aten(run: Run, input: Tensor | Number, other: Tensor | Number, mode: str | None) -> Any:
    if mode not in (None, "trunc", "floor"):
        raise Unsupported(f"it has no rounding mode {mode!r}")
    return run(input, other, mode and _ROUNDING.index(mode))


def _to_div_mode(run: Run, input: Tensor | Number, other: Tensor | Number, rounding_mode: int | None) -> Any:
    return run(input, other, None if rounding_mode is None else _ROUNDING[rounding_mode])


map_arguments("DivMod", "aten::div.Tensor_mode", _div_from_aten, _to_div_mode)


@register_infer("PowScalarTensor")
def infer_pow_scalar_tensor(input: Number, exponent: TensorSpec) -> TensorSpec:
    return TensorSpec(exponent.shape, aten_dtype(torch.pow, input=input, exponent=exponent))


@register("PowScalarTensor", device="cpu")
@compiled("PowScalarTensor")
def pow_scalar_tensor(op: OpRunner, input: Number, exponent: Tensor) -> Tensor:
    return torch.pow(input, exponent)


@register_infer("PowTensorScalar")
def infer_pow_tensor_scalar(input: TensorSpec, exponent: Number) -> TensorSpec:
    if _is_integer_dtype(input.dtype) and isinstance(exponent, int) and exponent < 0:
        raise ArgumentValueError(
            f"exponent is {exponent}, but input is {dtype_name(input.dtype)}, and integers have no negative powers"
        )
    return TensorSpec(input.shape, aten_dtype(torch.pow, input=input, exponent=exponent))


@register("PowTensorScalar", device="cpu")
@compiled("PowTensorScalar")
def pow_tensor_scalar(op: OpRunner, input: Tensor, exponent: Number) -> Tensor:
    return input.pow(exponent)


@register_infer("Round")
def infer_round(input: TensorSpec, decimals: int) -> TensorSpec:
    if decimals == 0:
        return TensorSpec(input.shape, aten_dtype(torch.round, input=input))
    return TensorSpec(input.shape, aten_dtype(lambda x, n: torch.round(x, decimals=n), input=input, decimals=decimals))


@register("Round", device="cpu")
@compiled("Round")
def round_(op: OpRunner, input: Tensor, decimals: int) -> Tensor:
    return input.round(decimals=decimals) if decimals else input.round()


def _floats_only(run: Run, input: Tensor, decimals: int) -> Any:
    if not input.is_floating_point():
        raise Unsupported("aten::round.decimals takes only floats")
    return run(input, decimals)


map_arguments("Round", "aten::round.decimals", _floats_only, _floats_only)


@register_infer("SiLU")
def infer_silu(input: TensorSpec) -> TensorSpec:
    return TensorSpec(input.shape, aten_dtype(torch.nn.functional.silu, input=input))


@register("SiLU", device="cpu")
@compiled("SiLU")
def silu(op: OpRunner, input: Tensor) -> Tensor:
    return torch.nn.functional.silu(input)


@register_infer("SiLUGrad")
def infer_silu_grad(dout: TensorSpec, x: TensorSpec) -> TensorSpec:
    shape = broadcast_shape(dout.shape, x.shape, "dout", "x")
    return TensorSpec(shape, aten_dtype(torch.ops.aten.silu_backward, dout=dout, x=x))


@register("SiLUGrad", device="cpu")
@compiled("SiLUGrad", takes_gradients=False)
def silu_grad(op: OpRunner, dout: Tensor, x: Tensor) -> Tensor:
    if not (dout.requires_grad or x.requires_grad):
        fused: Tensor = torch.ops.aten.silu_backward.default(dout, x)
        return fused
    # ATen's fused kernel has no derivative of its own.
    dtype = op.infer(dout, x).dtype
    x = x.to(torch.promote_types(dtype, torch.float32))
    sigmoid = x.sigmoid()
    return (dout * sigmoid * (1 + x * (1 - sigmoid))).to(dtype)


def _is_integer(operand: Tensor | Number) -> bool:
    return _is_integer_dtype(operand.dtype) if isinstance(operand, Tensor) else isinstance(operand, int)


def _is_integer_dtype(dtype: torch.dtype) -> bool:
    return not (dtype.is_floating_point or dtype.is_complex)
