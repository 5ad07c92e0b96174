"""A call that one of torch's tools is compiling, recording or transforming.

The tool follows the op's torch ops wherever those say all. They do not if the op has a registered backward, or is
opaque: served by a plugin's kernel, or by a function that may read memory. A graph then gets the op's node in
`torch.ops.pyboost`, and a transform an autograd.Function.
"""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .. import plugins, torch_private
from ..errors import Unsupported
from ..schema.model import Argument, Kind
from ..tensors import has_tangent, is_plain_type, is_transformed, needs_grad, tensors_in
from . import autograd, outputs, steps, transforms
from .op import PLAIN, Args, Boxed, Op
from .route import launch

Way = Callable[[Op, torch.device, Args, Boxed], Any]
"""A way to run a call whose arguments have been converted."""

# Asked here, since torch 2.10 cannot compile the question.
_AUTOCASTING = tuple(filter(torch.amp.is_autocast_available, ("cpu", "cuda", "xpu", "mps", "hpu", "mtia", "xla")))
_NUMBERS = (bool, int, float, complex, torch.SymInt, torch.SymFloat, torch.SymBool)


def run_traced(op: Op, place: torch.device, args: Args, boxed: Boxed, eagerly: Way) -> Any:
    tensors = tensors_in(args)
    if is_dynamo_compiling():
        needs_node = _compiler_needs_node(op, place, args)
    elif torch_private.transforms() or any(map(has_tangent, tensors)):
        return _run_transformed(op, place, args, boxed, eagerly)
    elif torch_private.is_building_a_graph():
        needs_node = _must_keep_backward(op) or (is_opaque(op, place) and not _follows_autocast(op, place))
        if needs_node and _torch_op(op, args) is None and all(map(is_plain_type, tensors)):
            _check_nothing_is_lost(op, place)
    elif op.backward is None or op.schema.view or not torch_private.in_dispatch_mode() or not _torch_op(op, args):
        return eagerly(op, place, args, boxed)  # A mode that counts, logs or checkpoints must change nothing.
    else:
        needs_node = True
    if needs_node and (torch_op := _torch_op(op, args)):
        return call_torch_op(op, torch_op, args)
    return _follow(op, place, args, boxed, eagerly)


def run_as_torch_ops(op: Op, place: torch.device, args: Args, boxed: Boxed) -> Any:
    """Runs the portable function on the device's own tensors. What it asks of ATen comes back as ordinary calls."""
    if is_dynamo_compiling() or place.type in plugins.enabled:
        return steps.run_portable(op, place, steps.portable_kernels(op, place), args, boxed)
    return launch(op, place, args, boxed)


def call_torch_op(op: Op, torch_op: torch_private.Overload, args: Args) -> Any:
    result = torch_op(*args)
    return outputs.result_of(op, args, result if isinstance(result, tuple) else [result])


def is_opaque(op: Op, place: torch.device) -> bool:
    """Whether to follow the op's portable function could miss what an eager call does."""
    if op.schema.view or op.schema.is_comm_op:
        return False
    if op.rule is not None and has_users_function(op, place):
        return True
    if op.equivalents:
        return False
    kernels = steps.portable_kernels(op, place)
    return has_plugin_kernel(op, place) or (op.rule is not None and any(kernel.reads_values for kernel in kernels))


def has_users_function(op: Op, place: torch.device) -> bool:
    return not all(kernel.built_in for kernel in steps.portable_kernels(op, place))


def has_gradient(op: Op, place: torch.device) -> bool:
    """`non-differentiable` speaks of kernels. An eager call of a user's function has whatever autograd finds in it."""
    return op.schema.differentiable or (has_users_function(op, place) and not has_plugin_kernel(op, place))


def has_plugin_kernel(op: Op, place: torch.device) -> bool:
    return place.type in plugins.enabled and place.type in op.kernels


def node_backward(op: Op, place: torch.device) -> autograd.Backward:
    """For a call that runs as one node: the registered backward, or that of the portable function's torch ops."""
    if kernels := steps.portable_kernels(op, place):
        return autograd.backward_of(op, partial(steps.run_portable, op, place, kernels, boxed=PLAIN))
    return autograd.backward_of(op, partial(steps.rerun_on_host, op, place))


def _follow(op: Op, place: torch.device, args: Args, boxed: Boxed, eagerly: Way) -> Any:
    if steps.portable_kernels(op, place):
        return run_as_torch_ops(op, place, args, boxed)
    return torch_private.uncompiled(eagerly)(op, place, args, boxed)


def _must_keep_backward(op: Op) -> bool:
    """A view's node gives a copy. So under `no_grad`, a graph keeps the view instead."""
    return op.backward is not None and (torch.is_grad_enabled() or not op.schema.view)


