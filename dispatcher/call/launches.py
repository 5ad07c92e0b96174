"""Starts a plugin's kernel. Every launch comes through here, whether it is called for or replayed.

All that watches launches is an observer, `observer(op, kernel, args, run)`, which calls `run()` to go on: the profile,
the queue, an interceptor such as shadow mode, and the float status. They are looked up when a route is worked out, so
a launch that nothing watches pays for none.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .. import float_status, indices, profiler, torch_private
from ..arrays.device import ArrayDevice
from ..arrays.kernels import on_arrays
from ..device import Device, bridge_of
from ..errors import DeviceError, Unsupported, describe
from ..tensors import map_tensors, tensors_in
from . import steps
from .kernel import Kernel
from .op import Args, Boxed, Op
from .runner import bound_runner
from .steps import Observer, thread

_FROM_A_KERNEL = "pyboost_from_a_kernel"


def kernel_step(op: Op, place: torch.device) -> Callable[[Args, Boxed], Any]:
    """Runs the kernel that fits a call, on tensors that are as it may expect them. While recording, only notes that."""
    kernels = op.kernels[place.type]
    starters = {id(kernel): starter(op, kernel, place) for kernel in kernels}

    def run_kernel(args: Args, boxed: Boxed) -> Any:
        kernel = steps.choose_kernel(op, kernels, args, boxed)
        args = _prepared(op, place, args)
        if thread.recorder is not None:
            return thread.recorder.launch(op, kernel, args)
        return starters[id(kernel)](*args)

    return run_kernel


def starter(op: Op, kernel: Kernel, place: torch.device) -> Callable[..., Any]:
    """A function of the op's arguments that runs the kernel before its observers, and checks what it returns."""
    device, runner = indices.device_at(place), bound_runner(op, place)
    called = (
        replace(kernel, function=on_arrays(device, op, kernel.function)) if isinstance(device, ArrayDevice) else kernel
    )
    function: Callable[..., Any] = partial(called.function, runner)
    if kernel.adapters or kernel.tensor_only or op.keywords:
        function = partial(_by_position, partial(steps.call_kernel, op, called, runner, place))
    for observer in _observers(op, device):
        function = partial(_observed, observer, op, kernel, function)
    returns_one = len(op.schema.returns) == 1

    def start(*args: Any) -> Any:
        running, grad_mode = thread.running, torch.is_grad_enabled()
        depth = len(running)
        try:
            running.append(op)
            if grad_mode:
                torch_private.set_grad_enabled(False)  # A kernel may use torch ops, but its gradient is not theirs.
            result = function(*args)
        except Exception as error:
            vars(error)[_FROM_A_KERNEL] = True
            raise
        finally:
            del running[depth:]
            torch_private.set_grad_enabled(grad_mode)
        if not (returns_one and type(result) is Tensor and result.device == place):
            _check_result(op, place, result)
        return result

    return start


def is_a_kernels(error: Exception) -> bool:
    return _FROM_A_KERNEL in vars(error)


def _observers(op: Op, device: Device) -> list[Observer]:
    """From the nearest to the kernel outwards."""

    def note_overflow(op: Op, kernel: Kernel, args: Args, run: Callable[[], Any]) -> Any:
        return float_status.noted(device, op.name, op.written_slots, args, run())

    def profile(op: Op, kernel: Kernel, args: Args, run: Callable[[], Any]) -> Any:
        return profiler.as_event(op.name, device.name, "kernel", run)

    found: list[Observer] = [note_overflow] if float_status.is_watched(device, op.name) else []
    found += [*steps.interceptors[-1:], *bridge_of(device).observers]
    return [*found, profile] if profiler.active else found


def _observed(observer: Observer, op: Op, kernel: Kernel, function: Callable[..., Any], *args: Any) -> Any:
    return observer(op, kernel, args, partial(function, *args))


def _by_position(function: Callable[[Args], Any], *args: Any) -> Any:
    return function(args)


def _prepared(op: Op, place: torch.device, args: Args) -> Args:
    """The arguments with every tensor on the device, and its values really in its memory."""
    for tensor in tensors_in(args):
        if tensor.is_cpu or tensor.is_conj() or tensor.is_neg():
            break
    else:
        return args
    if any(t.is_cpu or t.is_conj() or t.is_neg() for t in op.written(args)):
        raise Unsupported("it would write to a CPU tensor, or to a lazily conjugated or negated view")
    prepared: Args = map_tensors(lambda tensor: tensor.resolve_conj().resolve_neg().to(place), args)
    return prepared


def _check_result(op: Op, place: torch.device, result: Any) -> None:
    expected = len(op.schema.returns)
    count = len(result) if expected > 1 and isinstance(result, (tuple, list)) else int(result is not None)
    if expected and count != expected:
        raise DeviceError(f"its {place.type} kernel must return {expected} output(s), not {describe(result)}")
    for tensor in (result,) if isinstance(result, Tensor) else tensors_in([result]):
        if tensor.device != place:
            raise DeviceError(f"its {place.type} kernel returned a tensor on {tensor.device}")
