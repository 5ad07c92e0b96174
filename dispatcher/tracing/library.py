"""Defines `torch.ops.pyboost.<Name>` for each op whose types torch's schemas can express.

A recorded graph comes this way. An eager call does not, which would cost more than a small op does, unless a user has
registered something for the torch op.
"""

import contextlib
import itertools
import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import torch_private
from ..call import outputs, steps
from ..call.diagnose import diagnose
from ..call.dispatch import check_leaves, convert, run_call, run_eagerly
from ..call.op import PLAIN, Args, Boxed, Op
from ..errors import ExecutionError, Unsupported, describe
from ..schema.model import REQUIRED, Argument, Cast, Kind, Type
from ..schema.spec import UNKNOWN, TensorSpec
from ..signals import unless_interrupt
from ..tensors import has_tangent, has_values, is_plain_type, map_tensors, needs_grad, tensors_in
from . import autograd, overrides, tracing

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


_Finish = Callable[[Op, torch.device, Args, Any], list[Any]]
"""From the op's result to the outputs of its torch op."""

_defined: dict[str, _Definition] = {}


def define(op: Op) -> None:
    either = [slot for slot in op.tensor_slots if Cast.NUMBER in op.schema.args[slot].casts][:_MOST_NUMBERS]
    choices = [numbers for count in range(len(either) + 1) for numbers in itertools.combinations(either, count)]
    kinds = {each.type.kind for each in op.schema.args} | {each.type.kind for each in op.schema.returns}
    schemas = {} if op.schema.is_comm_op or Kind.ANY in kinds else {n: _schema(op, either, n) for n in choices}
    if (earlier := _defined.get(op.name)) is not None:
        is_same = earlier.op is op and earlier.schemas == schemas and bool(op.view_op) == op.schema.view
        if is_same or earlier.op.is_in_a_jit_graph:
            return  # Such a graph holds torch's op by its address, and would crash without it.
        del _defined[op.name]
        overrides.forget(earlier.op)
        earlier.op.torch_ops, earlier.op.view_op = {}, None
        torch_private.destroy(earlier.library)
    if not (schemas and all(map(torch_private.can_parse, schemas.values()))) or op.name in vars(torch.ops.pyboost):
        return

    library = torch_private.lasting_library("pyboost", "FRAGMENT")
    _defined[op.name] = _Definition(op, schemas, library)
    op.torch_ops.update({numbers: _define(op, library, schema, _as_promised) for numbers, schema in schemas.items()})
    if op.schema.view:
        op.view_op = _define(op, library, _schema(op, either, (), shared="(a)"), _as_they_are)
    torch_private.as_defaults(library)
    overrides.listen(op)


def _define(op: Op, library: torch.library.Library, schema: str, finish: _Finish) -> torch_private.Overload:
    name = schema.partition("(")[0]
    library.define(schema)
    torch_op = torch_private.overload_named(f"pyboost::{name}")
    library.impl(name, partial(_kernel, op, partial(_compute, finish)), "CompositeExplicitAutograd")
    library.impl(name, partial(_kernel, op, partial(_differentiate, torch_op, finish)), "Autograd")
    library.impl(name, partial(_kernel, op, partial(_transform, finish)), torch_private.ABOVE_TRANSFORMS)
    torch.library.register_fake(torch_op, partial(_fake_kernel, op, finish), lib=library)
    return torch_op


def _kernel(op: Op, run: tracing.Run, /, *args: Any) -> Any:
    boxed = caller.boxed if (caller := tracing.caller_of(op)) else PLAIN
    given = op.bind(args, {})
    try:
        place, args, *_ = (op.reader and op.reader(*given)) or convert(op, op.converters, given)
        return outputs.packed(run(op, place, args, boxed))
    except Exception as error:
        diagnose(op, given, error)
        raise


torch_private.hide_from_dynamo(_kernel)


def _fake_kernel(op: Op, finish: _Finish, /, *args: Any) -> Any:
    try:
        return _kernel(op, partial(_fake, finish), *args)
    except unless_interrupt(Exception) as error:
        if op.rule is not None or not torch_private.can_break_graph():
            raise
        # The function may need values. If so the compiler breaks its graph, and runs the call eagerly.
        raise torch_private.needs_values(op.torch_ops[()]) from error


