"""The general path of a call: convert the arguments, find the device, choose a kernel or fall back.

A generated function comes here with whatever it cannot send straight to a CPU kernel.
"""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .. import plugins, profiler
from ..errors import ArgumentValueError, Unsupported, describe
from ..schema.values import Number, Value
from ..tensors import is_bare, map_tensors, needs_grad, tensors_in
from ..writes import check_apart
from . import fallbacks, launch
from .autograd import derived_backward, registered_backward, with_backward
from .diagnose import diagnose, named
from .kernel import Kernel, call_dtypes, choose, number_as_tensor, operands
from .op import ANY_DEVICE, Op
from .runner import CPU, bound_runner

Args = tuple[Any, ...]
_PLAIN: frozenset[int] = frozenset()


def dispatch(op: Op, given: Args) -> Any:
    try:
        args = tuple([convert(value) for convert, value in zip(op.converters, given, strict=True)])
        boxed = frozenset([slot for slot, value in enumerate(given) if isinstance(value, Value)])
        place = _find_device(op, args)
        if _belongs_to_aten(op, place, args):
            # The CPU function is portable, and what it asks of ATen comes back to the device as ordinary calls.
            return _run_portable(op, "cpu", place, args, boxed)
        if profiler.active and not torch.compiler.is_compiling():
            return profiler.watch(op.name, place.type, _route, op, place, args, boxed)
        return _route(op, place, args, boxed)
    except Exception as error:
        diagnose(op, given, error)
        raise


def _find_device(op: Op, args: Args) -> torch.device:
    for slot in op.device_slots:
        if args[slot] is not None:
            asked: torch.device = args[slot]
            return asked
    place, owner = CPU, None
    for slot in op.tensor_slots:
        for tensor in tensors_in([args[slot]]):
            if tensor.is_cpu and tensor.dim() == 0 and slot not in op.written_slots:
                continue
            if owner is None:
                place, owner = tensor.device, op.names[slot]
            elif tensor.device != place:
                raise ArgumentValueError(
                    f"{op.names[slot]} ({describe(tensor)}) is on {tensor.device}, but {owner} is on {place}; "
                    "move them to one device"
                )
    return place


def _route(op: Op, place: torch.device, args: Args, boxed: frozenset[int]) -> Any:
    device = place.type
    if ANY_DEVICE in op.kernels and device not in op.kernels:
        if device != "cpu" and not op.device_slots:
            args = map_tensors(lambda tensor: tensor.to(place) if tensor.is_cpu else tensor, args)
        return _run_portable(op, ANY_DEVICE, place, args, boxed)
    if device not in plugins.enabled or (op.schema.view and device not in op.kernels):
        return _run_natively(op, place, args, boxed)
    return run_on_plugin(op, place, args, boxed, partial(_fall_back, op, place))


def _belongs_to_aten(op: Op, place: torch.device, args: Args) -> bool:
    """Whether a call on a plugin device needs what only torch's own dispatcher can do."""
    if place.type not in plugins.enabled or "cpu" not in op.kernels:
        return False
    tensors = tensors_in(args)
    if not all(is_bare(tensor) for tensor in tensors):
        return True
    if op.aten_names and torch.is_autocast_enabled(place.type):
        return True
    return bool(op.aten_names or op.written_slots) and op.backward is None and needs_grad(tensors)


def _run_natively(op: Op, place: torch.device, args: Args, boxed: frozenset[int]) -> Any:
    """Runs on one of torch's own devices, which the CPU's functions serve unless it has its own."""
    device = place.type if place.type in op.kernels else "cpu"
    if device not in op.kernels:
        others = f" (it has one for {', '.join(op.kernels)})" if op.kernels else ""
        raise Unsupported(f"it has no customize function for {place.type}{others}; add one with @pb.register")
    return _run_portable(op, device, place, args, boxed)


def _run_portable(op: Op, device: str, place: torch.device, args: Args, boxed: frozenset[int]) -> Any:
    """Runs a function that is made of torch ops. Autograd follows those, unless the op has a backward of its own."""
    run = partial(_run, op, _choose(op, device, args, boxed), place)
    if op.backward is not None and needs_grad(tensors_in(args)):
        return with_backward(op, run, registered_backward(op), args)
    return run(args)


