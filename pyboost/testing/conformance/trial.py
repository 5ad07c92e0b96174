"""Runs one call on a device and on the CPU."""

import contextlib
import functools
import itertools
import traceback
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import torch

from ...devices.torch_bridge import enable_device
from ...dispatcher import Device, Unsupported, fallback_counts, fallback_policy, plugins, profiler
from ...dispatcher.call.aten import find_op
from ...dispatcher.call.controls import intercepting
from ...dispatcher.call.kernel import Kernel
from ...dispatcher.call.op import Args, Op
from ...dispatcher.call.policy import reason_of
from ...dispatcher.decompose import decomposition
from ...dispatcher.errors import errors_of, named
from ...dispatcher.signals import unless_interrupt
from ...dispatcher.tensors import tensors_in
from .calls import call, check_on_cpu, seeded
from .comparison import compare_outcomes, is_uninitialised
from .declarations import tolerance_for
from .faults import Fault, mismatch, summarise
from .gradients import compare_gradients
from .layouts import copy_arguments, default_to_cpu
from .outcome import Outcome, breaks_ties_freely, observe, observe_cpu

DeviceLike = str | torch.device | Device | type[Device]

# ATen wants these on the CPU, whatever the device of the other tensors.
_ON_HOST = ("lengths", "batch_sizes", "scalars")
_CALLERS_OF_KERNELS = ("pyboost.dispatcher.", "pyboost.testing.")


class Trial(NamedTuple):
    fault: Fault | None = None
    kernel: Kernel | None = None  # the one that ran to its end, unless the call fell back
    refusal: Exception | None = None  # the CPU's, in which case the device was not tried
    declined: str = "no kernel takes its dtypes"  # why it fell back, if it did
    is_random: bool = False


def assert_matches_cpu(device: DeviceLike, op: str, /, *args: Any, **kwargs: Any) -> None:
    """Puts one call through all the checks of `pyboost check`, and raises MismatchError at the first fault.

    The tensors are given on the CPU, and reach `device` with the same strides and offsets. Gradients are compared
    for those that require one. A call that falls back checks nothing, so it raises Unsupported.
    """
    place, target = enable(device), find_op(op)
    with errors_of(target.name):
        bound = target.bind(args, kwargs)
        for convert, value in zip(target.converters if target.overload is None else (), bound, strict=False):
            convert(value)
        check_on_cpu(target, bound)
    if place.type not in target.kernels and not decomposition.applies(target, place.type):
        raise named(Unsupported(f"{place.type} has no kernel for it"), target.name)
    with checking(place):
        trial = try_call(target, place, bound)
    if trial.refusal is not None:
        raise trial.refusal
    if trial.fault is not None:
        raise mismatch(target, place.type, bound, trial.fault)
    if trial.kernel is None:
        raise named(Unsupported(f"the call fell back, so it checked no kernel: {trial.declined}"), target.name)


def enable(device: DeviceLike) -> torch.device:
    return enable_device(device.type if isinstance(device, torch.device) else device)


