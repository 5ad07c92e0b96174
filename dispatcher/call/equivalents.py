"""Pairs a YAML op with an ATen op that does the same, so that a device's kernel for either serves both.

A mapping is `mapping(run, *arguments)`. It returns the result of one op by calling `run` with the arguments of the
other, or raises Unsupported. The YAML op's CPU function must call the ATen op: that is how a call that needs torch's
autograd, autocast or transforms still reaches the kernel.
"""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import starmap
from typing import Any

import torch

from ..errors import SchemaError, UnknownNameError, Unsupported
from ..schema.model import REQUIRED, Cast, OpSchema
from ..schema.values import Number
from ..tensors import tensors_in
from ..torch_private import schema_of
from .aten import find_op
from .kernel import number_as_tensor, operands
from .op import Equivalent, Op

Mapping = Callable[..., Any]
Run = Callable[..., Any]


def pair(op: Op, aten: Op, from_aten: Mapping | None, to_aten: Mapping | None) -> None:
    """If they are a pair already, it keeps its place, and any mapping that is not given."""
    for one, other, mapping in (op, aten, to_aten and partial(_checked, op, to_aten)), (aten, op, from_aten):
        known = dict(one.equivalents)
        one.equivalents = tuple(starmap(Equivalent, (known | {other: mapping or known.get(other)}).items()))


def map_arguments(op: str, aten: str, from_aten: Mapping | None = None, to_aten: Mapping | None = None) -> None:
    """Gives a pair that a built-in op's file declares the code for what a list of arguments cannot say."""
    assert any(call.name == aten for call in find_op(op).schema.aten), f"the file of {op} does not name {aten}"
    pair(find_op(op), find_op(aten), from_aten, to_aten)


def pair_as_declared(op: Op) -> None:
    for call in op.schema.aten:
        if call.is_shared and call.slots is not None and (aten := find_op(call.name)) not in dict(op.equivalents):
            rest = {slot: op.converters[slot](x) for slot, x in enumerate(op.defaults) if slot not in call.slots}
            pair(op, aten, partial(_from_aten, op, call.slots, rest), partial(_to_aten, op, aten, call.slots, rest))


def unpair(op: Op) -> None:
    """A built-in op keeps its own equivalents, since its `pb.` function still does what they do."""
    for aten, _ in op.equivalents[op.built_in_pairs :]:
        aten.equivalents = tuple(each for each in aten.equivalents if each.op is not op)
    op.equivalents = op.equivalents[: op.built_in_pairs]


def check_declared(schema: OpSchema) -> None:
    for call in schema.aten:
        if not call.is_shared or call.slots is None:
            continue
        try:
            aten = find_op(call.name)
        except UnknownNameError as error:
            raise SchemaError(f"{schema.file}:{schema.line}: aten: {error}") from None
        rest = [argument for slot, argument in enumerate(schema.args) if slot not in call.slots]
        fits = _types(aten.schema, range(len(aten.names))) == _types(schema, call.slots)
        if aten.overload is None or aten.schema.view or not fits or any(x.default is REQUIRED for x in rest):
            raise SchemaError(
                f"{schema.file}:{schema.line}: aten must name an ATen op, other than a view, that takes and returns "
                f"the same types as {schema}, less any defaults that its list leaves out, but it names {aten.schema}"
            )


def _types(schema: OpSchema, slots: Iterable[int]) -> object:
    return [(schema.args[slot].type, schema.args[slot].written) for slot in slots], [x.type for x in schema.returns]


def _from_aten(op: Op, slots: tuple[int, ...], rest: dict[int, Any], run: Run, *given: Any) -> Any:
    by_slot = rest | dict(zip(slots, given, strict=True))
    args = tuple([by_slot[slot] for slot in range(len(op.names))])
    values = [tuple(value) if isinstance(value, (tuple, list)) else value for value in args]
    for slot in op.tensor_slots:  # ATen may pass a number for any tensor, as in `x + 1`.
        if isinstance(args[slot], Number) and Cast.NUMBER not in op.schema.args[slot].casts:
            place = next(tensor.device for tensor in tensors_in(args) if not tensor.is_cpu)
            values[slot] = number_as_tensor(args[slot], operands(op.names, args), place)
    return run(*values)


def _to_aten(op: Op, aten: Op, slots: tuple[int, ...], rest: dict[int, Any], run: Run, *args: Any) -> Any:
    for slot, default in rest.items():
        if type(args[slot]) is not type(default) or args[slot] != default:
            raise Unsupported(f"{aten.name} takes no {op.names[slot]}")
    for index, slot in enumerate(slots):
        if args[slot] is None and not isinstance(schema_of(aten.overload).arguments[index].type, torch.OptionalType):
            raise Unsupported(f"{aten.name} needs a {op.names[slot]}")
    return run(*[list(args[slot]) if isinstance(args[slot], tuple) else args[slot] for slot in slots])


def _checked(op: Op, mapping: Mapping, run: Run, *args: Any) -> Any:
    """The ATen op's kernel knows nothing of what only the YAML op refuses."""
    if op.rule is not None:
        op.infer(*args)
    return mapping(run, *args)
