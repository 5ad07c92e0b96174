"""A channel over gloo, whose messages cannot overflow, get lost or pile up unseen.

Gloo moves a message only once its receive is posted, and aborts if that is too small. So each end keeps a few slots
posted on one tag, each as large as the largest frame. A bulk transfer has its serial number as its tag.
These transfers outlast the calls that start them, so torch's profiler must see none of them.
"""

from __future__ import annotations

import mmap
import threading
from collections import deque
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial

import torch
import torch.distributed as c10d
from torch import Tensor

from ....dispatcher.signals import suppress, unless_interrupt
from ..c10d_private import unprofiled
from ..members import LAST_TAG
from ..request import LONGEST_WAIT
from .channel import Reader

SLOTS = 8
TINY = 256  # A frame up to this size is padded to it, as filling a used tensor is far cheaper than making one.
SPARES = 128
FRAME_TAG = 0
_FOREVER = timedelta(seconds=LONGEST_WAIT)

Slot = tuple[list[Tensor], memoryview]


def _new_slot(nbytes: int) -> Slot:
    # Zeros, so that padding shows the peer nothing of ours. Mapped pages take no memory until a frame reaches them.
    memory = bytearray(nbytes) if nbytes <= TINY else mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY)
    return [torch.frombuffer(memory, dtype=torch.uint8)], memoryview(memory)


class GlooChannel:
    name = "gloo"

    def __init__(self, backend: c10d.ProcessGroup, index: int, largest_frame: int) -> None:
        self._backend = backend
        self._index = index  # The peer's rank within the backend.

        # Gloo loses a message whose Work is dropped, and cannot be asked whether one has ended without
        # blocking. So each is kept until it is acknowledged.
        self._in_flight: deque[tuple[c10d.Work, Slot | None]] = deque()
        self._released = 0
        self._spares: deque[Slot] = deque(maxlen=SPARES)

        self._posting = threading.Lock()
        self._posted: deque[tuple[c10d.Work, Slot]] = deque()
        self._bulk_is_due = False
        self._awaited: c10d.Work | None = None  # What the reading thread is blocked on.
        self._spent = deque(_new_slot(largest_frame) for _ in range(SLOTS))
        self.idle()

    def start(self, reader: Reader) -> None:
        reading = threading.Thread(target=self._read, args=[reader], name="pyboost reader", daemon=True)
        self._watchdog = threading.Thread(
            target=self._watch, args=[reader, reading], name="pyboost watchdog", daemon=True
        )
        reading.start()
        self._watchdog.start()

    def send(self, parts: Sequence[bytes | memoryview]) -> None:
        content = bytearray().join(parts)
        if len(content) <= TINY:
            spare = self._spares.pop() if self._spares else _new_slot(TINY)
            frame, memory = spare
            memory[: len(content)] = content
        else:
            spare, frame = None, [torch.frombuffer(content, dtype=torch.uint8)]
        self._in_flight.append((self._start(self._backend.send, frame, FRAME_TAG), spare))

    def acknowledge(self, frames: int, bulk_is_due: bool) -> None:
        self._bulk_is_due = bulk_is_due
        while self._released < frames and self._in_flight:
            if spare := self._in_flight.popleft()[1]:
                self._spares.append(spare)
            self._released += 1

    def idle(self) -> None:
        """Posting a slot is a write to the peer, so it waits for a moment when it delays nothing.

        The worst moment is during a bulk transfer: gloo's I/O thread on the peer would spin until that was over.
        """
        with self._posting:
            try:
                while self._spent:
                    slot = self._spent.popleft()
                    self._posted.append((self._start(self._backend.recv, slot[0], FRAME_TAG), slot))
            except unless_interrupt(ConnectionError):
                pass  # The peer has gone, but the other slots may hold its last frames.

    def send_bulk(self, packed: Tensor, serial: int) -> None:
        _wait(self._start(self._backend.send, [packed], serial))

    def receive_bulk(self, packed: Tensor, serial: int) -> Callable[[], None]:
        return partial(_wait, self._start(self._backend.recv, [packed], serial))

    def close(self) -> None:
        sever(self._backend, self._index)

    def join(self, seconds: float) -> None:
        self._watchdog.join(seconds)

    def _read(self, reader: Reader) -> None:
        try:
            with suppress(ConnectionError):
                while reader.on_frame((slot := self._receive())[1]):
                    self._spent.append(slot)
                while self._in_flight:  # The answer to the last frame must leave this process before it may exit.
                    _wait(self._in_flight.popleft()[0])
        except unless_interrupt(Exception) as error:  # Whatever went wrong, nobody may be left waiting.
            reader.on_end(error)
        else:
            reader.on_end(None)

    def _receive(self) -> Slot:
        if len(self._posted) <= (1 if self._bulk_is_due else SLOTS // 2):
            self.idle()
        if not self._posted:
            raise ConnectionError
        self._awaited, slot = self._posted.popleft()
        _wait(self._awaited)
        self._awaited = None
        return slot

    def _watch(self, reader: Reader, reading: threading.Thread) -> None:
        """When a connection breaks, every receive fails but one that is half done. That one never ends."""
        await_disconnection(self._backend, self._index)
        while True:
            awaited = self._awaited
            reading.join(0.5)
            if not reading.is_alive():
                return
            if awaited is not None and self._awaited is awaited:
                reader.on_end(None)
                return

    def _start(self, method: Callable[..., c10d.Work], tensors: list[Tensor], tag: int) -> c10d.Work:
        try:
            return unprofiled(method, tensors, self._index, tag)
        except unless_interrupt(RuntimeError) as error:
            raise ConnectionError(str(error)) from error


def _wait(work: c10d.Work) -> None:
    try:
        work.wait(_FOREVER)
    except unless_interrupt(RuntimeError) as error:
        raise ConnectionError(str(error)) from error


def await_disconnection(backend: c10d.ProcessGroup, index: int) -> None:
    with suppress(RuntimeError):
        _receive_nothing(backend, index).wait(_FOREVER)


def sever(backend: c10d.ProcessGroup, index: int) -> None:
    """Close a backend's connection to a peer, and perhaps its others. Gloo does so only when a receive times out."""
    with suppress(RuntimeError):
        _receive_nothing(backend, index).wait(timedelta(milliseconds=1))


def _receive_nothing(backend: c10d.ProcessGroup, index: int) -> c10d.Work:
    return unprofiled(backend.recv, [torch.empty(1, dtype=torch.uint8, device="cpu")], index, LAST_TAG)
