"""Defines `torch.ops.pyboost.<Name>` for each op whose types torch's schemas can express.

An eager call never comes this way, which would cost more than a small op does. A recorded graph does.
"""

import contextlib
import itertools
import re
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import torch_private
from ..errors import ExecutionError, Unsupported, describe
from ..schema.model import REQUIRED, Argument, Cast, Kind, Type
from ..schema.spec import UNKNOWN, TensorSpec
from ..tensors import has_tangent, has_values, map_tensors, needs_grad, tensors_in
from . import autograd, outputs, steps, tracing
from .dispatch import dispatch, run_call, run_eagerly
from .op import Args, Boxed, Op

_TYPES = {
    Kind.TENSOR: "Tensor",
    Kind.INT: "SymInt",
    Kind.FLOAT: "float",
    Kind.BOOL: "bool",
    Kind.STR: "str",
    Kind.NUMBER: "Scalar",
    Kind.DTYPE: "ScalarType",
    Kind.DEVICE: "Device",
    Kind.ENUM: "int",
}
_MOST_NUMBERS = 4  # Each choice of tensors and numbers takes an overload.


class _Definition(NamedTuple):
    op: Op
    schemas: dict[tuple[int, ...], str]
    library: torch.library.Library  # its own, so that it alone can be defined again


_defined: dict[str, _Definition] = {}


def define(op: Op) -> None:
    either = [slot for slot in op.tensor_slots if Cast.NUMBER in op.schema.args[slot].casts][:_MOST_NUMBERS]
    choices = [numbers for count in range(len(either) + 1) for numbers in itertools.combinations(either, count)]
    kinds = {each.type.kind for each in op.schema.args} | {each.type.kind for each in op.schema.returns}
    schemas = {} if op.schema.is_comm_op or Kind.ANY in kinds else {n: _schema(op, either, n) for n in choices}
    if (earlier := _defined.get(op.name)) is not None:
        if (earlier.op, earlier.schemas) == (op, schemas) or earlier.op.is_in_a_jit_graph:
            return  # Such a graph holds torch's op by its address, and would crash without it.
        del _defined[op.name]
        earlier.op.torch_ops = {}
        torch_private.destroy(earlier.library)
    if not (schemas and all(map(torch_private.can_parse, schemas.values()))) or op.name in vars(torch.ops.pyboost):
        return

    library = torch_private.lasting_library("pyboost", "FRAGMENT")
    _defined[op.name] = _Definition(op, schemas, library)
    for numbers, schema in schemas.items():
        name = schema.partition("(")[0]
        library.define(schema)
        op.torch_ops[numbers] = torch_op = torch_private.overload_named(f"pyboost::{name}")
        library.impl(name, partial(_kernel, op, _compute), "CompositeExplicitAutograd")
        library.impl(name, partial(_kernel, op, partial(_differentiate, torch_op)), "Autograd")
        library.impl(name, partial(_kernel, op, _fresh_outputs), torch_private.ABOVE_TRANSFORMS)
        torch.library.register_fake(torch_op, partial(_fake_kernel, op), lib=library)


def _kernel(op: Op, way: tracing.Way, /, *args: Any) -> Any:
    return outputs.packed(dispatch(op, op.bind(args, {}), way))


def _fake_kernel(op: Op, /, *args: Any) -> Any:
    try:
        return _kernel(op, _fake, *args)
    except Exception as error:
        if op.rule is not None or not torch_private.can_break_graph():
            raise
        # The function may need values. If so the compiler breaks its graph, and runs the call eagerly.
        raise torch_private.needs_values(op.torch_ops[()]) from error


def _fresh_outputs(op: Op, place: torch.device, args: Args, boxed: Boxed, way: tracing.Way = run_call) -> list[Any]:
    """The new outputs, each contiguous and in memory of its own, as the fake kernel promises."""
    taken = tensors_in(args)

    def fresh(tensor: Tensor) -> Tensor:
        is_shared = any(torch_private.share_storage(tensor, other) for other in taken)
        if is_shared or not tensor.is_contiguous() or tensor.storage_offset() or tensor.is_conj() or tensor.is_neg():
            tensor = tensor.clone(memory_format=torch.contiguous_format)
        taken.append(tensor)
        return tensor

    return [map_tensors(fresh, output) for output in outputs.new_in(op, way(op, place, args, boxed))]


def _compute(op: Op, place: torch.device, args: Args, boxed: Boxed) -> list[Any]:
    with torch.no_grad():
        found = _fresh_outputs(op, place, args, boxed, run_eagerly)
    if op.is_faked_by_rule and not torch.is_autocast_enabled(place.type):
        with contextlib.suppress(Unsupported), torch_private.without_modes():
            _check_against_rule(outputs.new_in(op, op.infer(*args)), found)
    return found


