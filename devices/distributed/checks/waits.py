"""Which threads of this process communicate, and what those that are blocked are waiting for."""

from __future__ import annotations

import contextlib
import dataclasses
import threading
import time
import traceback
import weakref
from collections.abc import Iterator
from types import FrameType
from typing import NamedTuple, Protocol

from .. import c10d_private
from ..account import sites

UNNOTICED = 0.5  # Seconds of a wait that pass before it is recorded. Most waits are over by then, and pay nothing.
BRIEF_TIMEOUT = 5.0  # A wait that gives up within this many seconds ends a cycle by itself.
_WAITS_FOR_A_THREAD = {("threading", "wait"), ("concurrent.futures.thread", "_worker")}
_SERVANTS = {"tqdm._monitor", "torch.utils.data._utils.pin_memory", "torch._inductor.compile_worker.subproc_pool"}


class Need(NamedTuple):
    """A call that cannot end until some peers make theirs."""

    call: str  # "recv (tag 0)"
    peers: tuple[int, ...]
    any_one: bool = False  # Whether one of the peers is enough.
    origin: str = ""  # Where it was issued, in words.
    gives_up: bool = False  # Whether a timeout of its own will end it soon enough.


class Awaited(Protocol):
    def need(self) -> Need | None: ...

    def break_deadlock(self, cause: str, reporter: int) -> None: ...


def _caller() -> threading.Thread:
    """The calling thread. A thread of autograd's stands for the one whose backward pass it runs."""
    if sites.is_autograd_thread():
        _autograd_threads.add(threading.get_ident())
        passes = sites.backward_passes()
        served = [thread for thread in threading.enumerate() if thread.ident in passes and not _is_ours(thread)]
        if len(served) == 1:
            return served[0]
    return threading.current_thread()


@dataclasses.dataclass(eq=False)
class Wait:
    """Made by the thread that waits."""

    awaited: Awaited
    # For a wait inside C++, which nothing of ours sees end: it lasts while this is the thread's innermost frame.
    frame: FrameType | None = None
    gives_up: bool = False
    line: str = dataclasses.field(default_factory=lambda: str(sites.here()))
    thread: threading.Thread = dataclasses.field(default_factory=_caller)
    since: float = dataclasses.field(default_factory=time.monotonic)
    reporter: int | None = None  # The rank that reports it as a stall.

    def has_peers(self) -> bool:
        return bool((need := self.awaited.need()) and need.peers)


class _All(NamedTuple):
    """Operations that a thread waits for together."""

    parts: list[Awaited]

    def need(self) -> Need | None:
        return next(filter(None, (part.need() for part in self.parts)), None)

    def break_deadlock(self, cause: str, reporter: int) -> None:
        for part in self.parts:
            part.break_deadlock(cause, reporter)


callers: weakref.WeakSet[threading.Thread] = weakref.WeakSet()  # The threads that have communicated.
current: list[Wait] = []
promised: set[Awaited] = set()  # Operations with a future. Its callbacks may communicate, as a thread might.
_autograd_threads: set[int] = set()
_in_torch: dict[threading.Thread, Wait] = {}


def note_caller() -> None:
    callers.add(_caller())


def expect_in_engine(awaited: Awaited, engine: FrameType | None) -> Wait | None:
    """Record a wait at the end of a backward pass. On a thread of autograd's, there is no frame of the engine's."""
    thread = _caller()
    if (engine := engine or sites.backward_passes().get(thread.ident or 0)) is None:
        return None
    current.append(wait := Wait(awaited, engine, thread=thread))
    return wait


def find_waits_in_torch() -> None:
    """Record the waits for futures that torch makes in C++. Only the stacks of their threads show them."""
    frames, found = sites.innermost_frames() if promised else {}, {}
    for thread in threading.enumerate() if frames else ():
        if (frame := frames.get(thread.ident or 0)) and (parts := _awaited_in(frame)):
            known, line = _in_torch.get(thread), str(sites.of_frame(frame))
            is_same = known and known.frame is frame and known.awaited == _All(parts)
            found[thread] = known if known and is_same else Wait(_All(parts), frame, False, line, thread)
    for thread in _in_torch.keys() - found.keys():
        del _in_torch[thread]
    _in_torch.update(found)


def _awaited_in(frame: FrameType) -> list[Awaited]:
    if c10d_private.is_shadowing(frame):
        return list(promised.copy())
    if (frame.f_globals.get("__name__"), frame.f_code.co_name) != ("torch.futures", "wait_all"):
        return []
    awaited = [getattr(future, "request", None) for future in frame.f_locals["futures"]]
    return [each for each in awaited if each is not None and each in promised]


def lasting() -> list[Wait]:
    """The waits that threads are in now, from the oldest."""
    recorded = [*current, *_in_torch.copy().values()]
    frames = sites.innermost_frames() if any(wait.frame for wait in recorded) else {}
    return [wait for wait in recorded if wait.frame is None or frames.get(wait.thread.ident or 0) is wait.frame]


@contextlib.contextmanager
def blocked(awaited: Awaited, *, gives_up: bool = False) -> Iterator[None]:
    wait = Wait(awaited, gives_up=gives_up)
    try:
        current.append(wait)
        yield
    finally:
        current.remove(wait)


class Finished:
    """To be blocked on by a rank that will make no more calls, yet keeps its groups open."""

    def need(self) -> Need:
        return Need("", (), any_one=True)

    def break_deadlock(self, cause: str, reporter: int) -> None:
        """The error belongs to the ranks that wait for this one."""


def all_blocked(patience: float, patience_with_bystanders: float) -> list[Wait]:
    """A wait for each thread that communicates, if all have been blocked for so long. Otherwise none.

    A bystander is a thread of the program that has not communicated so far.
    """
    now = time.monotonic()
    latest = {wait.thread: wait for wait in lasting() if now - wait.since >= patience and not wait.gives_up}
    others = [thread for thread in threading.enumerate() if thread not in latest]
    if any(thread in callers for thread in others):
        return []
    has_bystanders = not all(map(_is_ours, others))
    if has_bystanders and any(now - wait.since < patience_with_bystanders for wait in latest.values()):
        return []
    return list(latest.values())


def has_busy_bystander(*waiting_elsewhere: threading.Thread) -> bool:
    """Whether a thread of the program that is in none of our waits could go on by itself, and so might communicate."""
    waiting, frames = {*waiting_elsewhere, *(wait.thread for wait in lasting())}, sites.innermost_frames()
    others = [thread for thread in threading.enumerate() if thread not in waiting and not _is_ours(thread)]
    return not all(_is_idle(frames.get(thread.ident or 0)) for thread in others)


def _is_ours(thread: threading.Thread) -> bool:
    return thread.name.startswith("pyboost ") or thread.ident in _autograd_threads


def _is_idle(innermost: FrameType | None) -> bool:
    """A thread is idle if it waits with no timeout for another of the same process, or only ever serves a library."""
    if innermost is None:
        return False
    function = innermost.f_globals.get("__name__"), innermost.f_code.co_name
    if function in _WAITS_FOR_A_THREAD and innermost.f_locals.get("timeout") is None:
        return True
    return any(frame.f_globals.get("__name__") in _SERVANTS for frame, _ in traceback.walk_stack(innermost))
