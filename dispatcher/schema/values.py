"""Boxed values: MindSpore's way to pass everything that is not a tensor."""

import numbers
import operator
from collections.abc import Iterable, Iterator
from typing import Any, Generic, NoReturn, TypeGuard, TypeVar

import numpy as np
import torch
from torch.compiler import is_dynamo_compiling

from ..errors import ArgumentOverflowError, ArgumentTypeError, Unsupported, describe, has_shape, named
from ..signals import unless_interrupt
from ..tensors import has_values, is_inexact
from ..torch_private import comes_from_traced_inputs, is_jit_tracing

Number = bool | int | float | complex

INT64_MIN, INT64_MAX, UINT64_MAX = -(2**63), 2**63 - 1, 2**64 - 1

T = TypeVar("T")


def wrong_type(name: str, expected: str, value: object) -> ArgumentTypeError:
    kind = "" if value is None or isinstance(value, torch.Tensor) else f" ({type(value).__name__})"
    return ArgumentTypeError(f"{name} must be {expected}, but got {describe(value)}{kind}")


def _is_traced_number(value: Any) -> bool:
    """`jit.trace` gives a size as a 0-d tensor, and follows it for as long as it stays one."""
    return isinstance(value, torch.Tensor) and not is_dynamo_compiling() and is_jit_tracing() and not value.dim()


def values_of(tensor: torch.Tensor, name: str) -> Any:
    """`tensor.tolist()`, but never so that a graph keeps the values that it was traced with."""
    if is_dynamo_compiling():
        return tensor.tolist()
    if is_jit_tracing() and tensor.dtype != torch.bool:
        return [values_of(row, name) for row in tensor.unbind()] if tensor.dim() else tensor
    if has_values(tensor) and comes_from_traced_inputs(tensor):
        raise Unsupported(f"{name} is a tensor that make_fx is tracing, and its graph would keep these values for good")
    return tensor.tolist()


def as_int(value: Any, name: str) -> int:
    """Accepts what torch takes for an int: numpy integers and 0-d integer tensors too, but no bool."""
    if isinstance(value, torch.SymInt):
        return value  # type: ignore[return-value]
    if isinstance(value, torch.Tensor):
        if is_inexact(value) or value.dtype == torch.bool or value.is_meta or value.dim():
            raise wrong_type(name, "an int", value)
        if _is_traced_number(value):
            return value  # type: ignore[return-value]
    elif isinstance(value, bool) or not isinstance(value, (int, np.integer)):
        raise wrong_type(name, "an int", value)
    number = value if type(value) is int else operator.index(value)
    if not INT64_MIN <= number <= INT64_MAX:
        raise ArgumentOverflowError(f"{name} is {describe(number)}, which does not fit in 64 bits")
    return number


def as_float(value: Any, name: str) -> float:
    if _is_traced_number(value):
        return value.double()  # type: ignore[no-any-return]
    if isinstance(value, bool) or not isinstance(value, (float, int, numbers.Real, torch.SymFloat)):
        raise wrong_type(name, "a float", value)
    try:
        return value if type(value) is float else float(value)
    except unless_interrupt(OverflowError):
        raise ArgumentOverflowError(f"{name} is {describe(value)}, which does not fit a float") from None


def as_bool(value: Any, name: str) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise wrong_type(name, "a bool", value)
    return bool(value)


def is_set(flag: Any, name: str, function: str) -> bool:
    """For a flag that no schema checks: anything that Python can take for true or false."""
    try:
        return bool(flag)
    except unless_interrupt(TypeError, ValueError, RuntimeError):
        raise named(wrong_type(name, "a bool", flag), function) from None


def is_iterable(values: Any) -> TypeGuard[Iterable[Any]]:
    """A 0-d array or tensor claims to be, but is not."""
    if isinstance(values, torch.Tensor) and not has_shape(values):
        return False
    return isinstance(values, Iterable) and getattr(values, "ndim", 1) != 0