@contextlib.contextmanager
def checking(place: torch.device) -> Iterator[None]:
    """The conditions of every trial, whatever those of the caller are."""
    with (
        plugins.enabled[place.type].checking(),
        fallback_policy("allow"),
        profiler.paused(),
        torch.inference_mode(False),
        torch.autocast("cpu", enabled=False),
        torch.autocast(place.type, enabled=False),
        default_to_cpu(),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        yield


def try_call(op: Op, place: torch.device, args: Args, *, twice: bool = True) -> Trial:
    """Compares one call. `twice` repeats it, to catch a kernel that keeps its output or other state."""
    is_decomposed = place.type not in op.kernels
    on_cpu = functools.partial(_without_onednn if is_decomposed else call, op)
    try:
        expected = observe_cpu(op, on_cpu, args)
    except unless_interrupt(Exception) as error:
        return Trial(refusal=error)

    tolerance = tolerance_for(op, place.type, args)
    finished: list[Kernel] = []
    declined: list[str] = []

    def watch(launched: Op, kernel: Kernel, _: Args, run: Callable[[], Any]) -> Any:
        """Notes what the op's kernels do, since a call that fell back has checked none."""
        if launched is not op and not is_decomposed:
            return run()
        try:
            result = seeded(run) if expected.is_random and not is_decomposed else run()
        except Unsupported as refusal:
            declined.append(reason_of(refusal))
            raise
        finished.append(kernel)
        return result

    earlier: list[torch.Tensor] = []
    for _ in range(1 + twice):
        given, fallbacks = _on_device(op, args, place), fallback_counts()
        try:
            with intercepting(watch), _poisoning(plugins.enabled[place.type]):
                result = seeded(functools.partial(call, op, *given)) if is_decomposed else call(op, *given)
            if is_decomposed and fallback_counts() != fallbacks:
                return Trial(declined="its rule gave up")
            actual = observe(op, given, result)
        except unless_interrupt(Exception) as error:
            return Trial(Fault("raised", f"it raised {summarise(error)}{_origin(error, watch)}"))
        if not finished and not declined:
            return Trial()
        fault = compare_outcomes(op, args, actual, expected, on_cpu, tolerance) or _bad_bools(op, actual, expected)
        outputs = [tensor for tensor in tensors_in([result]) if tensor.numel()]
        if not fault and any(a.untyped_storage() is b.untyped_storage() for a in outputs for b in earlier):
            fault = Fault("aliasing", "its output shares memory with that of the call before")
        if fault or not finished:
            return Trial(fault, declined=declined[-1] if declined else "")
        earlier = outputs

    wants_gradients = any(tensor.requires_grad for tensor in tensors_in(args))
    if wants_gradients and not is_decomposed and not expected.is_random and not breaks_ties_freely(op, args):
        # The other kernels that a backward pass would use answer for themselves.
        with fallback_policy("force"), fallback_policy("allow", op.name):
            fault = compare_gradients(op, place, args, tolerance)
    return Trial(fault, finished[-1], is_random=expected.is_random)


def _without_onednn(op: Op, *args: Any) -> Any:
    """The rules follow torch's own kernels. What oneDNN makes of an infinity depends on the processor."""
    with torch.backends.mkldnn.flags(enabled=False):
        return call(op, *args)


def _on_device(op: Op, args: Args, place: torch.device) -> Args:
    copies = list(copy_arguments(args, place))
    for slot, name in enumerate(op.names):
        if name in _ON_HOST and op.overload is not None:
            (copies[slot],) = copy_arguments((args[slot],))
    return tuple(copies)


def _poisoning(device: Device) -> contextlib.AbstractContextManager[object]:
    """Fills new buffers with NaN, or -1, so that an element that a kernel never writes is wrong every time."""
    allocate = device.allocate

    def poisoned(nbytes: int) -> Any:
        buffer = allocate(nbytes)
        device.synchronize()
        device.write(buffer, 0, memoryview(bytearray(b"\xff") * nbytes))
        return buffer

    # A cached buffer may hold the last, right, result.
    return mock.patch.multiple(device, allocate=poisoned, caches_memory=False)


def _bad_bools(op: Op, actual: Outcome, expected: Outcome) -> Fault | None:
    if is_uninitialised(op):
        return None
    for (label, got), (_, want) in zip(actual.values, expected.values, strict=True):
        if isinstance(want, torch.Tensor) and want.dtype == torch.bool and (got.view(torch.uint8) > 1).any():
            return Fault("values", f"{label} is bool, but holds bytes other than 0 and 1")
    return None


def _origin(error: BaseException, watch: Callable[..., Any]) -> str:
    """The last line in the kernel's own file that an error came through. `watch` had the dispatcher call it."""
    while error.__cause__ is not None:
        error = error.__cause__
    frames = list(traceback.walk_tb(error.__traceback__))
    inside = itertools.dropwhile(lambda frame: frame.f_code is not watch.__code__, dict(frames))
    theirs = (frame for frame in inside if not frame.f_globals.get("__name__", "").startswith(_CALLERS_OF_KERNELS))
    if (file := next((frame.f_code.co_filename for frame in theirs), None)) is None:
        return ""
    return f" (at {file}:{next(line for frame, line in frames[::-1] if frame.f_code.co_filename == file)})"