def _check_against_rule(expected: Any, found: Any) -> None:
    """Compiled code reads a result's memory as the rule described it."""
    if isinstance(expected, TensorSpec) and isinstance(found, Tensor):
        fits = expected.rank is None or (
            expected.rank == found.dim()
            and all(e in (UNKNOWN, f) for e, f in zip(expected.shape, found.shape, strict=True))
        )
        if not fits or expected.dtype != found.dtype:
            raise ExecutionError(f"it gave {describe(found)}, but its infer rule told the tracer {expected}")
    elif isinstance(expected, (tuple, list)) and isinstance(found, (tuple, list)):
        for pair in zip(expected, found, strict=False):
            _check_against_rule(*pair)


def _fake(op: Op, place: torch.device, args: Args, boxed: Boxed) -> list[Any]:
    if op.rule is not None and outputs.are_tensors(op):
        op.is_faked_by_rule = True
        with contextlib.suppress(Unsupported):  # such as for a rank that it does not know
            return outputs.new_in(op, outputs.inferred(op, place, args, _unknown_extent))
    if not steps.portable_kernels(op, place):
        raise Unsupported(f"a tracer needs its CPU function, or a @pb.register_infer({op.name!r}) that gives ranks")
    with torch.no_grad():
        return _fresh_outputs(op, place, args, boxed, tracing.run_as_torch_ops)


def _unknown_extent() -> Any:
    return torch.library.get_ctx().new_dynamic_size()


def _differentiate(torch_op: Any, op: Op, place: torch.device, args: Args, boxed: Boxed) -> list[Any]:
    def one_node(args: Args) -> Any:
        with torch_private.below_autograd():
            return tracing.call_torch_op(op, torch_op, args)

    is_differentiable = op.backward is not None or tracing.has_gradient(op, place)
    if is_differentiable and any(map(has_tangent, tensors_in(args))):
        return _fresh_outputs(op, place, args, boxed)
    if not (is_differentiable and needs_grad(args)):
        return outputs.new_in(op, one_node(args))
    if op.backward is None and not torch_private.is_building_a_graph():
        return _fresh_outputs(op, place, args, boxed, run_eagerly)
    if op.backward is None and _is_better_followed(op, place, args):
        # Where a function that is said to have no gradient cannot be followed, it is taken at its word.
        with contextlib.suppress(*() if op.schema.differentiable else (RuntimeError, TypeError)):
            return _fresh_outputs(op, place, args, boxed, tracing.run_as_torch_ops)
    if op.backward is None and not op.schema.differentiable:
        return outputs.new_in(op, one_node(args))
    return outputs.new_in(op, autograd.with_backward(op, one_node, tracing.node_backward(op, place), args))


def _is_better_followed(op: Op, place: torch.device, args: Args) -> bool:
    """A node's backward would run the function again, which draws other random numbers."""
    if op.written_slots or not tracing.is_opaque(op, place):
        return True
    is_users = not tracing.has_plugin_kernel(op, place) and not steps.portable_kernels(op, place)[0].built_in
    return is_users and not any(map(has_values, tensors_in(args)))  # With no values, none can get into the graph.


def _schema(op: Op, either: list[int], numbers: tuple[int, ...]) -> str:
    """In torch's schemas an op that writes does not return what it wrote."""
    parts: list[str] = []
    with_default = True  # Only a last run of arguments may have defaults.
    for slot, argument in reversed(list(enumerate(op.schema.args))):
        default = _default(argument) if with_default and slot not in numbers else None
        with_default = default is not None
        alias = f"(a{slot}!)" if argument.written and argument.type.kind is Kind.TENSOR else ""
        text = "Scalar" if slot in numbers else _type(argument.type, alias) + "?" * argument.optional
        parts.append(f"{text} {argument.name}{f'={default}' if with_default else ''}")
    results = ", ".join(_type(result.type) for result in op.schema.returns if not result.inplace)
    overload = "_".join("Scalar" if slot in numbers else "Tensor" for slot in either)
    return f"{op.name}{f'.{overload}' if numbers else ''}({', '.join(parts[::-1])}) -> ({results})"


def _type(declared: Type, alias: str = "") -> str:
    return f"{_TYPES[declared.kind]}{alias}{'[]' * declared.depth}"


def _default(argument: Argument) -> str | None:
    """The default in torch's notation, if that has a sure way to write it."""
    value, kind = argument.default, argument.type.kind
    if value is None:
        return "None"
    if value is REQUIRED or kind in (Kind.TENSOR, Kind.DTYPE, Kind.DEVICE):
        return None
    if argument.type.depth:
        return str(list(value)) if argument.type == Type(Kind.INT, 1) else None
    if isinstance(value, str):
        return f'"{value}"' if re.fullmatch(r"\w*", value, re.ASCII) else None
    return repr(value) if not isinstance(value, complex) and (not value or 1e-300 < abs(value) < 2**62) else None
