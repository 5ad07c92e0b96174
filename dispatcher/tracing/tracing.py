"""A call that one of torch's tools is compiling, recording or transforming.

A tool follows the op's torch ops wherever those say all. `_TABLE` has the rest: its row is what following could lose,
and its column is the tool.
"""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple, NoReturn

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .. import plugins, torch_private
from ..call import outputs, steps
from ..call.op import PLAIN, Args, Boxed, Op, declared
from ..call.route import launch
from ..errors import Unsupported
from ..schema.model import Argument, Kind
from ..signals import unless_interrupt
from ..tensors import has_tangent, is_inexact, is_plain_type, is_transformed, needs_grad, tensors_in, version
from . import autograd, overrides, transforms
from .watch import EXITS, SILENT_EXITS, LeftTorch, Watch

Run = Callable[[Op, torch.device, Args, Boxed], Any]
"""A way to run a call whose arguments have been converted."""

_Thunk = Callable[[], Any]

Treatment = Literal[
    "eager",  # as if the tool were not there
    "follow",  # The tool sees the torch ops of the portable function.
    "node",  # It sees one op of `torch.ops.pyboost`; or, if it is a transform, an autograd.Function.
    "try",  # It follows, unless the function turns out to leave torch. Then it sees a node.
]


class _Row(NamedTuple):
    mode: Treatment  # none, or a dispatch mode that only counts, logs or checkpoints
    graph: Treatment  # make_fx, jit.trace, and an export that is not strict
    joint: Treatment  # one of those meets a node that needs a gradient, and may record the backward too
    compile: Treatment  # torch.compile, which follows any Python, or else breaks its graph
    compile_grad: Treatment  # the same, on tensors that need a gradient
    vmap: Treatment  # and any other transform that needs no derivative of this call
    grad: Treatment  # grad, jvp and forward mode


# fmt: off
_TABLE = {
    #                       mode     graph     joint     compile   compile_grad vmap   grad
    "registration":    _Row("node",  "node",   "node",   "node",   "node",   "node",   "node"),
    "view's backward": _Row("eager", "node",   "node",   "follow", "follow", "follow", "node"),
    "backward":        _Row("node",  "node",   "node",   "node",   "node",   "node",   "node"),
    "kernel":          _Row("eager", "node",   "node",   "node",   "node",   "node",   "follow"),
    "kernel's write":  _Row("eager", "node",   "follow", "node",   "follow", "follow", "follow"),
    "values":          _Row("eager", "node",   "node",   "node",   "follow", "try",    "follow"),
    "written values":  _Row("eager", "node",   "follow", "node",   "follow", "follow", "follow"),
    "ruled function":  _Row("eager", "node",   "try",    "node",   "follow", "try",    "follow"),
    "ruled write":     _Row("eager", "node",   "try",    "follow", "follow", "try",    "follow"),
    "function":        _Row("eager", "try",    "try",    "follow", "follow", "try",    "follow"),
    "nothing":         _Row("eager", "follow", "follow", "follow", "follow", "follow", "follow"),
}
# fmt: on


class Caller(NamedTuple):
    """An OpRunner's call, for which a torch op is running."""

    op: Op
    boxed: Boxed
    is_recorded: bool


class _Thread(threading.local):
    caller: Caller | None = None


thread = _Thread()


def caller_of(op: Op) -> Caller | None:
    return thread.caller if thread.caller is not None and thread.caller.op is op else None


def row_of(op: Op, place: torch.device) -> _Row:
    return _TABLE["registration" if op.is_overridden else _at_stake(op, place)]


def _at_stake(op: Op, place: torch.device) -> str:
    """What a tool could lose if it followed the op's portable function."""
    if op.backward is not None:
        return "view's backward" if op.schema.view else "backward"
    if op.schema.view or op.schema.is_comm_op:
        return "nothing"
    is_users, is_atens = has_users_function(op, place), len(op.equivalents) > 0
    if has_plugin_kernel(op, place) and (not is_atens or (is_users and op.rule is not None)):
        return "kernel's write" if op.written_slots else "kernel"
    reads_values = not is_atens and any(kernel.reads_values for kernel in steps.portable_kernels(op, place))
    if not (is_users or reads_values):
        return "nothing"
    if op.rule is None or autograd.is_autocasting(place.type):  # A rule knows nothing of autocast's dtypes.
        return "function"
    if is_users:
        return "ruled write" if op.written_slots else "ruled function"
    return "written values" if op.written_slots else "values"


