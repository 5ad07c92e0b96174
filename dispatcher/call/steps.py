"""The ways to serve a call. `route.py` says which of them an op has on a device, and in what order."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import torch
from torch.compiler import is_dynamo_compiling

from .. import float_status, indices, plugins, profiler
from ..device import Device, bridge_of
from ..errors import ArgumentTypeError, ArgumentValueError, PyboostError, Unsupported, named
from ..schema.model import Kind
from ..schema.values import Number
from ..tensors import is_bare, map_tensors, needs_grad, tensors_in
from ..tracing import autograd
from . import aten, outputs, policy
from .kernel import Kernel, call_dtypes, choose, number_as_tensor, operands
from .op import ANY_DEVICE, CPU, PLAIN, Args, Boxed, Op
from .runner import OpRunner, bound_runner

Observer = Callable[[Op, Kernel, Args, Callable[[], Any]], Any]

interceptors: list[Observer] = []
"""If there are any, the last observes each launch of a plugin's kernel."""


class NeedsData(Exception):
    """Ends a recording, whose tensors hold no values. The call is then made in earnest, one op at a time."""


class _Thread(threading.local):
    def __init__(self) -> None:
        self.running: list[Op] = []  # the ops whose kernels have begun and not ended
        self.decomposing: list[Op | None] = []  # the same for rules; None for one that has not checked its call
        self.recorder: Any = None  # the Recorder that takes this thread's launches, in place of the kernels
        self.splits = False  # Rules are to run on blocks of their tensors where they can, to save memory.
        self.is_traced = False  # A device's compiler is running the kernels, on arrays that must not outlive it.
        self.refused: Op | None = None  # the last op that a recording showed to fall back. The core learns from it.


thread = _Thread()


def run_equivalent(
    other: Op, mapping: Callable[..., Any], run_kernel: Callable[[Args, Boxed], Any], args: Args, boxed: Boxed
) -> Any:
    if other in thread.running:
        raise Unsupported(f"the kernel of {other.name} is its caller")

    def run(*mapped: Any) -> Any:
        try:
            return run_kernel(mapped, PLAIN)
        except (ArgumentTypeError, ArgumentValueError):
            try:
                other.apply(other.infer, *mapped)
            except PyboostError as refusal:
                # Whether the call is wrong, and in what words, is for the op that was called to say.
                raise Unsupported(f"{other.name} refuses these arguments: {refusal.args[0]}") from None
            raise

    return mapping(run, *args)


def portable_kernels(op: Op, place: torch.device, or_cpu: bool = True) -> tuple[Kernel, ...]:
    """The functions that work on `place` through torch ops, in order of preference."""
    kernels, device = op.kernels, place.type
    found = (() if device in plugins.enabled else kernels.get(device, ())) + kernels.get(ANY_DEVICE, ())
    return found + kernels.get("cpu", ()) if or_cpu and device != "cpu" else found


def run_portable(op: Op, place: torch.device, kernels: tuple[Kernel, ...], args: Args, boxed: Boxed) -> Any:
    """Runs a function that is made of torch ops. Autograd follows those, unless the op has a backward of its own."""
    kernel = choose_kernel(op, kernels, args, boxed)
    if kernel.device == ANY_DEVICE and place != CPU and not op.device_slots:
        moved = map_tensors(lambda tensor: tensor.to(place) if tensor.is_cpu else tensor, args)
        kinds = [argument.type.kind for argument in op.schema.args]  # To `jit.trace`, a size is a tensor too.
        args = tuple(
            [moved[slot] if kind in (Kind.TENSOR, Kind.ANY) else args[slot] for slot, kind in enumerate(kinds)]
        )
    run = partial(call_kernel, op, kernel, bound_runner(op, place), place)
    if op.backward is not None and needs_grad(args):
        return autograd.with_backward(op, run, autograd.registered_backward(op), args)
    return run(args) if kernel.built_in or is_dynamo_compiling() else autograd.follow(op, run, args)


