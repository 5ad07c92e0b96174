"""Who reads the rings: a thread that is waiting for a peer anyway, or else the rank's poller.

Waking a thread costs several times what a small message does. So a wait begins by reading the rings itself, and yields
its core between tries. While such waits keep coming, the poller only looks in after short naps, and no sender wakes it.
Once they stop, or one gives up, it sleeps until a sender rings its bell.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable

from .regions import Region
from .semaphore import yield_core

_TRIES = 200
_NAP = 0.001
_SLEEP = 1.0  # Only a sender that was killed before it could ring needs this to end.

_running: list[Poller] = []


class Poller:
    def __init__(self, region: Region) -> None:
        self.steps: list[Callable[[], bool]] = []  # Each moves one channel's pieces, and says whether there were any.
        self.is_relieved = False
        self._region = region
        self._reading = threading.Lock()
        self._thread = threading.Thread(target=self._run, name="pyboost poller", daemon=True)

    def start(self) -> None:
        _running.append(self)
        self._thread.start()

    def stop(self, seconds: float) -> None:
        _running.remove(self)
        self.take_over()
        self._thread.join(seconds)
        while self.poll(patient=True):  # Each channel must see that it has been closed.
            pass
        self.steps = []

    def poll(self, patient: bool = False) -> bool:
        if not patient and self._reading.locked():
            return False
        moved = False
        with self._reading:
            for step in self.steps:
                moved |= step()
        return moved

    def take_over(self) -> None:
        self.is_relieved = False
        self._region.bell.post()

    def _run(self) -> None:
        bell, asleep = self._region.bell, self._region.asleep
        while self in _running:
            if self.is_relieved:
                self.is_relieved = False
                bell.wait(_NAP)
            elif not self.poll(patient=True):
                asleep.post()
                if not self.poll(patient=True):  # A sender may have looked just before.
                    bell.wait(_SLEEP)
                asleep.is_empty()


def spin(is_done: Callable[[], object], may_read: Callable[[], bool] | None = None) -> bool:
    """Read the rings on this thread until `is_done`. False if they have been quiet for a moment, or if it may not."""
    if not _running or is_done():
        return bool(is_done())
    tries = _TRIES if may_read is None or may_read() else 0
    while tries:
        tries -= 1
        for poller in _running:
            poller.is_relieved = True
            if poller.poll():
                tries = _TRIES
        if is_done():
            return True
        if tries < _TRIES:
            yield_core()
    for poller in _running:
        poller.take_over()
    return False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_running.clear)  # The rings are the parent's.