def _compiler_needs_node(op: Op, place: torch.device, args: Args) -> bool:
    """The compiler can follow any Python, or break the graph. A node that it cannot fake or differentiate is fatal."""
    if _must_keep_backward(op) and torch_private.is_exporting():
        return True  # Of an autograd.Function, an export keeps only the forward.
    if op.schema.view or not outputs.are_tensors(op) or _follows_autocast(op, place):
        return False
    has_kernel = has_plugin_kernel(op, place)
    can_fake = op.rule is not None or (has_kernel and "cpu" in op.kernels)
    if op.backward is not None:
        return can_fake
    if has_gradient(op, place) and needs_grad(args):
        return has_kernel and "cpu" in op.kernels and is_opaque(op, place) and not op.written_slots
    # In a node that writes, the compiler parts arguments that share memory. Our own functions allow for that.
    is_users_write = bool(op.written_slots) and has_users_function(op, place)
    return can_fake and is_opaque(op, place) and (has_kernel or not is_users_write)


def _follows_autocast(op: Op, place: torch.device) -> bool:
    """A rule knows nothing of the dtypes that autocast will choose for the function's torch ops."""
    is_on = (place.type in _AUTOCASTING or place.type in plugins.enabled) and torch.is_autocast_enabled(place.type)
    return is_on and not has_plugin_kernel(op, place)


def _check_nothing_is_lost(op: Op, place: torch.device) -> None:
    cause = "a graph cannot hold it as a node, since this tracer has no types for its arguments or results"
    if place.type in op.kernels and not steps.portable_kernels(op, place):
        raise Unsupported(f"{cause}, and it has no CPU function to follow")
    if op.backward is not None and torch.is_grad_enabled():
        raise Unsupported(f"{cause}, and so would lose its backward; if that is not needed, trace under no_grad()")


def _run_transformed(op: Op, place: torch.device, args: Args, boxed: Boxed, eagerly: Way) -> Any:
    tensors, layers = tensors_in(args), torch_private.transforms()
    returned = {result.inplace for result in op.schema.returns}
    can_wrap = all(map(is_plain_type, tensors)) and all(op.names[slot] in returned for slot in op.written_slots)
    # Only a registered backward can give a transform its derivative. Constants need none, and nor does vmap.
    needs_no_derivative = layers[-1:] in (["Vmap"], ["Functionalize"]) or not any(map(is_transformed, tensors))
    if op.schema.view:  # Wrapped, it would give a copy.
        needs_wrap = op.backward is not None and _may_be_differentiated(tensors, layers)
    else:
        may_read_memory = is_opaque(op, place) or has_users_function(op, place)
        needs_wrap = op.backward is not None or (may_read_memory and needs_no_derivative and not op.written_slots)
    if not (can_wrap and needs_wrap):
        return _follow(op, place, args, boxed, eagerly)
    if op.backward is None and not has_plugin_kernel(op, place):
        # A function that can be transformed is far faster so. One that reads memory cannot, and says so.
        with contextlib.suppress(RuntimeError, TypeError):
            return _follow(op, place, args, boxed, eagerly)
    below = partial(run_traced, op, place, boxed=boxed, eagerly=eagerly)
    return transforms.apply(op, below, node_backward(op, place), args)


def _may_be_differentiated(tensors: list[Tensor], layers: list[str]) -> bool:
    if set(layers) - {"Vmap", "Functionalize"} or torch_private.is_in_forward_mode():
        return True
    return torch_private.is_building_a_graph() or needs_grad(map(torch.func.debug_unwrap, tensors))


def _torch_op(op: Op, args: Args) -> torch_private.Overload:
    """The overload that can stand for this call in a graph, if there is one."""
    if not (op.schema.returns or op.written_slots) or not all(map(is_plain_type, tensors_in(args))):
        return None
    if not is_dynamo_compiling() and torch_private.is_jit_tracing():
        given = [argument for argument, value in zip(op.schema.args, args, strict=True) if value is not None]
        if not (outputs.are_tensors(op) and all(map(_jit_can_hold, given))):
            return None
        op.is_in_a_jit_graph = True
    return op.torch_ops.get(tuple([slot for slot in op.tensor_slots if isinstance(args[slot], _NUMBERS)]))


def _jit_can_hold(argument: Argument) -> bool:
    kind, depth = argument.type.kind, argument.type.depth
    if depth:  # It would drop a write to the tensors of a list.
        return depth == 1 and kind in (Kind.TENSOR, Kind.INT, Kind.FLOAT) and not argument.written
    return kind is not Kind.DEVICE
