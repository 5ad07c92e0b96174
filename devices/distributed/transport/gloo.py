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
        self._lent: Slot | None = None  # It holds the frame that was received last.
        self._spent = deque(_new_slot(largest_frame) for _ in range(SLOTS))
        self.idle()

    def send(self, parts: Sequence[bytes | memoryview]) -> None:
        content = bytearray().join(parts)
        if len(content) <= TINY:
            spare = self._spares.pop() if self._spares else _new_slot(TINY)
            frame, memory = spare
            memory[: len(content)] = content
        else:
            spare, frame = None, [torch.frombuffer(content, dtype=torch.uint8)]
        self._in_flight.append((self._start(self._backend.send, frame, FRAME_TAG), spare))

    def receive(self, bulk_is_due: bool) -> memoryview:
        if self._lent is not None:
            self._spent.append(self._lent)
            self._lent = None
        if len(self._posted) <= (1 if bulk_is_due else SLOTS // 2):
            self.idle()
        if not self._posted:
            raise ConnectionError
        work, slot = self._posted.popleft()
        _wait(work)
        self._lent = slot
        return slot[1]

    def acknowledge(self, frames: int) -> None:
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

    def drain(self) -> None:
        while self._in_flight:
            _wait(self._in_flight.popleft()[0])

    def await_disconnection(self) -> None:
        with suppress(RuntimeError):
            _receive_nothing(self._backend, self._index).wait(_FOREVER)

    def close(self) -> None:
        sever(self._backend, self._index)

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


def sever(backend: c10d.ProcessGroup, index: int) -> None:
    """Close a backend's connection to a peer, and perhaps its others. Gloo does so only when a receive times out."""
    with suppress(RuntimeError):
        _receive_nothing(backend, index).wait(timedelta(milliseconds=1))


def _receive_nothing(backend: c10d.ProcessGroup, index: int) -> c10d.Work:
    return unprofiled(backend.recv, [torch.empty(1, dtype=torch.uint8, device="cpu")], index, LAST_TAG)
