"""Shadow mode: compares each kernel with the CPU while real code runs."""

import contextlib
import linecache
import os
import re
import sys
import sysconfig
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch

from ...dispatcher import profiler
from ...dispatcher.call import steps
from ...dispatcher.call.controls import intercepting
from ...dispatcher.call.kernel import Kernel
from ...dispatcher.call.op import Args, Op
from ...dispatcher.signals import unless_interrupt
from .comparison import compare_outcomes
from .declarations import skip_for, tolerance_for
from .faults import Fault, MismatchError, mismatch, summarise
from .layouts import copy_arguments, default_to_cpu
from .outcome import Outcome, observe, observe_cpu

# torch words the CPU's own gaps like this, as opposed to a caller's mistakes.
_CPU_LACKS_IT = re.compile(r"not (yet )?(implemented|supported)|unsupported", re.IGNORECASE)


@dataclass
class Tally:
    """What shadow mode saw."""

    compared: Counter[str] = field(default_factory=Counter)  # calls that agreed, by op
    not_compared: dict[str, str] = field(default_factory=dict)  # ops that had a call left out, and why


@contextlib.contextmanager
def shadow() -> Iterator[Tally]:
    """Compares each kernel that the enabled device runs, in any thread, with the CPU on the same inputs.

    The first to disagree raises MismatchError. If the code inside swallows that, it is raised again by the next
    kernel and at the end of the block. The run keeps the device's results, and its random state is left alone.
    """
    watcher = _Watcher()
    try:
        with intercepting(watcher):
            yield watcher.tally
    except unless_interrupt(Exception, SystemExit):
        if watcher.mismatch is None:
            raise
    if watcher.mismatch is not None:
        raise watcher.mismatch


class _Watcher:
    def __init__(self) -> None:
        self.tally = Tally()
        self.mismatch: MismatchError | None = None
        self._lock = threading.Lock()

    def __call__(self, op: Op, kernel: Kernel, args: Args, run: Callable[[], Any]) -> Any:
        if self.mismatch is not None:
            raise self.mismatch
        whole = "as_strided" in op.name  # These ops reach beyond their tensors.
        with _aside():
            before = copy_arguments(args, whole=whole)
        result = run()
        with _aside():
            actual = observe(op, args, result, whole=whole)
            fault = self._compare(op, kernel.device, before, actual)
        if fault is not None:
            error = mismatch(op, kernel.device, args, fault, *_callers())
            self.mismatch = self.mismatch or error
            raise error
        return result

    def _compare(self, op: Op, device: str, before: Args, actual: Outcome) -> Fault | None:
        left_out = self.tally.not_compared
        if reason := skip_for(op, device, before):
            left_out[op.name] = f"skipped: {reason}"
            return None
        if "cpu" not in op.kernels:
            left_out[op.name] = "it has no CPU function"
            return None

        def on_cpu(*args: Any) -> Any:
            return steps.run_on_cpu(op, args)

        try:
            expected = observe_cpu(op, on_cpu, before)
        except unless_interrupt(Exception) as error:
            if not isinstance(error, (NotImplementedError, MemoryError)) and not _CPU_LACKS_IT.search(str(error)):
                return Fault("accepted", f"it ran a call that the CPU refuses with {summarise(error)}")
            left_out[op.name] = f"the CPU cannot run it ({summarise(error).splitlines()[0]})"
            return None
        fault = compare_outcomes(op, before, actual, expected, on_cpu, tolerance_for(op, device, before))
        if expected.is_random:
            left_out[op.name] = "its values are random"
        elif fault is None:
            with self._lock:
                self.tally.compared[op.name] += 1
        return fault


@contextlib.contextmanager
def _aside() -> Iterator[None]:
    """Keeps the comparison out of the profile and the autograd graph, and on the CPU."""
    with profiler.paused(), torch.no_grad(), default_to_cpu():
        yield


def _callers() -> list[str]:
    """The line that made the call and, if that is in a library, the user's own line that led there."""
    frames: list[FrameType] = []
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code is _Watcher.__call__.__code__:
            frames.clear()  # All so far was inside a kernel, which may call others.
        elif frame.f_globals.get("__name__", "").partition(".")[0] not in ("pyboost", "torch"):
            frames.append(frame)
        frame = frame.f_back
    libraries = (*(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), "<frozen")
    own = [frame for frame in frames if not frame.f_code.co_filename.startswith(libraries)]
    lines = []
    for word, caller in zip(("at", "from"), dict.fromkeys(frames[:1] + own[:1]), strict=False):
        file, number = caller.f_code.co_filename, caller.f_lineno
        linecache.checkcache(file)
        where, source = file.removeprefix(os.getcwd() + os.sep), linecache.getline(file, number).strip()
        lines.append(f"{word} {where}:{number}: {source}".removesuffix(": "))
    return lines