def run_on_plugin(
    op: Op, place: torch.device, args: Args, boxed: frozenset[int], fall_back: Callable[..., Any], tracked: bool = True
) -> Any:
    """Runs the device's kernel, or else `fall_back(args)` if the policy lets it.

    A call from ATen is not `tracked`: torch has recorded it for autograd already.
    """
    policy = fallbacks.policy_for(op.aten_names | {op.name})
    has_fallback = "cpu" in op.kernels
    if op.written_slots:  # A fallback's copies would hide what is wrong with these until some were written back.
        check_apart({op.names[slot]: args[slot] for slot in op.written_slots if isinstance(args[slot], Tensor)})
    try:
        if policy == "force" and has_fallback:
            raise Unsupported("the policy forces it")
        run = partial(_launch, op, _choose(op, place.type, args, boxed), place)
        if not (tracked and op.schema.differentiable and needs_grad(tensors_in(args))):
            return run(args)
        backward = registered_backward(op) if op.backward else derived_backward(op, partial(_rerun, op, place))
        return with_backward(op, run, backward, args)
    except Unsupported as refusal:
        reason = fallbacks.reason_of(refusal)
    if ANY_DEVICE in op.kernels:
        return _run_portable(op, ANY_DEVICE, place, args, boxed)
    if not has_fallback:
        raise Unsupported(f"{place.type} cannot run it ({reason}), and there is no CPU function to fall back to")
    if op.rule is not None and policy == "error":
        op.infer(*args)  # A call that no device could serve is the caller's mistake, not a missing kernel.
    fallbacks.admit(op.name, policy, place.type, reason)
    return fall_back(args)


def _choose(op: Op, device: str, args: Args, boxed: frozenset[int]) -> Kernel:
    return choose(op.kernels.get(device, ()), lambda: call_dtypes(op.names, args, op.tensor_slots), boxed)


def _run(op: Op, kernel: Kernel, place: torch.device, args: Args) -> Any:
    values = list(args)
    for slot in kernel.tensor_only:
        if isinstance(values[slot], Number):
            values[slot] = number_as_tensor(values[slot], operands(op.names, args), place)
    for slot, adapt in kernel.adapters:
        if values[slot] is not None:
            values[slot] = adapt(values[slot])
    return kernel.function(bound_runner(op, place), *values)


def _launch(op: Op, kernel: Kernel, place: torch.device, args: Args) -> Any:
    written = tensors_in(args[slot] for slot in op.written_slots)
    if any(tensor.is_conj() or tensor.is_neg() for tensor in written):
        raise Unsupported("it would write to a lazily conjugated or negated view")
    # Kernels may use torch ops, but their gradients are the dispatcher's business.
    with torch.no_grad():
        args = map_tensors(lambda tensor: launch.prepare(tensor, place), args)
        on_cpu = partial(_run_on_cpu, op) if "cpu" in op.kernels else None
        run = partial(_run, op, kernel, place, args)
        result = launch.start(launch.Launch(op.name, place, op.names, args, run, on_cpu), len(op.schema.returns))
    for tensor in written:
        if not tensor.is_inference():
            torch.autograd.graph.increment_version(tensor)
    return result


def _run_on_cpu(op: Op, *args: Any) -> Any:
    return _run_natively(op, CPU, args, _PLAIN)


def _fall_back(op: Op, place: torch.device, args: Args) -> Any:
    """Runs the CPU function on copies. Every step is a torch op, so gradients flow through it."""
    on_device = {id(tensor): tensor for tensor in tensors_in(args)}
    on_host = {key: tensor.cpu() for key, tensor in on_device.items()}
    host_args = [CPU if slot in op.device_slots else value for slot, value in enumerate(args)]
    with _autocast_like(place.type):
        result = _run_on_cpu(op, *map_tensors(lambda tensor: on_host[id(tensor)], host_args))
    for tensor in tensors_in(args[slot] for slot in op.written_slots):
        tensor.copy_(on_host[id(tensor)])
    originals: dict[int, Tensor] = {id(copy): on_device[key] for key, copy in on_host.items()}
    return map_tensors(lambda tensor: originals.get(id(tensor), tensor).to(place), result)


def _autocast_like(device: str) -> contextlib.AbstractContextManager[object]:
    if torch.is_autocast_enabled(device):
        return torch.autocast("cpu", torch.get_autocast_dtype(device))
    return contextlib.nullcontext()


def _rerun(op: Op, place: torch.device, args: Args) -> Any:
    """The forward pass again, on the CPU, for an op whose kernel has no registered backward."""
    if "cpu" not in op.kernels:
        raise named(Unsupported(f"it has no gradient; add one with @pb.register_backward({op.name!r})"), op.name)
    name = f"{op.name}.backward"

    def rerun() -> Any:
        fallbacks.admit(name, fallbacks.policy_for(frozenset([name, op.name])), place.type, "it has no backward")
        return _fall_back(op, place, args)

    return profiler.watch(name, place.type, rerun) if profiler.active else rerun()
