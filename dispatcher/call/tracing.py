"""A call that one of torch's tools is recording (compile, export, make_fx, jit.trace) or transforming (torch.func).

The tool follows the op's torch ops wherever those say all. They do not if the op has a registered backward, a
plugin's kernel, or a function that may read memory. A recording then gets the op's node in `torch.ops.pyboost`, and a
transform an autograd.Function.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from .. import plugins, torch_private
from ..errors import Unsupported
from ..schema.model import Kind
from ..schema.values import Number
from ..tensors import has_tangent, is_plain_type, is_transformed, needs_grad, tensors_in
from . import autograd, outputs, steps, transforms
from .op import Args, Boxed, Op
from .route import launch

Run = Callable[[Op, torch.device, Args, Boxed], Any]


def run_traced(op: Op, place: torch.device, args: Args, boxed: Boxed, run_eagerly: Run) -> Any:
    tensors = tensors_in(args)
    if (op.backward or is_hidden(op, place)) and outputs.are_tensors(op) and all(map(is_plain_type, tensors)):
        if is_dynamo_compiling():
            if _suits_the_compiler(op, place, args) and (torch_op := _torch_op(op, args)):
                return call_torch_op(op, torch_op, args)
        elif (layers := torch_private.transforms()) or any(map(has_tangent, tensors)):
            if _suits_a_transform(op, tensors, layers):
                forward = partial(run_traced, op, place, boxed=boxed, run_eagerly=run_eagerly)
                return transforms.apply(op, forward, backward_of(op, place), args)
        elif not torch_private.is_recorded():
            return run_eagerly(op, place, args, boxed)
        elif torch_op := _torch_op(op, args):
            return call_torch_op(op, torch_op, args)

    if steps.portable_kernels(op, place):
        return run_as_torch_ops(op, place, args, boxed)
    if place.type in op.kernels and not is_dynamo_compiling() and torch_private.is_building_a_graph():
        raise Unsupported("a graph cannot hold it: torch has no types for its arguments, and it has no CPU function")
    return torch_private.uncompiled(run_eagerly)(op, place, args, boxed)


def run_as_torch_ops(op: Op, place: torch.device, args: Args, boxed: Boxed) -> Any:
    """Runs the portable function on the device's own tensors. What it asks of ATen comes back as ordinary calls."""
    if is_dynamo_compiling() or place.type in plugins.enabled:
        return steps.run_portable(op, place, steps.portable_kernels(op, place), args, boxed)
    return launch(op, place, args, boxed)


def is_hidden(op: Op, place: torch.device) -> bool:
    """Whether following the op's portable function could miss what an eager call does."""
    if op.equivalents or op.schema.view or op.schema.is_comm_op:
        return False
    if _has_plugin_kernel(op, place):
        return True
    kernels = steps.portable_kernels(op, place)
    return op.rule is not None and any(kernel.reads_values or not kernel.built_in for kernel in kernels)


def backward_of(op: Op, place: torch.device) -> autograd.Backward:
    """For a call that autograd cannot follow, since it runs as one node."""
    kernels = steps.portable_kernels(op, place)
    rerun = partial(steps.run_portable, op, place, kernels, boxed=frozenset())
    return autograd.backward_of(op, rerun if kernels else partial(steps.rerun_on_host, op, place))


def _has_plugin_kernel(op: Op, place: torch.device) -> bool:
    return place.type in plugins.enabled and place.type in op.kernels


def _suits_the_compiler(op: Op, place: torch.device, args: Args) -> bool:
    """The compiler can follow any Python, or break the graph. A node that it cannot fake or differentiate is fatal."""
    has_kernel = _has_plugin_kernel(op, place)
    if op.rule is None and not (has_kernel and "cpu" in op.kernels):
        return False
    if not has_kernel and torch.amp.is_autocast_available(place.type) and torch.is_autocast_enabled(place.type):
        return False  # The rule knows nothing of the dtypes that autocast will choose.
    if op.backward is None and op.schema.differentiable and needs_grad(args):
        return has_kernel and not op.written_slots and "cpu" in op.kernels
    return True


def _suits_a_transform(op: Op, tensors: list[torch.Tensor], layers: list[str]) -> bool:
    returned = {result.inplace for result in op.schema.returns}
    if "Functionalize" in layers or any(op.names[slot] not in returned for slot in op.written_slots):
        return False  # An autograd.Function can do neither.
    # Only a registered backward can give a transform its derivative, but vmap and constants need none.
    return op.backward is not None or layers[-1:] == ["Vmap"] or not any(map(is_transformed, tensors))


def _torch_op(op: Op, args: Args) -> Any:
    if (
        not is_dynamo_compiling()
        and torch_private.is_jit_tracing()
        and not all(map(_jit_can_hold, op.schema.args, args))
    ):
        return None
    return op.torch_ops.get(tuple([slot for slot in op.tensor_slots if isinstance(args[slot], _NUMBERS)]))


def _jit_can_hold(argument: Any, value: Any) -> bool:
    kind, depth = argument.type.kind, argument.type.depth
    in_lists = (Kind.TENSOR, Kind.INT, Kind.FLOAT)
    return value is None or (kind is not Kind.DEVICE if depth == 0 else depth == 1 and kind in in_lists)


def call_torch_op(op: Op, torch_op: Any, args: Args) -> Any:
    result = torch_op(*args)
    return outputs.result_of(op, args, result if isinstance(result, tuple) else [result])


_NUMBERS = (*Number.__args__, torch.SymInt, torch.SymFloat, torch.SymBool)
