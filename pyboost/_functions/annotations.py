"""The types in the signatures of the public functions."""

import functools
import operator
from collections.abc import Sequence
from types import GenericAlias
from typing import Any

import torch
from torch import Tensor

from ..dispatcher import BoolImm, FP32Imm, Int64Imm, Scalar, StringImm, ValueTuple
from ..dispatcher.schema.model import Argument, Cast, Kind, OpSchema, Type
from ..dispatcher.schema.values import Number

Ints = Sequence[int] | int | ValueTuple
DTypeLike = torch.dtype | str | int | Int64Imm
DeviceLike = torch.device | str | int | Int64Imm

_PLAIN: dict[Kind, Any] = {
    Kind.TENSOR: Tensor,
    Kind.INT: int,
    Kind.FLOAT: float,
    Kind.BOOL: bool,
    Kind.STR: str,
    Kind.NUMBER: Number,
    Kind.DTYPE: torch.dtype,
    Kind.DEVICE: torch.device,
    Kind.ENUM: int,
    Kind.ANY: object,
}
_ALSO_ACCEPTED: dict[Kind, Any] = {
    Kind.INT: Int64Imm,
    Kind.FLOAT: FP32Imm,
    Kind.BOOL: BoolImm,
    Kind.STR: StringImm,
    Kind.NUMBER: Scalar,
    Kind.DTYPE: DTypeLike,
    Kind.DEVICE: DeviceLike,
    Kind.ENUM: str | Int64Imm | StringImm,
}


def annotations_of(schema: OpSchema) -> dict[str, Any]:
    """The `__annotations__` of a function that takes and returns what the op does."""
    results = tuple(_returned(result.type) for result in schema.returns)
    returned = results[0] if len(results) == 1 else GenericAlias(tuple, results) if results else None
    return {**{argument.name: _accepted(argument) for argument in schema.args}, "return": returned}


def _accepted(argument: Argument) -> Any:
    """The union of the forms that a caller may pass."""
    kind, depth, casts = argument.type.kind, argument.type.depth, argument.casts
    forms = [_sequence(kind, depth), ValueTuple if depth else _ALSO_ACCEPTED.get(kind, _PLAIN[kind])]
    if depth and casts & {Cast.ITEM, Cast.PAIR}:
        forms.insert(1, _sequence(kind, depth - 1))
    if Cast.NUMBER in casts:
        forms.append(Number | Scalar)
    if Cast.SEQUENCE in casts:
        forms.append(Sequence[object] | ValueTuple)
    if Cast.TENSOR in casts:
        forms.append(Tensor)
    if argument.optional:
        forms.append(None)
    return functools.reduce(operator.or_, forms)


def _sequence(kind: Kind, depth: int) -> Any:
    return GenericAlias(Sequence, _sequence(kind, depth - 1)) if depth else _PLAIN[kind]


def _returned(result: Type) -> Any:
    if result.depth:
        return GenericAlias(tuple, (_returned(Type(result.kind, result.depth - 1)), ...))
    return _PLAIN[result.kind]