def run_rule(op: Op, place: torch.device, args: Args, boxed: Boxed) -> Any:
    """Serves meta tensors, on which a function that reads memory cannot run."""
    if not outputs.are_tensors(op) or not all(map(is_bare, tensors_in(args))):
        raise Unsupported("its infer rule cannot stand in for it")
    if not needs_grad(args):
        return outputs.inferred(op, place, args)
    if op.backward is None:
        raise Unsupported("its infer rule has no gradient")
    return autograd.with_backward(op, partial(outputs.inferred, op, place), autograd.registered_backward(op), args)


def host_step(op: Op, place: torch.device, name: str, rule: policy.Policy) -> Callable[[Args, list[Unsupported]], Any]:
    """The fallback: runs the CPU's function on host tensors, if the policy allows it, and counts that under `name`."""
    function = partial(_run_as_on, place.type, op) if op.overload is None else aten.bound_call(op)
    if float_status.is_watched(device := indices.device_at(place), op.name):
        function = partial(_noting_overflow, device, op, function)
    run, is_watched = bridge_of(device).on_host(op, function), rule != "allow" or profiler.active

    def fall_back(args: Args, refusals: list[Unsupported]) -> Any:
        if thread.decomposing:  # The rule's op falls back once, instead of each of its parts.
            raise Unsupported(f"it needs {name} ({_reason(refusals)})")
        if is_watched:
            policy.admit(name, rule, place.type, _reason(refusals))
        result = run(args)
        policy.counts[name] += 1
        return result

    return fall_back


def _noting_overflow(device: Device, op: Op, function: Callable[[Args], Any], args: Args) -> Any:
    return float_status.noted(device, op.name, op.written_slots, args, function(args))


def rerun_on_host(op: Op, place: torch.device, args: Args) -> Any:
    """The forward pass again, where autograd can follow it, for a kernel that has no registered backward."""
    if "cpu" not in op.kernels:
        raise named(Unsupported(f"it has no gradient; add one with @pb.register_backward({op.name!r})"), op.name)
    name = f"{op.name}.backward"
    run = profiler.watched(name, place.type, host_step(op, place, name, policy.policy_for(name, [op.name])))
    return run(args, [Unsupported("it has no backward")])


def skip(args: Args, boxed: Boxed) -> NoReturn:
    raise Unsupported("the policy forces it")


def refuse(op: Op, place: torch.device, args: Args, refusals: list[Unsupported]) -> NoReturn:
    """Ends a route that has no host to fall back to."""
    if place.type in plugins.enabled and ANY_DEVICE not in op.kernels:
        reason = _reason(refusals)
        raise Unsupported(f"{place.type} cannot run it ({reason}), and there is no CPU function to fall back to")
    if refusals:
        raise refusals[-1]
    others = f" (it has one for {', '.join(op.kernels)})" if op.kernels else ""
    raise Unsupported(f"it has no customize function for {place.type}{others}; add one with @pb.register")


def _reason(refusals: list[Unsupported]) -> str:
    return "; ".join(dict.fromkeys(map(policy.reason_of, refusals))) or "it has no kernel"


def run_on_cpu(op: Op, args: Args) -> Any:
    return run_portable(op, CPU, op.kernels["cpu"], args, PLAIN)


def _run_as_on(device: str, op: Op, args: Args) -> Any:
    if not ((autocasts := torch.is_autocast_enabled(device)) or torch.is_autocast_enabled("cpu")):
        return run_on_cpu(op, args)
    with torch.autocast("cpu", torch.get_autocast_dtype(device), enabled=autocasts):
        return run_on_cpu(op, args)


def choose_kernel(op: Op, kernels: tuple[Kernel, ...], args: Args, boxed: Boxed) -> Kernel:
    if len(kernels) == 1 and kernels[0].dtypes is None:
        return kernels[0]
    return choose(kernels, call_dtypes(op.names, args, op.tensor_slots), boxed)


def call_kernel(op: Op, kernel: Kernel, runner: OpRunner, place: torch.device, args: Args) -> Any:
    """Calls a customize function, with each argument in the form that its annotation asks for."""
    values = list(args)
    for slot in kernel.tensor_only:
        if isinstance(values[slot], Number):
            values[slot] = number_as_tensor(values[slot], operands(op.names, args), place)
    for slot, adapt in kernel.adapters:
        if values[slot] is not None:
            values[slot] = adapt(values[slot])
    return op.apply(kernel.function, runner, *values) if op.keywords else kernel.function(runner, *values)
