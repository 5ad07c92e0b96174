"""A core's pipes, the copies that each serves, and the flags between them."""

from enum import IntEnum
from functools import lru_cache
from numbers import Integral
from typing import NamedTuple

from ...dispatcher import ArgumentTypeError, ArgumentValueError

EVENTS = 8


class Pipe(IntEnum):
    """The units of a core, which all run at once."""

    S = 0  # Scalar code. It issues the operations of all the others.
    V = 1  # Vector and SIMT work.
    MTE2 = 2
    MTE3 = 3
    MTE1 = 4
    M = 5  # Matrix products.
    FIX = 6


ROUTES = {
    ("GM", "UB"): Pipe.MTE2,
    ("UB", "GM"): Pipe.MTE3,
    ("GM", "L1"): Pipe.MTE2,
    ("L1", "L0A"): Pipe.MTE1,
    ("L1", "L0B"): Pipe.MTE1,
    ("L0C", "GM"): Pipe.FIX,
}
"""The pipe that copies from one memory to another."""

_LISTENERS = {
    Pipe.S: (Pipe.V, Pipe.MTE2, Pipe.MTE3),
    Pipe.V: (Pipe.S, Pipe.MTE2, Pipe.MTE3, Pipe.MTE1, Pipe.M),
    Pipe.MTE2: (Pipe.S, Pipe.V, Pipe.MTE3, Pipe.MTE1, Pipe.M, Pipe.FIX),
    Pipe.MTE3: (Pipe.S, Pipe.V, Pipe.MTE2, Pipe.MTE1),
    Pipe.MTE1: (Pipe.V, Pipe.MTE2, Pipe.MTE3, Pipe.M, Pipe.FIX),
    Pipe.M: (Pipe.S, Pipe.V, Pipe.MTE2, Pipe.MTE1, Pipe.FIX),
    Pipe.FIX: (Pipe.S, Pipe.MTE2, Pipe.MTE3, Pipe.MTE1, Pipe.M),
}


def has_flags(src: Pipe, dst: Pipe) -> bool:
    """Nine of the 42 pairs have none."""
    return dst in _LISTENERS[src]


class Flag(NamedTuple):
    """A signal from one pipe to another: one of their events, or one that goes with a buffer of a queue."""

    src: Pipe
    dst: Pipe
    name: str
    set_by: str = "set_flag"
    taken_by: str = "wait_flag"
    may_stay_set: bool = False

    def __str__(self) -> str:
        return f"the flag from {self.src.name} to {self.dst.name} for {self.name}"


@lru_cache(maxsize=1024, typed=True)  # So a kernel pays for the checks only once.
def event_flag(src: Pipe, dst: Pipe, event: int) -> Flag:
    check_two_pipes("a flag", src, dst)
    if not isinstance(event, Integral):
        raise ArgumentTypeError(f"a flag's event must be an int, got {event!r}")
    if not 0 <= event < EVENTS:
        raise ArgumentValueError(f"a flag's event must be from 0 to {EVENTS - 1}, got {event}")
    return Flag(src, dst, f"event {int(event)}")


def check_two_pipes(what: str, src: Pipe, dst: Pipe) -> None:
    if type(src) is not Pipe or type(dst) is not Pipe:
        raise ArgumentTypeError(f"{what} goes from one Pipe to another, got {src!r} and {dst!r}")
    if src is dst:
        raise ArgumentValueError(f"{what} goes between two pipes, got {src.name} twice; barrier() orders one pipe")
    if not has_flags(src, dst):
        raise ArgumentValueError(
            f"{what} needs an event from {src.name} to {dst.name}, and the chip has none. {src.name} can signal "
            f"{', '.join(pipe.name for pipe in _LISTENERS[src])}; barrier() orders all pipes"
        )