def as_items(values: Any, name: str, expected: str) -> tuple[Any, ...]:
    """The items of a collection. A tensor is iterable too, but would pass for a list of its rows."""
    if not isinstance(values, (tuple, list)) and (isinstance(values, torch.Tensor) or not is_iterable(values)):
        raise wrong_type(name, expected, values)
    return tuple(values)


def as_ints(values: Any, name: str) -> tuple[int, ...]:
    items = as_items(values, name, "a tuple of ints")
    return tuple([item if type(item) is int else as_int(item, f"each of {name}") for item in items])


def as_dtypes(values: Any) -> frozenset[torch.dtype] | None:
    if values is None:
        return None
    expected = "a list of one or more torch.dtype"
    dtypes = as_items(values, "dtypes", expected)
    if {type(dtype) for dtype in dtypes} != {torch.dtype}:
        raise wrong_type("dtypes", expected, list(dtypes))
    return frozenset(dtypes)


def as_str(value: Any, name: str) -> str:
    if not isinstance(value, str):
        raise wrong_type(name, "a str", value)
    return value


def as_number(value: Any, name: str, expected: str = "a number") -> Number:
    if isinstance(value, (torch.SymInt, torch.SymFloat, torch.SymBool)) or _is_traced_number(value):
        return value  # type: ignore[no-any-return]
    if isinstance(value, (np.number, np.bool_)):
        value = value.item()
    if not isinstance(value, (bool, int, float, complex)):
        raise wrong_type(name, expected, value)
    if isinstance(value, int) and not INT64_MIN <= value <= UINT64_MAX:
        raise ArgumentOverflowError(f"{name} is {describe(value)}, which does not fit in 64 bits")
    return value


class Value(Generic[T]):
    """An immutable box around `value`."""

    __slots__ = ("value",)
    value: T

    def __init__(self, value: T) -> None:
        object.__setattr__(self, "value", value)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"{type(self).__name__} is immutable")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Value) and type(other) is type(self) and self.value == other.value

    def __hash__(self) -> int:
        return hash(self.value)

    def __reduce__(self) -> tuple[type, tuple[T]]:
        return type(self), (self.value,)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.value!r})"


class Int64Imm(Value[int]):
    """A boxed 64-bit integer. It also carries the id of a dtype, a device or an enum word."""

    __slots__ = ()

    def __init__(self, value: int) -> None:
        super().__init__(as_int(value, "the value of an Int64Imm"))

    def __index__(self) -> int:
        return self.value


class FP32Imm(Value[float]):
    """A boxed float. Despite its name, it keeps all 64 bits."""

    __slots__ = ()

    def __init__(self, value: float) -> None:
        super().__init__(as_float(value, "the value of an FP32Imm"))

    def __float__(self) -> float:
        return self.value


class BoolImm(Value[bool]):
    """A boxed bool."""

    __slots__ = ()

    def __init__(self, value: bool) -> None:
        super().__init__(as_bool(value, "the value of a BoolImm"))

    def __bool__(self) -> bool:
        return self.value


class StringImm(Value[str]):
    """A boxed string."""

    __slots__ = ()

    def __init__(self, value: str) -> None:
        super().__init__(as_str(value, "the value of a StringImm"))


class Scalar(Value[Number]):
    """A boxed bool, int, float or complex number."""

    __slots__ = ()

    def __init__(self, value: Number) -> None:
        super().__init__(as_number(value, "the value of a Scalar"))


class ValueTuple(Value[tuple[Any, ...]]):
    """A boxed sequence. Its items may be given boxed or plain, and are kept plain."""

    __slots__ = ()

    def __init__(self, value: Iterable[Any]) -> None:
        name, expected = "the value of a ValueTuple", "a tuple or list"
        if isinstance(value, (str, bytes, set, dict)):
            raise wrong_type(name, expected, value)
        super().__init__(tuple([unbox(item) for item in as_items(value, name, expected)]))

    def __len__(self) -> int:
        return len(self.value)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.value)

    def __getitem__(self, index: int | slice) -> Any:
        return self.value[index]


def unbox(value: Any) -> Any:
    return value.value if isinstance(value, Value) else value
