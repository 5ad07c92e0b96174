"""Where a call of a YAML op begins: converts its arguments, finds its device, and sees who else must know of it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .. import indices, plugins
from ..errors import ArgumentValueError, describe
from ..schema.convert import Converter
from ..schema.values import Value
from ..tensors import is_plain_type, needs_grad, tensors_in, version
from ..torch_private import is_traced, lone_device_mode, pop_function_mode, push_function_mode
from ..tracing import autograd, overrides, tracing
from ..writes import check_apart, check_not_leaf
from .diagnose import diagnose
from .op import CPU, PLAIN, Args, Boxed, Op
from .route import launch, route_of
from .steps import portable_kernels


def dispatch(op: Op, converters: Sequence[Converter], given: Args) -> Any:
    try:
        # The core's reader gives nothing for rare forms of arguments, and while any tracer is on.
        reader = None if is_dynamo_compiling() else op.reader
        if reader is not None and (read := reader(*given)):
            place, args, is_tracked = read
            route = route_of(op, place)
            if route.direct is not None and (route.takes_gradients or not is_tracked):
                return route.direct(*args)
        elif reader is not None and (result := _below_default_device(op, given)) is not None:
            return result
        else:
            place, args = convert(op, converters, given)
        return run_call(op, place, args, _boxed(given))
    except Exception as error:
        diagnose(op, given, error)
        raise


def _below_default_device(op: Op, given: Args) -> Any:
    """Serves a call if all that kept it from the core was a default device, which no built-in function heeds."""
    if op.reader is None or (mode := lone_device_mode()) is None:
        return None
    try:
        pop_function_mode()  # as torch does for the length of its own call
        if op.entry is not None and (result := op.entry(*given)) is not None:
            return result
        if op.schema.returns and not op.schema.is_comm_op and (read := op.reader(*given)):
            place, args, is_tracked = read
            route = route_of(op, place)
            if route.direct is not None and route.is_built_in and (route.takes_gradients or not is_tracked):
                return route.direct(*args)
        return None
    finally:
        push_function_mode(mode)


def convert(op: Op, converters: Sequence[Converter], given: Args) -> tuple[torch.device, Args]:
    """The general way to read a call: its device, and its arguments in their plain form."""
    args = tuple([converter(given[slot]) for slot, converter in enumerate(converters)])
    return _find_device(op, args), args


def run_call(op: Op, place: torch.device, args: Args, boxed: Boxed = PLAIN) -> Any:
    if op.is_overridden and not is_dynamo_compiling():
        overrides.review(op)
    if op.is_overridden or is_traced():
        if op.written_slots and tracing.has_users_function(op, place):
            check_leaves(op, args)
        return tracing.run_traced(op, place, args, boxed, run_eagerly)
    return run_eagerly(op, place, args, boxed)


def run_eagerly(op: Op, place: torch.device, args: Args, boxed: Boxed = PLAIN) -> Any:
    on_plugin = place != CPU and place.type in plugins.enabled
    run = _run_on_plugin if on_plugin else launch
    if not op.written_slots:
        return run(op, place, args, boxed)
    # Only a built-in function's torch ops are sure to refuse a leaf, and only off a plugin to count their writes.
    is_unknown = tracing.has_users_function(op, place) or (on_plugin and not portable_kernels(op, place))
    if is_unknown:
        check_leaves(op, args)
    if is_unknown or (on_plugin and ("cpu" in op.kernels or place.type in op.kernels)):
        return _run_writing(op, place, args, boxed, run)
    return run(op, place, args, boxed)


def _run_on_plugin(op: Op, place: torch.device, args: Args, boxed: Boxed) -> Any:
    if "cpu" in op.kernels and _needs_torch(op, place, args):
        return tracing.run_as_torch_ops(op, place, args, boxed)
    has_node = op.backward is not None or (op.schema.differentiable and place.type in op.kernels)
    if op.written_slots and has_node and needs_grad(args):
        backward = tracing.node_backward(op, place)
        return autograd.with_backward(op, lambda args: launch(op, place, args, boxed), backward, args)
    return launch(op, place, args, boxed)


def _run_writing(op: Op, place: torch.device, args: Args, boxed: Boxed, run: tracing.Run) -> Any:
    """Code outside torch can neither see what torch knows of a tensor that it writes, nor tell torch of the write."""
    check_apart({op.names[slot]: args[slot] for slot in op.written_slots})
    versions = [(tensor, version(tensor)) for tensor in op.written(args)]
    result = run(op, place, args, boxed)
    # A write that torch has counted must not count twice: the node that made it may have saved the tensor.
    torch.autograd.graph.increment_version([x for x, before in versions if before is not None and version(x) == before])
    return result


def check_leaves(op: Op, args: Args) -> None:
    for slot in op.written_slots:
        for tensor in tensors_in([args[slot]]):
            check_not_leaf(tensor, op.names[slot])


def _boxed(given: Args) -> Boxed:
    boxed = PLAIN
    for slot, value in enumerate(given):
        if isinstance(value, Value):
            boxed = boxed | {slot}
    return boxed


def _find_device(op: Op, args: Args) -> torch.device:
    for slot in op.device_slots:
        if args[slot] is not None:
            asked: torch.device = args[slot]
            return indices.place_of(asked) if asked.type in plugins.enabled else asked
    place, owner = CPU, None
    for slot in op.tensor_slots:
        for tensor in args[slot] if isinstance(args[slot], tuple) else (args[slot],):
            if not isinstance(tensor, Tensor) or (tensor.is_cpu and not tensor.dim() and slot not in op.written_slots):
                continue
            if owner is None:
                place, owner = tensor.device, op.names[slot]
            elif tensor.device != place:
                raise ArgumentValueError(
                    f"{op.names[slot]} ({describe(tensor)}) is on {tensor.device}, but {owner} is on {place}; "
                    "move them to one device"
                )
    return place


def _needs_torch(op: Op, place: torch.device, args: Args) -> bool:
    """Whether a call on a plugin device needs what only torch's own dispatcher can do."""
    if not all(map(is_plain_type, tensors_in(args))):
        return True
    if op.equivalents and torch.is_autocast_enabled(place.type):
        return True
    return bool(op.equivalents or op.written_slots) and op.backward is None and needs_grad(args)
