"""Finds two accesses to the same bytes that nothing orders: a hazard on one core, or a race between two."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .clocks import Clocks
from .history import Footprint, Log, Mode
from .pipes import Pipe, has_flags
from .sanitizer import SanitizerError, cite
from .state import Step
from .view import Region

_EXCLUSIVE = ("write", "spoil")  # Two accesses in any other one mode give the same result in either order.
_VERBS: dict[Mode, str] = {
    "read": "read",
    "write": "written",
    "spoil": "spoiled, as the rest of a block,",
    "add": "changed by an atomic add",
    "max": "changed by an atomic max",
    "min": "changed by an atomic min",
}


class Touch(NamedTuple):
    region: Region
    mode: Mode
    footprint: Footprint
    is_first: bool = False  # Whether it is known that nothing has accessed these bytes.


class _Conflict(NamedTuple):
    earlier: Step
    mode: Mode
    log: Log
    later: Touch


def check_and_log(step: Step, pipe: Pipe, touches: Sequence[Touch], clocks: Clocks) -> None:
    """Holds an operation's accesses against all earlier ones, then adds them to their histories."""
    found = [conflict for touch in touches if not touch.is_first for conflict in _conflicts(touch, clocks.of[pipe])]
    if found:
        # The latest is the one to order: what it waited for then comes along.
        raise _report(max(found, key=lambda conflict: conflict.earlier.number), step, pipe, clocks)
    for region, mode, footprint, _ in touches:
        assert region.history is not None
        if region.launch.pipelined:
            region.history.log(pipe, mode).add(step, footprint)
        if region.core is None and region.launch.block_dim > 1:
            region.history.log(None, mode).add(step, footprint)


def _conflicts(touch: Touch, clock: Sequence[int]) -> Iterator[_Conflict]:
    launch, history = touch.region.launch, touch.region.history
    assert history is not None
    for (pipe, mode), log in history.logs.items():
        # Between cores only sync_all orders. A core's clocks start each turn beyond the steps of all other cores.
        ended, until = (launch.round_start, launch.turn_start) if pipe is None else (clock[pipe], launch.now)
        if log.last > ended and until > ended and (mode != touch.mode or mode in _EXCLUSIVE):
            earlier = log.latest(touch.footprint, until)
            if earlier and earlier.number > ended:
                yield _Conflict(earlier, mode, log, touch)


def _report(conflict: _Conflict, step: Step, pipe: Pipe, clocks: Clocks) -> SanitizerError:
    earlier, mode, log, (region, later_mode, footprint, _) = conflict
    assert earlier.pipe is not None
    is_race = earlier.core != step.core
    first, second = (f"core {earlier.core}", f"core {step.core}") if is_race else (earlier.pipe.name, pipe.name)
    remedy = "a sync_all() between them" if is_race else _remedy(earlier.number, earlier.pipe, pipe, region, clocks)
    shared = log.shared_bytes(footprint)
    error = region.launch.report(
        "race" if is_race else "hazard",
        region.name,
        range(shared.start - region.start, shared.stop - region.start),
        f"are {_VERBS[mode]} by {first} and {_VERBS[later_mode]} by {second}, in no fixed order",
        step.line,
        notes=f"to order them: {remedy}\n  first: core {earlier.core}, {cite(earlier.line)}\n  then: ",
        blamed=(earlier, step),
    )
    error.pipes = earlier.pipe, pipe
    return error


def _remedy(earlier: int, src: Pipe, dst: Pipe, region: Region, clocks: Clocks) -> str:
    if src is dst:
        return f"barrier(Pipe.{src.name}) between them"
    if not has_flags(src, dst):
        return f"barrier() between them, since the chip has no flag from {src.name} to {dst.name}"
    pipes = f"Pipe.{src.name}, Pipe.{dst.name}"
    remedy = f"set_flag({pipes}) after the first, and wait_flag({pipes}) before the second"
    for flag, (step, clock) in clocks.signals.items():
        is_idle_buffer = flag.may_stay_set and flag.name != region.name
        if flag.dst is dst and clock[src] >= earlier and not is_idle_buffer:
            unused = f"line {step.line[1]} has set {flag}, but no {flag.taken_by}() has waited for it"
            return f"{remedy}\n  {unused}"
    return remedy
