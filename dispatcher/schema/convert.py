"""Builds, once per argument, the function that checks a value and brings it to its plain form."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from .. import plugins
from ..errors import ArgumentTypeError, ArgumentValueError, UnknownNameError, describe, dtype_name, has_shape
from ..signals import unless_interrupt
from ..text import suggest
from .enums import DEVICE_ALIASES, DEVICE_BY_ID, DTYPE_BY_ID, DTYPE_BY_NAME
from .model import REQUIRED, Argument, Cast, Kind
from .spec import UNKNOWN, UNKNOWN_RANK, TensorSpec
from .values import (
    Number,
    Value,
    as_bool,
    as_float,
    as_int,
    as_number,
    as_str,
    unbox,
    values_of,
    wrong_type,
)

Converter = Callable[[Any], Any]
_Check = Callable[[Any, str], Any]

_INDICES = (torch.int32, torch.int64)
_INTEGERS = (*_INDICES, torch.int8, torch.int16, torch.uint8, torch.uint16, torch.uint32, torch.uint64)


def converter(argument: Argument, *, for_infer: bool = False) -> Converter:
    """With `for_infer`, a tensor may be given as a TensorSpec, and comes out as one."""
    name, optional, casts = argument.name, argument.optional, argument.casts
    kind, depth = argument.type.kind, argument.type.depth

    check: _Check
    if kind is Kind.TENSOR:
        check = functools.partial(_as_tensor, casts=casts, for_infer=for_infer)
    elif kind is Kind.ENUM:
        check = functools.partial(_as_enum, words=argument.words)
    elif Cast.BOOL in casts:
        check = functools.partial(_or_bool, check=_CHECKS[kind])
    else:
        check = _CHECKS[kind]
    for level in range(1, depth + 1):
        expected = f"a tuple or list of {'tuples of ' * (level - 1)}{_PLURALS[kind]}"
        check = functools.partial(_as_sequence, item=check, expected=expected)
    from_tensor = Cast.TENSOR in casts
    has_shorthand = depth > 0 and bool(casts - {Cast.TENSOR, Cast.BOOL})
    default = argument.default
    defaults_to_number = kind is Kind.TENSOR and isinstance(default, Number) and Cast.NUMBER not in casts

    def convert(value: Any) -> Any:
        if isinstance(value, Value):
            value = value.value
        if value is None and optional:
            return None
        if value is REQUIRED:
            raise ArgumentTypeError(f"the argument {name} is missing")
        if defaults_to_number and type(value) is type(default) and value == default:
            value = torch.tensor(value, device="cpu")
        if from_tensor and isinstance(value, (torch.Tensor, TensorSpec)):
            _check_carrier(value, argument)
            if isinstance(value, TensorSpec) or value.is_meta:
                if not for_infer:
                    raise wrong_type(name, "given with its values", value)
                return TensorSpec(value.shape, value.dtype)
            value = values_of(value if depth or not value.dim() else value.squeeze(), name)
        if has_shorthand:
            value = _spell_out(value, argument)
        return check(value, name)

    return convert


def _check_carrier(tensor: torch.Tensor | TensorSpec, argument: Argument) -> None:
    """Checks a tensor that stands for plain values, such as a shape."""
    name, depth = argument.name, argument.type.depth
    if argument.type.kind is Kind.INT and tensor.dtype not in (_INDICES if depth else _INTEGERS):
        expected = "int32 or int64" if depth else "of an integer dtype"
        raise ArgumentTypeError(f"{name} as a tensor must be {expected}, but is {dtype_name(tensor.dtype)}")
    if isinstance(tensor, torch.Tensor) and not (has_shape(tensor) and tensor.layout is torch.strided):
        raise wrong_type(f"{name} as a tensor", "dense", tensor)
    shape = tuple(tensor.shape)
    if shape == UNKNOWN_RANK:
        return
    if not depth:
        if any(extent not in (1, UNKNOWN) for extent in shape):
            raise ArgumentValueError(f"{name} as a tensor must have one element, but has shape {shape}")
    elif len(shape) != depth and not (Cast.ITEM in argument.casts and len(shape) == depth - 1):
        raise ArgumentValueError(f"{name} as a tensor must have rank {depth}, but has shape {shape}")


def _spell_out(value: Any, argument: Argument) -> Any:
    """Expands the short ways to write a sequence."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if not isinstance(value, (tuple, list)):
        if argument.type.depth > 1 or isinstance(value, str) or value is None:
            return value
        return (value, value) if Cast.PAIR in argument.casts else (value,)
    if Cast.LAST_TWO in argument.casts and len(value) == 4:
        return value[2:]
    if argument.type.depth == 2 and value and all(map(_is_one_int, value)):
        return (value,)
    return value


