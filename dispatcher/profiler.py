"""Records which route each call took."""

import contextlib
import functools
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

import torch

from . import indices, plugins, torch_private
from .locks import fork_safe_lock
from .signals import unless_interrupt
from .text import printable

RouteName = Literal["fallback", "decomposed", "kernel"]


@dataclass(slots=True)
class Event:
    """One call. `seconds` and `bytes_copied` (between host and device) include the calls that it made."""

    op: str
    device: str
    route: RouteName = "kernel"
    seconds: float = 0.0
    bytes_copied: int = 0
    reason: str = ""  # why it fell back
    details: dict[str, Any] = field(default_factory=dict)  # what the kernel passed to `op.record`; only to be read
    launches: int = 0  # the kernels that it ran, if it was decomposed

    @property
    def tiling_key(self) -> Any:
        return self.details.get("tiling_key")


@dataclass
class Row:
    """The sum of the events of one op, device and route."""

    op: str
    device: str
    route: RouteName
    calls: int = 0
    seconds: float = 0.0
    bytes_copied: int = 0
    tiling_keys: set[int] = field(default_factory=set)
    launches: int = 0


class Profile:
    """What `pb.profile()` collected. Print it for a table."""

    def __init__(self, keep_events: bool) -> None:
        self.events: list[Event] = []
        self._keep_events = keep_events
        self._rows: dict[tuple[str, str, RouteName], Row] = {}
        self._details: dict[object, dict[str, Any]] = {}  # Events with equal details share them, to save memory.

    def rows(self) -> list[Row]:
        """Totals per op: fallbacks, then decomposed ops, then kernels, and of each the slowest first."""
        return sorted(self._rows.values(), key=lambda row: (get_args(RouteName).index(row.route), -row.seconds))

    def table(self) -> str:
        lines = [["op", "device", "route", "calls", "launches", "time (ms)", "bytes copied", "tiling keys"]]
        for row in self.rows():
            launches = f"{row.launches:,}" if row.route == "decomposed" else ""
            figures = (f"{row.calls:,}", launches, f"{row.seconds * 1e3:,.3f}", f"{row.bytes_copied:,}")
            keys = " ".join(map(str, sorted(row.tiling_keys)))
            lines.append([printable(row.op), row.device, row.route, *figures, keys])
        if not any(line[4] for line in lines[1:]):
            lines = [line[:4] + line[5:] for line in lines]
        sides = "<<<" + ">" * (len(lines[0]) - 4) + "<"
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        layout = "  ".join(f"{{:{side}{width}}}" for side, width in zip(sides, widths, strict=True))
        return "\n".join(layout.format(*line).rstrip() for line in lines)

    __str__ = table

    def _add(self, event: Event) -> None:
        if self._keep_events:
            try:
                same = *event.details.items(), *map(type, event.details.values())
                event.details = self._details.setdefault(same, event.details)
            except unless_interrupt(TypeError):
                pass  # They may hold anything, hashable or not.
            event.reason = sys.intern(event.reason)
            self.events.append(event)
        key = (event.op, event.device, event.route)
        row = self._rows.get(key) or self._rows.setdefault(key, Row(*key))
        row.calls += 1
        row.launches += event.launches
        row.seconds += event.seconds
        row.bytes_copied += event.bytes_copied
        if event.details and isinstance(event.tiling_key, int):
            row.tiling_keys.add(int(event.tiling_key))


class _Thread(threading.local):
    def __init__(self) -> None:
        self.open_events: list[Event] = []
        self.paused = False


active: list[Profile] = []
"""The profiles that are open."""

_thread = _Thread()
_NO_RANGE = contextlib.nullcontext()  # A range costs more than all the rest of an event.
_lock = fork_safe_lock()


def watched(op: str, device: str, function: Callable[..., Any], route: RouteName = "kernel") -> Callable[..., Any]:
    """`function`, made to record an event for each call if a profile is open now."""
    return functools.partial(as_event, op, device, route, function) if active else function


def as_event(op: str, device: str, route: RouteName, function: Callable[..., Any], *args: Any) -> Any:
    """Calls `function` as one event. A call that raises leaves none, and nor does a rule within a rule."""
    whole = next((event for event in _thread.open_events if event.route == "decomposed"), None)
    if _thread.paused or (whole and route == "decomposed"):
        return function(*args)
    # A queued kernel takes its time after its call has returned, so an event begins and ends with an empty queue.
    wait = indices.device_at(None).synchronize if device in plugins.enabled else lambda: None
    wait()
    event = Event(op, device, route)
    _thread.open_events.append(event)
    try:
        with torch.profiler.record_function(f"pyboost::{op}") if torch_private.is_profiling() else _NO_RANGE:
            start = time.perf_counter()
            result = function(*args)
            wait()
            event.seconds = time.perf_counter() - start
    finally:
        _thread.open_events.pop()
    if whole and whole.device == device:  # A kernel may call an op on the CPU.
        whole.launches += 1
    with _lock:
        for collected in tuple(active):
            collected._add(event)
    return result


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Keeps a tool's own calls on this thread out of the profile."""
    before = _thread.paused, _thread.open_events
    _thread.paused, _thread.open_events = True, []
    try:
        yield
    finally:
        _thread.paused, _thread.open_events = before


def current_event() -> Event | None:
    return _thread.open_events[-1] if active and _thread.open_events else None


def count_copy(nbytes: int) -> None:
    if active:
        for event in _thread.open_events:
            event.bytes_copied += nbytes
