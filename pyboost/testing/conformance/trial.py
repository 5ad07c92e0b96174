"""Runs one call on a device and on the CPU."""

import contextlib
import dataclasses
import functools
import traceback
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from ...devices.torch_bridge import enable_device
from ...dispatcher import Device, Unsupported, fallback_policy, plugins, profiler
from ...dispatcher.call.aten import find_op
from ...dispatcher.call.op import Args, Op
from ...dispatcher.call.policy import reason_of
from ...dispatcher.call.route import invalidate
from ...dispatcher.errors import errors_of, named
from ...dispatcher.signals import unless_interrupt
from ...dispatcher.tensors import tensors_in
from .calls import call, check_on_cpu, describe_arguments
from .comparison import compare_outcomes, is_uninitialised
from .copying import copy_arguments, default_to_cpu
from .declarations import tolerance_for
from .faults import Fault, MismatchError, summarise
from .gradients import compare_gradients
from .outcome import Outcome, breaks_ties_freely, observe, observe_cpu

DeviceLike = str | torch.device | Device | type[Device]

# ATen wants these on the CPU, whatever the device of the other tensors.
_ON_HOST = ("lengths", "batch_sizes", "scalars")


class Trial(NamedTuple):
    fault: Fault | None = None
    kernels: frozenset[int] = frozenset()  # the positions of those that ran to their end; none if it fell back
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
    if place.type not in target.kernels:
        raise named(Unsupported(f"{place.type} has no kernel for it"), target.name)
    with checking(place):
        trial = try_call(target, place, bound)
    if trial.refusal is not None:
        raise trial.refusal
    if trial.fault is not None:
        lines = [f"on {place.type}, {trial.fault.text}", *describe_arguments(target, bound)]
        raise named(MismatchError("\n  ".join(lines)), target.name)
    if not trial.kernels:
        raise named(Unsupported(f"the call fell back, so it checked no kernel: {trial.declined}"), target.name)


def enable(device: DeviceLike) -> torch.device:
    return enable_device(device.type if isinstance(device, torch.device) else device)


@contextlib.contextmanager
def checking(place: torch.device) -> Iterator[None]:
    """The conditions of every trial, whatever those of the caller are."""
    device = plugins.enabled[place.type]
    with (
        device.checking(),
        fallback_policy("allow"),
        profiler.paused(),
        torch.inference_mode(False),
        torch.autocast("cpu", enabled=False),
        torch.autocast(place.type, enabled=False),
        default_to_cpu(),
        torch.random.fork_rng(devices=[]),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        torch.manual_seed(0)
        yield


def try_call(op: Op, place: torch.device, args: Args, *, twice: bool = True) -> Trial:
    """Compares one call. `twice` repeats it, to catch a kernel that keeps its output or other state."""
    on_cpu = functools.partial(call, op)
    try:
        expected = observe_cpu(op, on_cpu, args)
    except unless_interrupt(Exception) as error:
        return Trial(refusal=error)

    tolerance = tolerance_for(op, place.type, args)
    spy, earlier = _Spy(), list[torch.Tensor]()
    for _ in range(1 + twice):
        given = _on_device(op, args, place)
        try:
            with spy.watching(op, place.type), _poisoning(plugins.enabled[place.type]):
                result = call(op, *given)
            actual = observe(op, given, result)
        except unless_interrupt(Exception) as error:
            return Trial(Fault("raised", f"it raised {summarise(error)}{_origin(error)}"))
        if not spy.entered:
            return Trial()
        fault = compare_outcomes(op, args, actual, expected, on_cpu, tolerance) or _bad_bools(op, actual, expected)
        outputs = [tensor for tensor in tensors_in([result]) if tensor.numel()]
        if not fault and any(a.untyped_storage() is b.untyped_storage() for a in outputs for b in earlier):
            fault = Fault("aliasing", "its output shares memory with that of the call before")
        if fault or not spy.finished:
            return Trial(fault, declined=spy.declined)
        earlier = outputs

    wants_gradients = any(tensor.requires_grad for tensor in tensors_in(args))
    if wants_gradients and not expected.is_random and not breaks_ties_freely(op, args):
        # The other kernels that a backward pass would use answer for themselves.
        with fallback_policy("force"), fallback_policy("allow", op.name):
            fault = compare_gradients(op, place, args, tolerance)
    return Trial(fault, frozenset(spy.finished), is_random=expected.is_random)


def _on_device(op: Op, args: Args, place: torch.device) -> Args:
    copies = list(copy_arguments(args, place))
    for slot, name in enumerate(op.names):
        if name in _ON_HOST and op.overload is not None:
            (copies[slot],) = copy_arguments((args[slot],))
    return tuple(copies)


class _Spy:
    """Notes which of an op's kernels run, since a call that fell back has checked none."""

    def __init__(self) -> None:
        self.entered, self.finished, self.declined = False, set[int](), ""

    @contextlib.contextmanager
    def watching(self, op: Op, device: str) -> Iterator[None]:
        kernels = op.kernels[device]
        op.kernels[device] = tuple(
            dataclasses.replace(kernel, function=functools.partial(self._run, position, kernel.function))
            for position, kernel in enumerate(kernels)
        )
        invalidate()
        try:
            yield
        finally:
            op.kernels[device] = kernels
            invalidate()

    def _run(self, position: int, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self.entered = True
        try:
            result = function(*args, **kwargs)
        except Unsupported as refusal:
            self.declined = reason_of(refusal)
            raise
        self.finished.add(position)
        return result


@contextlib.contextmanager
def _poisoning(device: Device) -> Iterator[None]:
    """Fills new buffers with NaN, or -1, so that an element that a kernel never writes is wrong every time."""
    allocate, before = device.allocate, dict(vars(device))

    def poisoned(nbytes: int) -> Any:
        buffer = allocate(nbytes)
        device.synchronize()
        device.write(buffer, 0, memoryview(bytearray(b"\xff") * nbytes))
        return buffer

    overrides = {"allocate": poisoned, "caches_memory": False}  # A cached buffer may hold the last, right, result.
    vars(device).update(overrides)
    try:
        yield
    finally:
        for name in overrides:
            del vars(device)[name]
        vars(device).update({name: before[name] for name in overrides if name in before})


def _bad_bools(op: Op, actual: Outcome, expected: Outcome) -> Fault | None:
    if is_uninitialised(op):
        return None
    for (label, got), (_, want) in zip(actual.values, expected.values, strict=True):
        if isinstance(want, torch.Tensor) and want.dtype == torch.bool and (got.view(torch.uint8) > 1).any():
            return Fault("values", f"{label} is bool, but holds bytes other than 0 and 1")
    return None


def _origin(error: BaseException) -> str:
    """The plugin's line from which an error came."""
    while error.__cause__ is not None:
        error = error.__cause__
    frames = list(traceback.walk_tb(error.__traceback__))
    inside = [index for index, (frame, _) in enumerate(frames) if frame.f_code is _Spy._run.__code__]
    if not inside or inside[-1] + 1 == len(frames):
        return ""
    file = frames[inside[-1] + 1][0].f_code.co_filename
    return f" (at {file}:{next(line for frame, line in frames[::-1] if frame.f_code.co_filename == file)})"
