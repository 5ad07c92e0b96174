"""torch's type promotion, for specs and Python numbers."""

import torch

from ..errors import ArgumentOverflowError, ArgumentTypeError, describe, dtype_name
from ..schema.spec import TensorSpec
from ..schema.values import Number
from ..signals import unless_interrupt
from .probe import in_words

Operand = TensorSpec | Number


def shape_of(operand: Operand) -> tuple[int, ...]:
    return operand.shape if isinstance(operand, TensorSpec) else ()


def promote(x: Operand, y: Operand, x_name: str, y_name: str) -> torch.dtype:
    """The result dtype, in which a 0-d tensor counts for less than others, and a number for less still."""
    if isinstance(x, TensorSpec) and isinstance(y, TensorSpec) and x.dtype == y.dtype:
        return x.dtype
    try:
        return torch.result_type(_stand_in(x), _stand_in(y))
    except unless_interrupt(RuntimeError):
        raise ArgumentTypeError(f"{x_name} ({in_words(x)}) and {y_name} ({in_words(y)}) have no common dtype") from None


def check_fits(value: Number, dtype: torch.dtype, name: str) -> None:
    """Refuses a number that torch would not convert to `dtype`. Fractions are cut off, as they are there."""
    if value == 0:
        return
    try:
        # With one element, torch takes a shortcut that does not check 16-bit floats.
        torch.full((2,), value, dtype=dtype, device="cpu")
    except unless_interrupt(RuntimeError, OverflowError):
        raise ArgumentOverflowError(f"{name} is {describe(value)}, which {dtype_name(dtype)} cannot hold") from None


def _stand_in(operand: Operand) -> torch.Tensor | Number:
    if isinstance(operand, TensorSpec):
        return torch.empty((0,) if operand.shape else (), dtype=operand.dtype, device="cpu")
    return operand
