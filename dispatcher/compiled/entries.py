"""Makes what the core offers an op: an entry, which stands in for a built-in function, and a reader of its arguments.

Both take the arguments as the caller gave them, and return None to leave the call to Python.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from .. import torch_private
from ..call.op import CPU, OPS, Op
from ..schema.model import Cast, Kind, OpSchema, Type
from . import load

F = TypeVar("F", bound=Callable[..., Any])

LARGE_FROM = 1 << 23
"""Off the CPU, an entry leaves outputs of this many elements to Python. No smaller one pays for a Triton launch."""

_KINDS = list(Kind)


class _Mark(NamedTuple):
    schema: OpSchema
    reads_tensors: bool
    takes_gradients: bool


_marks: dict[str, dict[Callable[..., Any], _Mark]] = {}  # by op. An attribute would pass to a function's wrappers.


def compiled(op: str, *, reads_tensors: bool = True, takes_gradients: bool = True) -> Callable[[F], F]:
    """Marks a built-in function of `op` as one that the core can stand in for. It goes below `@register`.

    It makes the first call in the op's `aten` key that fits. If none does, the op may have an entry of its own in
    C++.

    `reads_tensors` is false if only their shapes matter, and `takes_gradients` if the function does something else
    for a tensor that requires one.
    """

    def mark(function: F) -> F:
        _marks.setdefault(op, {})[function] = _Mark(OPS[op].schema, reads_tensors, takes_gradients)
        return function

    return mark


def entry_for(op: Op, function_on: Callable[[str], object]) -> Callable[..., Any] | None:
    """What can stand in for the op's function on the CPU, and on torch's other devices if theirs is marked alike."""
    if load.core is None or op.name not in _marks:
        return None
    functions = {device: function_on(device) for device in ("cpu", "cuda", "meta")}
    marks = {device: mark for f, mark in _marks[op.name].items() for device in functions if functions[device] is f}
    if "cpu" not in marks or marks["cpu"].schema != op.schema:
        return None
    devices = tuple(device for device, mark in marks.items() if mark == marks["cpu"])
    entry: Callable[..., Any] = _entry(op.name, functions["cpu"], devices)
    return entry


def reader_for(op: Op) -> Callable[..., Any] | None:
    return None if load.core is None else load.core.reader(_parameters(op.schema), CPU)


@functools.cache
def _entry(op: str, function: Callable[..., Any], devices: tuple[str, ...]) -> Any:
    schema, reads_tensors, takes_gradients = _marks[op][function]
    calls = [_aten_call(schema, call.name, call.slots) for call in schema.aten if call.slots is not None]
    if not calls:
        return load.core.own_entry(op, len(schema.args), devices, LARGE_FROM)
    return load.core.forwarding_entry(op, _parameters(schema), calls, reads_tensors, takes_gradients, devices)


def _parameters(schema: OpSchema) -> list[tuple[object, ...]]:
    """For each argument, the fields of `Parameter` in arguments.h."""
    return [
        (
            _KINDS.index(argument.type.kind),
            argument.type.depth,
            argument.default,
            {word: number for number, word in enumerate(argument.words)},
            argument.optional,
            argument.written,
            Cast.NUMBER in argument.casts,
            Cast.ITEM in argument.casts and Cast.PAIR not in argument.casts and argument.type == Type(Kind.INT, 1),
            Cast.LAST_TWO in argument.casts,
        )
        for argument in schema.args
    ]


def _aten_call(schema: OpSchema, name: str, given: tuple[int, ...]) -> tuple[object, ...]:
    """The fields of `AtenCall` in forward.cpp."""
    overload = torch_private.overload_named(name)
    rest = [torch_private.default_of(each) for each in torch_private.schema_of(overload).arguments[len(given) :]]
    left_out = [slot for slot in range(len(schema.args)) if slot not in given]
    may_get_numbers = any(Cast.NUMBER in argument.casts for argument in schema.args)
    return name, given, rest, left_out, may_get_numbers and torch_private.takes_numbers(overload)
