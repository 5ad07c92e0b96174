"""Asks ATen which dtypes a kernel takes and gives. Its answers vary by release, so a table here would drift."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..errors import ArgumentOverflowError, ArgumentTypeError, describe, dtype_name
from ..schema.spec import TensorSpec
from .checks import NUMBERS, either

_REFUSALS = (RuntimeError, TypeError, OverflowError)


def aten_dtype(function: Callable[..., Tensor], /, **operands: Any) -> torch.dtype:
    """The dtype of `function(*operands)`, found on tensors of at most one element. Check the shapes first."""
    try:
        return function(*map(_sample, operands.values())).dtype
    except _REFUSALS as error:
        given = " and ".join(f"{name} ({_kind(value)})" for name, value in operands.items() if value is not None)
        if "overflow" in str(error).lower():
            raise ArgumentOverflowError(f"it cannot take {given}: the number does not fit the dtype") from None
        usable = [dtype for dtype in (torch.bool, *NUMBERS) if _works(function, operands, dtype)]
        advice = f"the tensors may all be {either(usable)}" if usable else str(error).partition("\n")[0]
        raise ArgumentTypeError(f"it cannot take {given}; {advice}") from None


def _sample(value: Any, dtype: torch.dtype | None = None) -> Any:
    if not isinstance(value, TensorSpec):
        return value
    # Rank and emptiness are kept: a 0-d tensor promotes less, and some kernels take any dtype if it is empty.
    return torch.ones([int(extent != 0) for extent in value.shape], dtype=dtype or value.dtype, device="cpu")


def _works(function: Callable[..., Tensor], operands: dict[str, Any], dtype: torch.dtype) -> bool:
    try:
        function(*(_sample(value, dtype) for value in operands.values()))
    except _REFUSALS:
        return False
    return True


def _kind(value: Any) -> str:
    if isinstance(value, torch.dtype):
        return dtype_name(value)
    return dtype_name(value.dtype) if isinstance(value, TensorSpec) else describe(value)