def _as_they_are(op: Op, place: torch.device, args: Args, result: Any) -> list[Any]:
    return outputs.new_in(op, result)


def _as_promised(op: Op, place: torch.device, args: Args, result: Any) -> list[Any]:
    """Each output in memory of its own, and contiguous unless a fake kernel knows its strides."""
    if (caller := tracing.caller_of(op)) and not caller.is_recorded:
        return outputs.new_in(op, result)
    new, taken = outputs.new_in(op, result), tensors_in(args)
    # A graph takes the outputs for new, so a write to one would no longer reach the argument.
    is_relied_on = (caller or op.rule is not None or torch_private.is_exporting()) and _may_hide_a_view(op, place)
    if is_relied_on and any(outputs.shares_memory(output, taken) for output in tensors_in(new)):
        raise outputs.undeclared_view()
    if op.is_faked_by_rule and all(map(has_values, taken)) and not autograd.is_autocasting(place.type):
        with contextlib.suppress(Unsupported), torch_private.without_modes():
            _check_against_rule(outputs.new_in(op, op.infer(*args)), new)
    is_faked_by_function = not (op.rule is not None or op.schema.view or tracing.has_plugin_kernel(op, place))
    keeps_strides = is_faked_by_function or overrides.has(op, args, "Meta")

    def fresh(tensor: Tensor) -> Tensor:
        is_plain = not (tensor.storage_offset() or tensor.is_conj() or tensor.is_neg())
        if outputs.shares_memory(tensor, taken) or not (is_plain and (keeps_strides or tensor.is_contiguous())):
            tensor = tensor.clone(memory_format=torch.preserve_format if keeps_strides else torch.contiguous_format)
        taken.append(tensor)
        return tensor

    return [map_tensors(fresh, output) for output in new]


def _may_hide_a_view(op: Op, place: torch.device) -> bool:
    kernels = steps.portable_kernels(op, place) or op.kernels.get(place.type, ())
    return not (op.schema.view or all(kernel.built_in for kernel in kernels))


def _transform(finish: _Finish, op: Op, place: torch.device, args: Args, boxed: Boxed) -> list[Any]:
    return finish(op, place, args, run_call(op, place, args, boxed))


def _compute(finish: _Finish, op: Op, place: torch.device, args: Args, boxed: Boxed) -> list[Any]:
    with torch.no_grad():
        return finish(op, place, args, run_eagerly(op, place, args, boxed))


def _run_detached(op: Op, place: torch.device, args: Args, boxed: Boxed) -> Any:
    """The result needs a gradient only if the function closes over a parameter."""
    with torch.enable_grad():
        return run_eagerly(op, place, map_tensors(Tensor.detach, args), boxed)


def _uses_a_parameter(op: Op, place: torch.device, args: Args, boxed: Boxed) -> bool:
    """Runs the function aside, if there are values to run it on."""
    if op.written_slots or not all(map(has_values, tensors_in(args))):
        return False
    with torch_private.without_modes():
        return needs_grad([_run_detached(op, place, args, boxed)])


def _run_checking_captures(op: Op, place: torch.device, args: Args, boxed: Boxed) -> Any:
    """The compiler saw only the rule. Whether the function uses a parameter shows when it first runs."""
    result = _run_detached(op, place, args, boxed)
    if any(output.requires_grad for output in tensors_in([result])):
        raise Unsupported(
            "its function uses a tensor that needs a gradient and is no argument, which a compiled graph cannot give "
            "it; pass it as an argument, or compile under torch.no_grad()"
        )
    op.may_lose_gradients = False
    return result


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