def run_traced(op: Op, place: torch.device, args: Args, boxed: Boxed, eagerly: Run, is_wrapped: bool = False) -> Any:
    row = row_of(op, place)
    if is_dynamo_compiling():
        return _run_compiled(row, op, place, args, boxed, eagerly)
    if torch_private.transforms() or any(map(has_tangent, tensors_in(args))):
        return _run_transformed(row, op, place, args, boxed, eagerly)

    is_graph, torch_op = torch_private.is_building_a_graph(), _torch_op(op, args)
    is_seen = row.mode == "node" and torch_op and (op.is_overridden or torch_private.in_dispatch_mode())
    if not (is_graph or is_seen):
        return eagerly(op, place, args, boxed)
    follow = partial(_follow, op, place, args, boxed, eagerly)

    def node() -> Any:
        if not torch_op:
            return _follow_without_loss(op, place, args, follow)
        outer, thread.caller = thread.caller, None if is_wrapped else Caller(op, boxed, is_graph)
        try:
            if torch_private.is_jit_tracing():
                op.is_in_a_jit_graph = True
                return outputs.from_torch(op, args, torch_private.call_in_jit_trace(torch_op, args, op.tensor_slots))
            return call_torch_op(op, torch_op, args)
        finally:
            thread.caller = outer

    return treat(row.graph if is_graph else row.mode, op, args, follow, node)


def treat(treatment: Treatment, op: Op, args: Args, follow: _Thunk, node: _Thunk, exits: frozenset[str] = EXITS) -> Any:
    if treatment != "try":
        return node() if treatment == "node" else follow()
    before = _versions(op, args)
    try:
        with Watch(tensors_in(args), stops_at=exits) as watch:
            result = follow()
        # An extension that is handed tensors uses them unwatched, but then torch's ops account for none of its work.
        has_written = not before or None in before or _versions(op, args) != before
        if has_written and all(map(watch.knows, tensors_in([result]))):
            return result
    except unless_interrupt(LeftTorch, RuntimeError, TypeError) as error:
        if _versions(op, args) != before:
            message = "a tracer cannot follow its function to the end, and it has written; give it a rule or a backward"
            raise Unsupported(message) from error
    return node()


def _versions(op: Op, args: Args) -> list[int | None]:
    return [version(torch.func.debug_unwrap(tensor)) for tensor in op.written(args)]


def run_as_torch_ops(op: Op, place: torch.device, args: Args, boxed: Boxed) -> Any:
    """Runs the portable function on the device's own tensors. What it asks of ATen comes back as ordinary calls."""
    if is_dynamo_compiling() or place.type in plugins.enabled:
        return steps.run_portable(op, place, steps.portable_kernels(op, place), args, boxed)
    return launch(op, place, args, boxed)


def call_torch_op(op: Op, torch_op: torch_private.Overload, args: Args) -> Any:
    return outputs.from_torch(op, args, torch_op(*args))


def has_users_function(op: Op, place: torch.device) -> bool:
    return not all(kernel.built_in for kernel in steps.portable_kernels(op, place))


def has_gradient(op: Op, place: torch.device) -> bool:
    """`non-differentiable` speaks of kernels. An eager call of a user's function has whatever autograd finds in it."""
    return op.schema.differentiable or (has_users_function(op, place) and not has_plugin_kernel(op, place))


def has_plugin_kernel(op: Op, place: torch.device) -> bool:
    return place.type in plugins.enabled and place.type in op.kernels


def node_backward(op: Op, place: torch.device) -> autograd.Backward:
    """For a call that runs as one node: the registered backward, or that of the portable function's torch ops."""
    if op.backward is None and op.written_slots:
        return lambda *given: autograd.no_gradient(op)  # A second run would write again.
    if kernels := steps.portable_kernels(op, place):
        return autograd.backward_of(op, partial(steps.run_portable, op, place, kernels, boxed=PLAIN))
    return autograd.backward_of(op, partial(steps.rerun_on_host, op, place))


def _follow(op: Op, place: torch.device, args: Args, boxed: Boxed, eagerly: Run) -> Any:
    if steps.portable_kernels(op, place):
        return run_as_torch_ops(op, place, args, boxed)
    return torch_private.uncompiled(eagerly)(op, place, args, boxed)


def _run_compiled(row: _Row, op: Op, place: torch.device, args: Args, boxed: Boxed, eagerly: Run) -> Any:
    torch_op, wants_gradient = _torch_op(op, args), has_gradient(op, place) and needs_grad(args)
    if op.is_overridden:
        if torch_op and outputs.are_tensors(op):
            return call_torch_op(op, torch_op, args)
        return torch_private.uncompiled(run_traced)(op, place, args, boxed, eagerly)
    if torch_op and op.backward is not None and torch_private.is_exporting():
        return call_torch_op(op, torch_op, args)  # Of an autograd.Function, an export keeps only the forward.
    if torch_op and (row.compile_grad if wants_gradient else row.compile) == "node" and _compiles(op, place, args):
        if row.joint == "try" and not torch_private.is_exporting():
            _note_grad_mode(op.name, torch.is_grad_enabled())
        return call_torch_op(op, torch_op, args)

    result = _follow(op, place, args, boxed, eagerly)
    # The compiler turns NumPy into torch ops without a gradient. The node tells that from a function which has none.
    if torch_op and wants_gradient and op.schema.differentiable and not op.written_slots:
        is_lost = any(is_inexact(output) and not output.requires_grad for output in tensors_in([result]))
        if is_lost and has_users_function(op, place) and outputs.are_tensors(op):
            return call_torch_op(op, torch_op, args)
    return result


