"""Asks ATen what a kernel takes and gives, by calling it on made-up tensors. A table here would drift by release.

Every such question is a `probe`, and differs from the others in its stand-ins. From the cheapest to the most faithful,
they are `one_element`, `miniature`, `laid_out_as` and `copy_of`.
"""

import threading
import warnings
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, TypeGuard, TypeVar

import torch
from torch import Tensor

from .. import profiler
from ..draws import drawing_from
from ..errors import ArgumentOverflowError, ArgumentTypeError, describe, dtype_name
from ..schema.spec import TensorSpec
from ..signals import unless_interrupt
from .checks import NUMBERS, either

T = TypeVar("T")
Operand = Tensor | TensorSpec
Make = Callable[[Operand, str], Tensor]
"""From an operand and a device, "cpu" or "meta": the tensor that stands in for it there."""

_REFUSALS = (RuntimeError, TypeError, OverflowError)

_thread = threading.local()


def probe(function: Callable[..., Any], args: Sequence[Any], make: Make, device: str = "cpu") -> Any:
    """Calls `function` with a stand-in for each tensor and spec, and with no device or generator of the caller's."""

    def replaced(value: Any) -> Any:
        if isinstance(value, Operand):
            return make(value, device)
        if isinstance(value, torch.device):
            return torch.device(device)
        return None if isinstance(value, torch.Generator) else value

    return function(*map_leaves(replaced, args))


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    is_nested = isinstance(value, (tuple, list))
    return tuple([map_leaves(function, item) for item in value]) if is_nested else function(value)


def one_element(operand: Operand, device: str, dtype: torch.dtype | None = None) -> Tensor:
    # Rank and emptiness are kept: a 0-d tensor promotes less, and some kernels take any dtype if it is empty.
    return torch.ones([int(extent != 0) for extent in operand.shape], dtype=dtype or operand.dtype, device=device)


def miniature(operand: Operand, device: str, most: int = 2) -> Tensor:
    return laid_out_as(operand, device, [min(extent, most) for extent in operand.shape])


def laid_out_as(operand: Operand, device: str, shape: Sequence[int] | None = None) -> Tensor:
    """It holds ones, or zeros where it may hold indices."""
    shape, strides = operand.shape if shape is None else shape, _strides_of(operand)
    stored = [min(extent, 1) if stride == 0 else extent for extent, stride in zip(shape, strides, strict=True)]
    tensor = torch.empty_permuted(stored, _order_of(operand), dtype=operand.dtype, device=device)
    if device != "meta":
        tensor.fill_(operand.dtype != torch.int64)
    return tensor if stored == list(shape) else tensor.expand(shape)


def copy_of(operand: Operand, device: str) -> Tensor:
    return operand.to(device, copy=True) if has_data(operand) else laid_out_as(operand, device)


def has_data(operand: Operand) -> TypeGuard[Tensor]:
    return isinstance(operand, Tensor) and not operand.is_meta


def layout_of(operand: Operand) -> tuple[Hashable, ...]:
    """All that `laid_out_as` keeps of an operand, but its extents."""
    return operand.dtype, *_order_of(operand), *map(bool, _strides_of(operand))


def _order_of(operand: Operand) -> list[int]:
    """Of two axes with one stride, that of size 1 is the inner. With one channel, only that tells channels-last."""
    strides = _strides_of(operand)
    return sorted(range(len(strides)), key=lambda axis: (strides[axis], operand.shape[axis] > 1), reverse=True)


def _strides_of(operand: Operand) -> tuple[int, ...]:
    return operand.stride() if isinstance(operand, Tensor) else operand.strides


def aten_dtype(function: Callable[..., Tensor], /, **operands: Any) -> torch.dtype:
    """The dtype of `function(*operands)`, found on tensors of at most one element. Check the shapes first."""
    args = list(operands.values())
    try:
        found: torch.dtype = probe(function, args, one_element).dtype
    except unless_interrupt(*_REFUSALS) as error:
        given = " and ".join(f"{name} ({in_words(value)})" for name, value in operands.items() if value is not None)
        if "overflow" in str(error).lower():
            raise ArgumentOverflowError(f"it cannot take {given}: the number does not fit the dtype") from None
        usable = [dtype for dtype in (torch.bool, *NUMBERS) if _works(function, args, dtype)]
        advice = f"the tensors may all be {either(usable)}" if usable else str(error).partition("\n")[0]
        raise ArgumentTypeError(f"it cannot take {given}; {advice}") from None
    return found


def leaving_no_trace(may_draw: bool, function: Callable[..., T], *args: Any) -> T:
    """Makes a call that the user did not. Other threads keep their warnings and their random numbers."""
    warnings.simplefilter("ignore", _TrialWarning)
    was_asking = getattr(_thread, "is_asking", False)
    try:
        _thread.is_asking = True
        with torch.no_grad(), torch.autocast("cpu", enabled=False), profiler.paused():
            return drawing_from(torch.Generator, partial(function, *args)) if may_draw else function(*args)
    finally:
        _thread.is_asking = was_asking


class _WhileAsking(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return getattr(_thread, "is_asking", False)


class _TrialWarning(Warning, metaclass=_WhileAsking):
    """Every warning of a thread that is asking the CPU. `catch_warnings` would act on all the other threads too."""


def _works(function: Callable[..., Tensor], args: Sequence[Any], dtype: torch.dtype) -> bool:
    try:
        probe(function, args, lambda operand, device: one_element(operand, device, dtype))
    except unless_interrupt(*_REFUSALS):
        return False
    return True


def in_words(value: Any) -> str:
    if isinstance(value, torch.dtype):
        return dtype_name(value)
    return dtype_name(value.dtype) if isinstance(value, TensorSpec) else describe(value)
