"""Pairs a YAML op with an ATen op that does the same, so that a device's kernel for either serves both.

A mapping is `mapping(run, *arguments)`. It returns the result of one op by calling `run` with the arguments of the
other, or raises Unsupported. The YAML op's CPU function must call the ATen op: that is how a call that needs torch's
autograd, autocast or transforms still reaches the kernel.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from ..errors import SchemaError, UnknownNameError
from ..schema.model import Cast, OpSchema
from ..schema.values import Number
from ..tensors import tensors_in
from .aten import find_op
from .kernel import number_as_tensor, operands
from .op import Equivalent, Op

Mapping = Callable[..., Any]
Run = Callable[..., Any]


def pair(op: Op, aten: Op, from_aten: Mapping, to_aten: Mapping | None) -> None:
    op.equivalents += (Equivalent(aten, to_aten and partial(_checked, op, to_aten)),)
    aten.equivalents += (Equivalent(op, from_aten),)


def pair_as_declared(op: Op) -> None:
    for aten in map(find_op, op.schema.aten):
        if all(other is not aten for other, _ in op.equivalents):
            pair(op, aten, partial(_from_aten, op), partial(_same_arguments, list))


def unpair(op: Op) -> None:
    for aten, _ in op.equivalents:
        aten.equivalents = tuple(each for each in aten.equivalents if each.op is not op)
    op.equivalents = ()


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


def _from_aten(op: Op, run: Run, *args: Any) -> Any:
    """ATen may pass a number for any tensor, as in `x + 1`."""
    values = list(args)
    for slot in op.tensor_slots:
        if isinstance(args[slot], Number) and Cast.NUMBER not in op.schema.args[slot].casts:
            place = next(tensor.device for tensor in tensors_in(args) if not tensor.is_cpu)
            values[slot] = number_as_tensor(args[slot], operands(op.names, args), place)
    return _same_arguments(tuple, run, *values)


def _same_arguments(sequence: type, run: Run, *args: Any) -> Any:
    return run(*[sequence(value) if isinstance(value, (tuple, list)) else value for value in args])


def _checked(op: Op, mapping: Mapping, run: Run, *args: Any) -> Any:
    """The ATen op's kernel knows nothing of what only the YAML op refuses."""
    if op.rule is not None:
        op.infer(*args)
    return mapping(run, *args)