def _fake(finish: _Finish, op: Op, place: torch.device, args: Args, boxed: Boxed) -> list[Any]:
    if op.rule is not None and outputs.are_tensors(op) and finish is _as_promised:
        op.is_faked_by_rule = True
        if _may_hide_a_view(op, place):
            # Only a run shows that. If the program merely writes to the result, the node would be dropped as dead.
            torch.fx.node.has_side_effect(op.torch_op(args))
        with contextlib.suppress(Unsupported):  # such as for a rank that it does not know
            return outputs.new_in(op, outputs.inferred(op, place, args, _unknown_extent))
    if not steps.portable_kernels(op, place):
        raise Unsupported(f"a tracer needs its CPU function, or a @pb.register_infer({op.name!r}) that gives ranks")
    with torch.no_grad():
        return finish(op, place, args, tracing.run_as_torch_ops(op, place, args, boxed))


def _unknown_extent() -> Any:
    return torch.library.get_ctx().new_dynamic_size()


def _differentiate(torch_op: Any, finish: _Finish, op: Op, place: torch.device, args: Args, boxed: Boxed) -> list[Any]:
    def below(args: Args) -> Any:
        with torch_private.below_autograd():
            return tracing.call_torch_op(op, torch_op, args)

    def through(run: tracing.Run) -> list[Any]:
        return finish(op, place, args, run(op, place, args, boxed))

    def node() -> list[Any]:
        if not (needs_grad(args) and (op.backward is not None or op.schema.differentiable)):
            return outputs.new_in(op, below(args))
        if treatment == "try" and torch_private.can_break_graph():
            raise torch_private.needs_values(torch_op)  # Its backward cannot be traced either, so it must run eagerly.
        backward = overrides.backward(op, place, args) or tracing.node_backward(op, place)
        return outputs.new_in(op, autograd.with_backward(op, below, backward, args))

    tensors, is_users = tensors_in(args), tracing.has_users_function(op, place)
    treatment = tracing.row_of(op, place).joint
    has_gradient = op.backward is not None or tracing.has_gradient(op, place)
    is_intercepted = torch_private.in_dispatch_mode() or not all(map(is_plain_type, tensors))
    if is_users:
        check_leaves(op, args)
    if has_gradient and any(map(has_tangent, tensors)):
        return through(run_call)
    if finish is _as_they_are and torch_private.is_functionalizing():  # That knows no views but ATen's.
        return through(tracing.run_as_torch_ops)
    if overrides.kernel(op, place, args) or (is_intercepted and overrides.has(op, args, "Python")):
        return node()
    if op.may_lose_gradients and not (torch.is_grad_enabled() or torch_private.is_building_a_graph()):
        return through(_run_checking_captures)
    if op.backward is not None or not (has_gradient and torch.is_grad_enabled()):
        return node()
    if torch_private.is_building_a_graph():
        if not (needs_grad(args) or (treatment == "try" and _uses_a_parameter(op, place, args, boxed))):
            return node()
        followed: list[Any] = tracing.treat(treatment, op, args, partial(through, tracing.run_as_torch_ops), node)
        return followed
    # As in an eager call, autograd follows the function, even to the parameters that it closes over.
    return through(run_eagerly) if needs_grad(args) or (is_users and not is_intercepted) else node()


def _schema(op: Op, either: list[int], numbers: tuple[int, ...], shared: str = "") -> str:
    """In torch's schemas an op that writes does not return what it wrote."""
    parts: list[str] = []
    with_default = True  # Only a last run of arguments may have defaults.
    for slot, argument in reversed(list(enumerate(op.schema.args))):
        default = _default(argument) if with_default and slot not in numbers else None
        with_default = default is not None
        alias = f"(a{slot}!)" if argument.written else shared
        text = "Scalar" if slot in numbers else _type(argument.type, alias) + "?" * argument.optional
        parts.append(f"{text} {argument.name}{f'={default}' if with_default else ''}")
    results = ", ".join(_type(result.type, shared) for result in op.schema.returns if not result.inplace)
    overload = "_".join("Scalar" if slot in numbers else "Tensor" for slot in either)
    # A view is no overload, since torch would crash on removing two of the same types.
    name = f"{op.name}_view" if shared else f"{op.name}.{overload}" if numbers else op.name
    return f"{name}({', '.join(parts[::-1])}) -> ({results})"


def _type(declared: Type, alias: str) -> str:
    return f"{_TYPES[declared.kind]}{alias * (declared.kind is Kind.TENSOR)}{'[]' * declared.depth}"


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
