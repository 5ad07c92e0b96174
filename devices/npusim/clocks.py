"""The sanitizer's vector clocks: for each pipe of a core, which steps are certain to have ended.

Operations run at once, in program order. The clocks track only what the chip would guarantee, so one run stands for
every schedule.
"""

from typing import NamedTuple

from .pipes import Flag, Pipe
from .sanitizer import cite, kernel_line
from .state import Launch, Step, StepKind

Clock = list[int]
"""For each pipe, the step number up to which all of its work has ended."""

_SCALAR = Pipe.S
_PIPES = tuple(Pipe)


class Signal(NamedTuple):
    """A flag that is set, and what a wait for it will learn."""

    step: Step
    clock: Clock


class Clocks:
    __slots__ = ("_launch", "of", "signals")

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self.signals: dict[Flag, Signal] = {}
        self.drain()

    def drain(self) -> None:
        """All steps so far have ended."""
        self.of: list[Clock] = [[self._launch.now] * len(_PIPES) for _ in _PIPES]

    def step(self, pipe: Pipe | None, kind: StepKind, call: str, *operands: str) -> Step:
        launch = self._launch
        launch.now += 1
        step = Step(launch.now, launch.core, pipe, kind, call, kernel_line(inside=3), operands)
        if launch.recording:
            launch.recording.steps.append(step)
        return step

    def finish(self, pipe: Pipe) -> None:
        """The pipe's work so far ends before its next operation starts."""
        self.of[pipe][pipe] = self._launch.now
        if pipe is _SCALAR:
            self._learn(pipe, self.of[pipe])

    def barrier(self, pipe: Pipe | None, call: str) -> None:
        self.step(pipe, "barrier", call)
        if pipe is None:
            self.drain()
        else:
            self.finish(pipe)

    def set(self, flag: Flag) -> None:
        step = self.step(flag.src, "set", flag.set_by, flag.name)
        if earlier := self.signals.get(flag):
            problem, notes = f"{flag} is set again before a wait", f"first: {cite(earlier.step.line)}\n  then: "
            raise self._launch.report("flag", "", range(0), problem, notes=notes, blamed=(earlier.step, step))
        self.signals[flag] = Signal(step, self._after(flag.src))

    def wait(self, flag: Flag) -> None:
        step = self.step(flag.dst, "wait", flag.taken_by, flag.name)
        if signal := self.signals.pop(flag, None):  # Otherwise the caller reports a deadlock.
            step.awaited = signal.step
            self._learn(flag.dst, signal.clock)

    def check_none_left_set(self) -> None:
        for flag, (step, _) in self.signals.items():
            if not flag.may_stay_set:
                problem = f"{flag} is still set when the kernel returns: no {flag.taken_by}() follows"
                raise self._launch.report("flag", "", range(0), problem, step.line, blamed=(step,))

    def _after(self, pipe: Pipe) -> Clock:
        """What has ended once the pipe's work so far has."""
        clock = self.of[pipe].copy()
        clock[pipe] = self._launch.now
        return clock

    def _learn(self, pipe: Pipe, clock: Clock) -> None:
        # The scalar pipe issues every operation, so while it waits, all pipes do.
        for each in _PIPES if pipe is _SCALAR else (pipe,):
            self.of[each] = [old if old > new else new for old, new in zip(self.of[each], clock, strict=False)]
