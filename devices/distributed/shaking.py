"""Where a test that is being shaken gets between the program and its checked groups. The rest is in testing/ranks/."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from ...dispatcher.signals import unless_interrupt

if TYPE_CHECKING:
    from .errors import Call
    from .members import Members
    from .request import Request
    from .transport.channel import Reader
    from .work import Work


class Shaker(Protocol):
    def start(
        self, group: Members, call: Call, start: Callable[[], Request], arguments: Sequence[Any], blocking: bool
    ) -> Work:
        """Start a call, whose first argument holds its results."""

    def before_frame(self, peer: int, is_message: bool) -> None:
        """Runs on the thread that reads the peer's frames, so it can delay them but not reorder them."""

    def after_close(self, group: Members) -> None: ...


current: Shaker | None = None


class Apart:
    """One thread reads all the peers that share memory. To delay one of them, a shaker needs a thread for each."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._queue: queue.SimpleQueue[memoryview | BaseException | None] | None = None

    def on_frame(self, memory: memoryview) -> bool:
        if self._queue is None:
            if current is None:
                return self._reader.on_frame(memory)
            self._queue = queue.SimpleQueue()
            threading.Thread(target=self._read, args=[self._queue.get], name="pyboost reader", daemon=True).start()
        self._queue.put(memoryview(bytes(memory)))
        return True

    def on_end(self, error: BaseException | None) -> None:
        (self._reader.on_end if self._queue is None else self._queue.put)(error)

    def _read(self, take: Callable[[], memoryview | BaseException | None]) -> None:
        try:
            while isinstance(item := take(), memoryview) and self._reader.on_frame(item):
                pass
        except unless_interrupt(Exception) as error:
            item = error
        self._reader.on_end(item if isinstance(item, BaseException) else None)