def _compiles(op: Op, place: torch.device, args: Args) -> bool:
    """A node that the compiler cannot fake or differentiate is fatal."""
    if not outputs.are_tensors(op):
        return False
    if not has_plugin_kernel(op, place):
        return op.rule is not None and not autograd.is_autocasting(place.type)
    needs_rerun = op.backward is None and op.schema.differentiable and needs_grad(args)
    return "cpu" in op.kernels or (op.rule is not None and not needs_rerun)


@torch_private.while_compiling
def _note_grad_mode(name: str, is_on: bool) -> bool:
    """Compiled code runs with gradients off, so a node cannot tell then whether one was wanted."""
    for op in declared:
        if op.name == name:
            op.may_lose_gradients = is_on
    return is_on


def _follow_without_loss(op: Op, place: torch.device, args: Args, follow: _Thunk) -> Any:
    """For a call that should be a node of a graph, and cannot."""

    def refuse(loss: str) -> NoReturn:
        cause = "a graph cannot hold it as a node, since this tracer has no types for its arguments or results"
        raise Unsupported(f"{cause}, and {loss}")

    if op.is_overridden:
        refuse("so would lose what has been registered for it with torch.library")
    if all(map(is_plain_type, tensors_in(args))):
        if place.type in op.kernels and not steps.portable_kernels(op, place):
            refuse("it has no CPU function to follow")
        if op.backward is not None and torch.is_grad_enabled():
            refuse("so would lose its backward; if that is not needed, trace under no_grad()")
    treatment: Treatment = "try" if has_users_function(op, place) else "follow"
    return treat(treatment, op, args, follow, partial(refuse, "its function computes outside torch"), SILENT_EXITS)


def _run_transformed(row: _Row, op: Op, place: torch.device, args: Args, boxed: Boxed, eagerly: Run) -> Any:
    tensors, layers = tensors_in(args), torch_private.transforms()
    if rule := overrides.transform_rule(op, place, args):
        return rule(args)

    def node() -> Any:
        returned = {result.inplace for result in op.schema.returns}
        if all(map(is_plain_type, tensors)) and all(op.names[slot] in returned for slot in op.written_slots):
            below = partial(run_traced, op, place, boxed=boxed, eagerly=eagerly, is_wrapped=True)
            return transforms.apply(op, below, overrides.backward(op, place, args) or node_backward(op, place), args)
        if op.is_overridden:
            raise Unsupported("torch.func cannot keep what has been registered for it with torch.library")
        return _follow(op, place, args, boxed, eagerly)

    if op.schema.view:  # As a node it would give a copy, so it is one only where that keeps a gradient.
        needs_derivative = _may_be_differentiated(tensors, layers)
    else:
        needs_derivative = layers[-1:] not in (["Vmap"], ["Functionalize"]) and any(map(is_transformed, tensors))
    return treat(
        row.grad if needs_derivative else row.vmap, op, args, partial(_follow, op, place, args, boxed, eagerly), node
    )


def _may_be_differentiated(tensors: list[Tensor], layers: list[str]) -> bool:
    if set(layers) - {"Vmap", "Functionalize"} or torch_private.is_in_forward_mode():
        return True
    return needs_grad(map(torch.func.debug_unwrap, tensors))


def _torch_op(op: Op, args: Args) -> torch_private.Overload:
    """The overload that can stand for this call, if there is one."""
    is_graph = is_dynamo_compiling() or torch_private.is_building_a_graph()
    if not op.is_overridden and not (
        (op.schema.returns or op.written_slots) and all(map(is_plain_type, tensors_in(args)))
    ):
        return None
    if not is_dynamo_compiling() and torch_private.is_jit_tracing():
        given = [argument for argument, value in zip(op.schema.args, args, strict=True) if value is not None]
        if not (outputs.are_tensors(op) and all(map(_jit_can_hold, given))):
            return None
    torch_op = op.torch_op(args)
    if op.schema.view and is_graph:  # The others would give a copy.
        return op.view_op if torch_op is op.torch_ops.get(()) and not op.is_overridden else None
    return torch_op


def _jit_can_hold(argument: Argument) -> bool:
    kind, depth = argument.type.kind, argument.type.depth
    if depth:  # It would drop a write to the tensors of a list.
        return depth == 1 and kind in (Kind.TENSOR, Kind.INT, Kind.FLOAT) and not argument.written
    return kind is not Kind.DEVICE
