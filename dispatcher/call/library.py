"""Defines `torch.ops.pyboost.<Name>` for each op whose types torch's schemas can express.

An eager call never comes this way, which would cost more than a small op does. A recorded graph does.
"""

import itertools
import math
import re
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .. import torch_private
from ..schema.model import REQUIRED, Argument, Cast, Kind, Type
from ..tensors import has_tangent, map_tensors, needs_grad, tensors_in
from . import autograd, outputs, steps, tracing
from .dispatch import dispatch, run, run_eagerly
from .op import Args, Boxed, Op

_NAMESPACE = "pyboost"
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

_libraries: dict[str, tuple[Op, torch.library.Library]] = {}  # one for each op, so that it can be defined again


def define(op: Op) -> None:
    if op.name in _libraries:
        replaced, library = _libraries.pop(op.name)
        replaced.torch_ops = {}
        torch_private.destroy(library)
    kinds = {each.type.kind for each in op.schema.args} | {each.type.kind for each in op.schema.returns}
    if op.schema.is_comm_op or Kind.ANY in kinds or op.name in vars(getattr(torch.ops, _NAMESPACE)):
        return

    library = torch.library.Library(_NAMESPACE, "FRAGMENT")
    _libraries[op.name] = op, library
    either = [slot for slot in op.tensor_slots if Cast.NUMBER in op.schema.args[slot].casts][:_MOST_NUMBERS]
    for count in range(len(either) + 1):
        for numbers in itertools.combinations(either, count):
            overload = "_".join("Scalar" if slot in numbers else "Tensor" for slot in either) if numbers else ""
            name = f"{op.name}.{overload}".rstrip(".")
            library.define(name + _signature(op, numbers))
            op.torch_ops[numbers] = torch_op = torch_private.overload_named(f"{_NAMESPACE}::{name}")
            library.impl(name, partial(_kernel, op, _compute), "CompositeExplicitAutograd")
            library.impl(name, partial(_kernel, op, partial(_differentiate, torch_op)), "Autograd")
            library.impl(name, partial(_kernel, op, _run), torch_private.ABOVE_TRANSFORMS)
            torch.library.register_fake(torch_op, partial(_kernel, op, _fake), lib=library)


def _kernel(op: Op, compute: tracing.Run, /, *args: Any) -> Any:
    return outputs.packed(dispatch(op, op.bind(args, {}), compute))


def _run(op: Op, place: torch.device, args: Args, boxed: Boxed, run: tracing.Run = run) -> list[Any]:
    """The new outputs, each contiguous and in memory of its own, as the fake kernel promises."""
    taken = tensors_in(args)

    def fresh(tensor: Tensor) -> Tensor:
        is_shared = any(torch_private.share_storage(tensor, other) for other in taken)
        if is_shared or not tensor.is_contiguous() or tensor.storage_offset() or tensor.is_conj() or tensor.is_neg():
            tensor = tensor.clone(memory_format=torch.contiguous_format)
        taken.append(tensor)
        return tensor

    return [map_tensors(fresh, output) for output in outputs.new_in(op, run(op, place, args, boxed))]


def _compute(op: Op, place: torch.device, args: Args, boxed: Boxed) -> list[Any]:
    with torch.no_grad():
        return _run(op, place, args, boxed, run_eagerly)


def _fake(op: Op, place: torch.device, args: Args, boxed: Boxed) -> list[Any]:
    if op.rule is not None and outputs.are_tensors(op):
        return outputs.new_in(op, outputs.inferred(op, place, args, _unknown_extent))
    if not steps.portable_kernels(op, place):
        op.infer(*args)  # It asks for a rule.
    with torch.no_grad():
        return _run(op, place, args, boxed, tracing.run_as_torch_ops)


def _unknown_extent() -> Any:
    return torch.library.get_ctx().new_dynamic_size()


def _differentiate(torch_op: Any, op: Op, place: torch.device, args: Args, boxed: Boxed) -> list[Any]:
    def one_node(args: Args) -> Any:
        with torch_private.below_autograd():
            return tracing.call_torch_op(op, torch_op, args)

    is_differentiable = op.backward is not None or op.schema.differentiable
    if is_differentiable and any(map(has_tangent, tensors_in(args))):
        return _run(op, place, args, boxed)
    if not (is_differentiable and needs_grad(args)):
        return outputs.new_in(op, one_node(args))
    if not torch_private.is_recorded():
        return _run(op, place, args, boxed)
    if op.backward is not None or (tracing.is_hidden(op, place) and not op.written_slots):
        return outputs.new_in(op, autograd.with_backward(op, one_node, tracing.backward_of(op, place), args))
    return _run(op, place, args, boxed, tracing.run_as_torch_ops)


def _signature(op: Op, numbers: tuple[int, ...]) -> str:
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
    return f"({', '.join(parts[::-1])}) -> ({results})"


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
    return repr(value) if not isinstance(value, complex) and math.isfinite(value) and abs(value) < 2**62 else None
