"""Which threads of this process communicate, and what those that are blocked are waiting for."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Iterator
from types import FrameType
from typing import NamedTuple, Protocol

UNNOTICED = 0.5  # Seconds of a wait that pass before it is recorded. Most waits are over by then, and pay nothing.
BRIEF_TIMEOUT = 5.0  # A wait that gives up within this many seconds ends a cycle by itself.


class Need(NamedTuple):
    """A call that cannot end until some peers make theirs."""

    call: str  # "recv (tag 0)"
    peers: tuple[int, ...]
    any_one: bool = False  # Whether one of the peers is enough.


class Awaited(Protocol):
    def _need(self) -> Need | None: ...

    def _break_deadlock(self, cause: str) -> None: ...


@dataclasses.dataclass(eq=False)
class Wait:
    awaited: Awaited
    # For a wait inside C++, which nothing of ours sees end: it lasts while this is the thread's innermost frame.
    frame: FrameType | None = None
    thread: threading.Thread = dataclasses.field(default_factory=threading.current_thread)
    since: float = dataclasses.field(default_factory=time.monotonic)


callers: weakref.WeakSet[threading.Thread] = weakref.WeakSet()  # The threads that have communicated.
current: list[Wait] = []
promised: set[Awaited] = set()  # Operations with a future. Its callbacks may communicate, as a thread might.


def note_caller() -> None:
    callers.add(threading.current_thread())


@contextlib.contextmanager
def blocked(awaited: Awaited) -> Iterator[None]:
    wait = Wait(awaited)
    try:
        current.append(wait)
        yield
    finally:
        current.remove(wait)


class Finished:
    """To be blocked on by a rank that will make no more calls, yet keeps its groups open."""

    def _need(self) -> Need:
        return Need("", (), any_one=True)

    def _break_deadlock(self, cause: str) -> None:
        """The error belongs to the ranks that wait for this one."""


class Threads(NamedTuple):
    waits: dict[Wait, FrameType]  # One for each thread that communicates, with its innermost frame.
    has_bystanders: bool  # Whether the program has other threads, which have not communicated so far.


def all_blocked() -> Threads | None:
    """None if a thread that communicates is running, as it may yet make the call that a peer waits for."""
    frames = sys._current_frames()
    threads = {thread: frames[thread.ident] for thread in threading.enumerate() if thread.ident in frames}
    latest = {
        wait.thread: wait
        for wait in current.copy()
        if wait.thread in threads and wait.frame in (None, threads[wait.thread])
    }
    others = [thread for thread in threads if thread not in latest]
    if not latest or any(thread in callers for thread in others):
        return None
    has_bystanders = any(not thread.name.startswith("pyboost ") for thread in others)
    return Threads({wait: threads[thread] for thread, wait in latest.items()}, has_bystanders)


def user_line(innermost: FrameType) -> str:
    """The innermost line that is the user's own, or failing that a library's other than torch and pyboost."""
    lines = [
        f"{frame.f_code.co_filename}:{number}"
        for frame, number in traceback.walk_stack(innermost)
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in ("torch", "pyboost", *sys.stdlib_module_names)
    ]
    own = [line for line in lines if not {"site-packages", "dist-packages"} & set(line.split(os.sep))]
    return (own or lines or ["an unknown line"])[0]
