"""Tells an interrupt, which is whatever a signal handler raises, from a failure of the code that it landed in.

Python runs a handler between any two steps of the main thread, so a timeout's `TimeoutError`, or any other exception,
can come out of any `try`. An `except` that would swallow or reword one is written `except unless_interrupt(...)`.
"""

import contextlib
import inspect
import itertools
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import TypeVar

from torch.compiler import is_dynamo_compiling

E = TypeVar("E", bound=BaseException)


def unless_interrupt(*kinds: type[E]) -> tuple[type[E], ...]:
    """`except unless_interrupt(OSError):` catches those errors, but not one that a signal handler raised in the `try`.

    A timeout's `TimeoutError`, for one, then reaches the program, and is not taken for a failure of the driver.
    """
    # Python evaluates the clause only once there is an exception.
    if is_dynamo_compiling():
        return kinds
    return () if isinstance(error := sys.exc_info()[1], kinds) and is_interrupt(error) else kinds


@contextlib.contextmanager
def suppress(*kinds: type[BaseException]) -> Iterator[None]:
    """`contextlib.suppress` that lets an interrupt through."""
    try:
        yield
    except unless_interrupt(*kinds):
        pass


def is_interrupt(error: BaseException) -> bool:
    """Whether it is Ctrl-C's, or has come out of a signal handler."""
    below = error.__traceback__ and error.__traceback__.tb_next
    return isinstance(error, KeyboardInterrupt) or any(_is_handler(frame) for frame, _ in traceback.walk_tb(below))


def _is_handler(frame: FrameType) -> bool:
    """A handler is known by its arguments, a number and a frame: it may be any callable, and may be uninstalled."""
    names, rest, _, held = inspect.getargvalues(frame)
    if not all(name in held for name in [*names, rest] if name):  # It has deleted them, as some do with unused ones.
        handlers = map(signal.getsignal, signal.valid_signals())
        return any(getattr(handler, "__code__", None) is frame.f_code for handler in handlers)
    values = [held[name] for name in names] + (list(held[rest]) if rest and type(held[rest]) is tuple else [])
    return any(type(second) is FrameType and isinstance(first, int) for first, second in itertools.pairwise(values))


def is_running(function: Callable[..., object]) -> bool:
    """Whether this thread is inside a call of it. A handler asks this, to know what it has interrupted."""
    return any(frame.f_code is function.__code__ for frame, _ in traceback.walk_stack(sys._getframe()))
