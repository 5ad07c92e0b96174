"""Which threads of this process communicate, and what those that are blocked are waiting for."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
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
_NOT_THE_USERS = sys.stdlib_module_names | {"torch", "torch_pyboost", "pyboost"}
_WAITS_FOR_A_THREAD = {("threading", "wait"), ("concurrent.futures.thread", "_worker")}
_SERVANTS = {"tqdm._monitor", "torch.utils.data._utils.pin_memory", "torch._inductor.compile_worker.subproc_pool"}


class Need(NamedTuple):
    """A call that cannot end until some peers make theirs."""

    call: str  # "recv (tag 0)"
    peers: tuple[int, ...]
    any_one: bool = False  # Whether one of the peers is enough.


class Awaited(Protocol):
    def need(self) -> Need | None: ...

    def break_deadlock(self, cause: str) -> None: ...


def _user_line() -> str:
    """This thread's innermost line that is the user's own, or failing that a library's other than torch and pyboost."""
    lines = [
        f"{frame.f_code.co_filename}:{number}"
        for frame, number in traceback.walk_stack(sys._getframe(2))
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in _NOT_THE_USERS
    ]
    own = [line for line in lines if not {"site-packages", "dist-packages"} & set(line.split(os.sep))]
    return (own or lines or ["an unknown line"])[0]


@dataclasses.dataclass(eq=False)
class Wait:
    """Made by the thread that waits."""

    awaited: Awaited
    # For a wait inside C++, which nothing of ours sees end: it lasts while this is the thread's innermost frame.
    frame: FrameType | None = None
    line: str = dataclasses.field(default_factory=_user_line)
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

    def need(self) -> Need:
        return Need("", (), any_one=True)

    def break_deadlock(self, cause: str) -> None:
        """The error belongs to the ranks that wait for this one."""


def all_blocked(patience: float, patience_with_bystanders: float) -> list[Wait]:
    """A wait for each thread that communicates, if all have been blocked for so long. Otherwise none.

    A bystander is a thread of the program that has not communicated so far.
    """
    now = time.monotonic()
    latest = {wait.thread: wait for wait in current.copy() if now - wait.since >= patience and _lasts(wait)}
    others = [thread for thread in threading.enumerate() if thread not in latest]
    if any(thread in callers for thread in others):
        return []
    has_bystanders = not all(map(_is_ours, others))
    if has_bystanders and any(now - wait.since < patience_with_bystanders for wait in latest.values()):
        return []
    return list(latest.values())


def has_busy_bystander() -> bool:
    """Whether a thread of the program that is in none of our waits could go on by itself, and so might communicate."""
    waiting, frames = {wait.thread for wait in current.copy()}, _frames()
    others = [thread for thread in threading.enumerate() if thread not in waiting and not _is_ours(thread)]
    return not all(_is_idle(frames.get(thread.ident or 0)) for thread in others)


def _is_ours(thread: threading.Thread) -> bool:
    return thread.name.startswith("pyboost ")


def _is_idle(innermost: FrameType | None) -> bool:
    """A thread is idle if it waits with no timeout for another of the same process, or only ever serves a library."""
    if innermost is None:
        return False
    function = innermost.f_globals.get("__name__"), innermost.f_code.co_name
    if function in _WAITS_FOR_A_THREAD and innermost.f_locals.get("timeout") is None:
        return True
    return any(frame.f_globals.get("__name__") in _SERVANTS for frame, _ in traceback.walk_stack(innermost))


def _lasts(wait: Wait) -> bool:
    return wait.frame is None or _frames().get(wait.thread.ident or 0) is wait.frame


def _frames() -> dict[int, FrameType]:
    # Before Python 3.12, a collection inside this call can let a thread leave the very frame that is being looked at.
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return sys._current_frames()
    finally:
        if was_enabled:
            gc.enable()
