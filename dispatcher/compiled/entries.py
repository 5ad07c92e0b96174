"""Says which customize functions the core can stand in for, and makes the entry that a route then holds.

An entry takes an op's arguments as the caller gave them. It returns the result, or None to leave the call to Python.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from .. import torch_private
from ..call.op import OPS, Op
from ..schema.model import Argument, Cast, Kind, OpSchema
from . import load

F = TypeVar("F", bound=Callable[..., Any])


class _Mark(NamedTuple):
    schema: OpSchema
    calls: tuple[str, ...]
    reads_tensors: bool
    takes_gradients: bool


_marks: dict[str, dict[Callable[..., Any], _Mark]] = {}  # by op. An attribute would pass to a function's wrappers.


def compiled(op: str, *calls: str, reads_tensors: bool = True, takes_gradients: bool = True) -> Callable[[F], F]:
    """Marks a built-in function of `op` as one that the core can stand in for. It goes below `@register`.

    Without `calls`, the op has an entry of its own in C++. Otherwise each is an ATen call that is all the function
    does, such as "aten::mm(input, mat2)", provided that the arguments which it leaves out have their defaults. The
    first that fits is made. A name alone passes every argument.

    `reads_tensors` is false if only their shapes matter, and `takes_gradients` if the function does something else
    for a tensor that requires one.
    """

    def mark(function: F) -> F:
        _marks.setdefault(op, {})[function] = _Mark(OPS[op].schema, calls, reads_tensors, takes_gradients)
        return function

    return mark


def may_have_entry(op: Op) -> bool:
    return op.name in _marks


def are_marked_alike(op: Op, function: object, other: object) -> bool:
    marks = [mark for each in (function, other) for marked, mark in _marks[op.name].items() if marked is each]
    return len(marks) == 2 and marks[0] == marks[1]


def entry_for(op: Op, function: Callable[..., Any], devices: tuple[str, ...]) -> Callable[..., Any] | None:
    """What can stand in for `function` on tensors of these devices, if anything can."""
    for marked, mark in _marks.get(op.name, {}).items():
        if load.core is not None and marked is function and mark.schema == op.schema:
            entry: Callable[..., Any] = _entry(op.name, marked, devices)
            return entry
    return None


@functools.cache
def _entry(op: str, function: Callable[..., Any], devices: tuple[str, ...]) -> Any:
    schema, calls, reads_tensors, takes_gradients = _marks[op][function]
    if not calls:
        return load.core.own_entry(op, len(schema.args), devices)
    parameters = [_parameter(argument) for argument in schema.args]
    aten_calls = [_aten_call(schema, call) for call in calls]
    return load.core.aten_entry(parameters, aten_calls, reads_tensors, takes_gradients, devices)


def _parameter(argument: Argument) -> tuple[object, ...]:
    """The fields of `Parameter` in aten_entry.cpp."""
    is_device = argument.type.kind is Kind.DEVICE
    return argument.default, argument.optional, Cast.ITEM in argument.casts, argument.written, is_device


def _aten_call(schema: OpSchema, text: str) -> tuple[str, list[int], bool]:
    """The ATen op, the positions of the arguments that it is given, and whether it takes numbers for tensors."""
    name, _, listed = text.removesuffix(")").partition("(")
    names = [argument.name for argument in schema.args]
    slots = [names.index(each) for each in (listed.split(", ") if listed else names)]
    may_get_numbers = any(Cast.NUMBER in argument.casts for argument in schema.args)
    return name, slots, may_get_numbers and torch_private.takes_numbers(torch_private.overload_named(name))
