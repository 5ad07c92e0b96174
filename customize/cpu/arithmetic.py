"""The elementwise ops other than Mul."""

from collections.abc import Callable

import torch
from torch import Tensor

from ...dispatcher import OpRunner, register
from ...dispatcher.schema.enums import WORDS_BY_ARGUMENT
from ...dispatcher.schema.values import Number

_ROUNDING = WORDS_BY_ARGUMENT["rounding_mode"]
_divide: Callable[..., Tensor] = torch.div  # Its stub leaves out complex numbers.


@register("DivMod", device="cpu")
def div_mod(op: OpRunner, input: Tensor | Number, other: Tensor | Number, rounding_mode: int | None) -> Tensor:
    if rounding_mode is None:
        return _divide(input, other)
    mode = _ROUNDING[rounding_mode]
    if mode == "trunc" and _is_integer(input) and _is_integer(other):
        # ATen's truncation kills the process on the smallest integer over -1. Its floor wraps around instead.
        floor = _divide(input, other, rounding_mode="floor")
        return floor + ((floor < 0) & (floor * other != input))
    return _divide(input, other, rounding_mode=mode)


def _is_integer(operand: Tensor | Number) -> bool:
    if isinstance(operand, Tensor):
        return not (operand.is_floating_point() or operand.is_complex())
    return isinstance(operand, int)


@register("PowScalarTensor", device="cpu")
def pow_scalar_tensor(op: OpRunner, input: Number, exponent: Tensor) -> Tensor:
    return torch.pow(input, exponent)


@register("PowTensorScalar", device="cpu")
def pow_tensor_scalar(op: OpRunner, input: Tensor, exponent: Number) -> Tensor:
    return input.pow(exponent)


@register("Round", device="cpu")
def round_(op: OpRunner, input: Tensor, decimals: int) -> Tensor:
    return input.round(decimals=decimals) if decimals else input.round()


@register("SiLU", device="cpu")
def silu(op: OpRunner, input: Tensor) -> Tensor:
    return torch.nn.functional.silu(input)


@register("SiLUGrad", device="cpu")
def silu_grad(op: OpRunner, dout: Tensor, x: Tensor) -> Tensor:
    if not (dout.requires_grad or x.requires_grad):
        fused: Tensor = torch.ops.aten.silu_backward.default(dout, x)
        return fused
    # ATen's fused kernel has no derivative of its own.
    dtype = op.infer(dout, x).dtype
    x = x.to(torch.promote_types(dtype, torch.float32))
    sigmoid = x.sigmoid()
    return (dout * sigmoid * (1 + x * (1 - sigmoid))).to(dtype)