def _is_one_int(item: Any) -> bool:
    """A tracer's sizes count."""
    return isinstance(unbox(item), (int, np.integer, torch.SymInt)) or (
        isinstance(item, torch.Tensor) and not item.dim()
    )


def _as_sequence(value: Any, name: str, item: _Check, expected: str) -> tuple[Any, ...]:
    if not isinstance(value, (tuple, list)):
        if not isinstance(value, np.ndarray) or value.ndim == 0:
            raise wrong_type(name, expected, value)
        value = value.tolist()
    items = [item(unbox(entry), f"{name}[{index}]") for index, entry in enumerate(value)]
    return tuple(items)


def _as_tensor(value: Any, name: str, casts: frozenset[Cast], for_infer: bool) -> Any:
    if Cast.SEQUENCE in casts and isinstance(value, (tuple, list)):
        try:
            value = torch.tensor(value)
        except unless_interrupt(TypeError, ValueError, RuntimeError):
            raise wrong_type(name, "a tensor or a regular sequence of numbers", value) from None
    if isinstance(value, torch.Tensor):
        if for_infer and not has_shape(value):
            raise wrong_type(name, "a tensor with a shape", value)
        return TensorSpec(value.shape, value.dtype) if for_infer else value
    if for_infer and isinstance(value, TensorSpec):
        return value
    if Cast.NUMBER in casts:
        return as_number(value, name, "a tensor or a number")
    raise wrong_type(name, "a tensor", value)


def _or_bool(value: Any, name: str, check: _Check) -> Any:
    return check(int(value) if isinstance(value, (bool, np.bool_)) else value, name)


def _as_enum(value: Any, name: str, words: tuple[str, ...]) -> int:
    if isinstance(value, str):
        if value.lower() not in words:
            raise UnknownNameError(f"{name} must be one of {', '.join(map(repr, words))}, but got {describe(value)}")
        return words.index(value.lower())
    if not _is_id(value):
        raise wrong_type(name, f"one of {', '.join(map(repr, words))}", value)
    if not 0 <= value < len(words):
        ids = ", ".join(f"{number} ({word})" for number, word in enumerate(words))
        raise UnknownNameError(f"{name} must be one of the ids {ids}, but got {describe(value)}")
    return int(value)


def _as_dtype(value: Any, name: str) -> torch.dtype:
    if isinstance(value, torch.dtype):
        return value
    if isinstance(value, str):
        word = value.removeprefix("torch.")
        if word not in DTYPE_BY_NAME:
            raise UnknownNameError(f"{name} is {describe(value)}, which is no dtype{suggest(word, DTYPE_BY_NAME)}")
        return DTYPE_BY_NAME[word]
    if not _is_id(value):
        raise wrong_type(name, "a torch.dtype, its name or its id", value)
    if value not in DTYPE_BY_ID:
        raise UnknownNameError(f"{name} is {describe(value)}, which is not the id of a dtype")
    return DTYPE_BY_ID[value]


def _as_device(value: Any, name: str) -> torch.device:
    if isinstance(value, torch.device):
        return value
    if _is_id(value):
        if value not in DEVICE_BY_ID:
            raise UnknownNameError(
                f"{name} is {describe(value)}, which is not the id of a device (0 to {max(DEVICE_BY_ID)})"
            )
        value = DEVICE_BY_ID[value]
    if not isinstance(value, str):
        raise wrong_type(name, "a torch.device, its name or its id", value)
    word, colon, index = value.partition(":")
    word = DEVICE_ALIASES.get(word, word)
    try:
        return torch.device(word + colon + index)
    except unless_interrupt(RuntimeError):
        raise plugins.unusable(name, value, word) from None


def _is_id(value: Any) -> bool:
    return isinstance(value, (int, np.integer)) and not isinstance(value, bool)


_CHECKS: dict[Kind, _Check] = {
    Kind.INT: as_int,
    Kind.FLOAT: as_float,
    Kind.BOOL: as_bool,
    Kind.STR: as_str,
    Kind.NUMBER: as_number,
    Kind.DTYPE: _as_dtype,
    Kind.DEVICE: _as_device,
    Kind.ANY: lambda value, name: value,
}
_PLURALS = {kind: f"{kind.value.lower()}s" for kind in Kind} | {Kind.ANY: "values"}
