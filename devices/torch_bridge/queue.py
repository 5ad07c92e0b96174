"""The work of one index, as one queue that all of torch's streams there share."""

import itertools
import os
import time
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from ...dispatcher.call.steps import thread
from ...dispatcher.device import Device, DeviceEvent, defines
from ...dispatcher.errors import DeviceError, PyboostError, named

_MOST_UNREAD = 1024
_NEED_THE_DRIVER = ("allocate", "adopt", "read", "write", "synchronize", "record_event")


class Queue:
    """Says when work is done, by the device's events if it has them and otherwise by `Device.synchronize`."""

    def __init__(self, device: Device, place: torch.device) -> None:
        self.device, self.place = device, place
        self.is_asynchronous = defines(device, "synchronize")
        self.is_lost = False  # to a fork
        self.unused_address: int | None = None  # that of the newest buffer, until a kernel may have been given it
        self._unread: list[tuple[torch.Tensor, str, str, type[PyboostError]]] = []  # the arguments of `check`
        self.tickets = itertools.count(1)
        self.done_before = 0  # All that was queued before this ticket was drawn is done.
        if self.is_asynchronous and not device.survives_fork and hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._lose)

    def synchronize(self) -> None:
        ticket = next(self.tickets)
        self.device.synchronize()
        self.done_before = ticket
        self.report_failures()

    def wait(self) -> bool:
        """Answers a `query()` where nothing can tell without waiting."""
        self.synchronize()
        return True

    def record(self, timed: bool) -> DeviceEvent:
        return self.device.record_event() if defines(self.device, "record_event") else _HostEvent(self, timed)

    def observe(self, op: object, kernel: object, args: object, run: Callable[[], Any]) -> Any:
        if self.is_lost:
            self._refuse()
        self.unused_address = None
        try:
            return run()
        finally:
            self.unused_address = None

    def check(self, failed: torch.Tensor, op: str, needs: str, error: type[PyboostError]) -> None:
        """Raises if the bool in `failed` is true. So as not to stall a queue, that is put off until a wait."""
        if not self.is_asynchronous or thread.is_traced:
            if failed.item():
                raise named(error(f"it needs {needs}"), op)
            return
        if len(self._unread) >= _MOST_UNREAD:  # A program that never waits must not fill the device with these.
            unread, self._unread = self._unread, []
            self._unread += itertools.islice((each for each in unread if each[0].item()), 1)
        self._unread.append((failed, op, needs, error))

    def report_failures(self) -> None:
        """Raises for the first check that has failed since the last wait."""
        if self._unread and not (thread.decomposing or thread.running):  # They would take the error for their own.
            unread, self._unread = self._unread, []
            for failed, op, needs, error in unread:
                if failed.item():
                    raise named(error(f"an earlier call, which the device has only now run, needed {needs}"), op)

    def _lose(self) -> None:
        """The threads that would finish the device's work are not in the child, so a wait would never end."""
        self.is_lost, self._unread = True, []
        vars(self.device).update({name: self._refuse for name in _NEED_THE_DRIVER if defines(self.device, name)})

    def _refuse(self, *args: object) -> NoReturn:
        raise DeviceError(
            f"{self.place.type} cannot be used after a fork, since its queue stayed in the parent process; keep to CPU "
            'tensors in the child, or start it with "spawn"'
        )


class _HostEvent:
    """An event for a device that has none. The host can tell the time at which work ends only by waiting for it."""

    def __init__(self, queue: Queue, timed: bool) -> None:
        self._queue, self._ticket = queue, next(queue.tickets)
        if timed:
            self.synchronize()
        self._seconds = time.perf_counter()

    def synchronize(self) -> None:
        if self._queue.done_before < self._ticket:
            self._queue.synchronize()

    def query(self) -> bool:
        self.synchronize()
        return True

    def elapsed_time(self, end: "_HostEvent") -> float:
        return (end._seconds - self._seconds) * 1e3
