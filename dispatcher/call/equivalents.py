"""Pairs a YAML op with an ATen op that does the same, so that a device's kernel for either serves both.

A mapping is `mapping(run, *arguments)`. It returns the result of one op by calling `run` with the arguments of the
other, or raises Unsupported. The YAML op's CPU function must call the ATen op: that is how a call that needs torch's
autograd, autocast or transforms still reaches the kernel.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from ..errors import SchemaError, UnknownNameError
from ..schema.model import OpSchema
from .aten import find_op
from .op import Equivalent, Op

Mapping = Callable[..., Any]
Run = Callable[..., Any]


def pair(op: Op, aten: Op, from_aten: Mapping, to_aten: Mapping | None) -> None:
    op.equivalents += (Equivalent(aten, to_aten and partial(_checked, op, to_aten)),)
    aten.equivalents += (Equivalent(op, from_aten),)


def pair_directly(op: Op, names: tuple[str, ...]) -> None:
    for name in names:
        pair(op, find_op(name), partial(_same_arguments, tuple), partial(_same_arguments, list))


def check_declared(schema: OpSchema) -> None:
    """The `aten` key of an op file may name only ops that need no mapping."""
    for name in schema.aten:
        try:
            aten = find_op(name)
        except UnknownNameError as error:
            raise SchemaError(f"{schema.file}:{schema.line}: aten: {error}") from None
        if aten.overload is None or aten.schema.view or _types(aten.schema) != _types(schema):
            raise SchemaError(
                f"{schema.file}:{schema.line}: aten must name an ATen op, other than a view, that takes and returns "
                f"the same types as {schema}, but it names {aten.schema}"
            )


def _types(schema: OpSchema) -> object:
    return [(argument.type, argument.written) for argument in schema.args], [result.type for result in schema.returns]


def _same_arguments(sequence: type, run: Run, *args: Any) -> Any:
    return run(*[sequence(value) if isinstance(value, (tuple, list)) else value for value in args])


def _checked(op: Op, mapping: Mapping, run: Run, *args: Any) -> Any:
    """The ATen op's kernel knows nothing of what only the YAML op refuses."""
    if op.rule is not None:
        op.infer(*args)
    return mapping(run, *args)
