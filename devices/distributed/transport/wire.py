"""Frames between two ranks: small gloo messages that cannot overflow, get lost or pile up unseen.

Gloo moves a message only once its receive is posted, and trusts the two sizes to match. So each end keeps a
few full-size slots posted on one tag, and everything but a large payload travels in them, in order.
These transfers outlast the calls that start them, so torch's profiler must see none of them.
"""

from __future__ import annotations

import contextlib
import mmap
import struct
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta

import torch
import torch.distributed as c10d

from ....dispatcher.torch_private import unprofiled
from ..members import LAST_TAG
from ..request import LONGEST_WAIT
from ..staging import MAX_TEXT

# What a frame says.
DATA = 1  # A small message: its label and its bytes.
OFFER = 2  # A larger message is ready: its label, its bytes if they fit, and a serial that the next four quote.
ACCEPT = 3  # Its receive is posted, on the serial number as gloo tag.
MATCHED = 4  # It has met a receive, and nothing more need be sent: its bytes came with it, or the buffer is wrong.
SENT = 5  # Its bytes went before this frame. A text says why they must not be trusted.
WITHDRAWN = 6  # Its send was called off, so bytes that came with it must not be delivered.
JOIN = 7  # This rank has entered a group's next collective, which the text describes. Data may go with it.
GIVE_UP = 8  # This rank has abandoned a group's collectives, for the reason in the text.
LEAVE = 9  # This rank will start nothing new in a group.
ACK = 10  # Nothing but the counters that every frame carries.
PING = 11  # Asks for an ACK.
WAITING = 12  # What this rank is blocked on, or with no data that it no longer is.
DEADLOCK = 13  # These waits will never end.
CLOSE = 14  # The last frame. The peer answers in kind.
# The kinds below ACK are updates: each may end a wait. Those below LEAVE must have been read before the wire closes.

# kind, text length, data length, group, tag, serial, frames read so far, backlog consumed so far
HEADER = struct.Struct("<IIIQIIQQ")
MEDIUM = 1 << 20  # Up to this many bytes, two copies cost less than the round trip that would avoid them.
SLOT = HEADER.size + MAX_TEXT + MEDIUM
SLOTS = 8
TINY = 256  # A frame up to this size is padded to it, as filling a used tensor is far cheaper than making one.
FRAME_TAG = 0
FOREVER = timedelta(seconds=LONGEST_WAIT)

ACK_EVERY = 64  # frames
BACKLOG = 128 << 20  # Bytes of messages that a peer may have to hold before its receives take them.
MESSAGE_COST = 512  # What holding one costs beyond its bytes.

Slot = tuple[list[torch.Tensor], memoryview]
Key = tuple[int, int]  # group, tag
Frame = tuple[int, int, int, int, bytes, memoryview]  # kind, group, tag, serial, text, data


def _new_slot(nbytes: int) -> Slot:
    # Zeros, so that padding shows the peer nothing of ours. Mapped pages take no memory until a frame reaches them.
    memory = bytearray(nbytes) if nbytes <= TINY else mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY)
    return [torch.frombuffer(memory, dtype=torch.uint8)], memoryview(memory)


class Wire:
    """Both directions between this rank and one peer. Any thread may send, and one reads."""

    def __init__(self, backend: c10d.ProcessGroup, index: int, peer: int) -> None:
        self._backend = backend
        self._index = index  # The peer's rank within the backend.
        self.peer = peer
        self.updates_sent = self.updates_handled = 0
        self._sending = threading.Lock()
        self._closed = False
        self.awaited: c10d.Work | None = None  # What the reader is blocked on.

        # Gloo loses a message whose Work is dropped, and cannot be asked whether one has ended without
        # blocking. So each is kept until a frame from the peer counts it as read.
        self._unread: deque[tuple[c10d.Work, Slot | None]] = deque()
        self._spares: deque[Slot] = deque(maxlen=2 * ACK_EVERY)
        self._sent = self._released = self._last_message = 0
        self._read = self._read_reported = 0

        self._backlog_sent = self._backlog_cleared = 0
        self._consumed = self._consumed_reported = 0

        self._posted: deque[tuple[c10d.Work, Slot]] = deque()
        self._spent = deque(_new_slot(SLOT) for _ in range(SLOTS))
        self._repost()

    def send(
        self,
        kind: int,
        group: int = 0,
        tag: int = 0,
        serial: int = 0,
        text: bytes = b"",
        data: bytes | memoryview = b"",
    ) -> bool:
        """Send a frame without waiting for the peer. False means that the connection is gone."""
        with self._sending:
            if self._closed:
                return False
            self._closed = kind == CLOSE
            read, consumed = self._read_reported, self._consumed_reported = self._read, self._consumed
            header = HEADER.pack(kind, len(text), len(data), group, tag, serial, read, consumed)
            content = bytearray().join((header, text, data))
            if len(content) <= TINY:
                spare = self._spares.pop() if self._spares else _new_slot(TINY)
                frame, memory = spare
                memory[: len(content)] = content
            else:
                spare, frame = None, [torch.frombuffer(content, dtype=torch.uint8)]
            try:
                self._unread.append((unprofiled(self._backend.send, frame, self._index, FRAME_TAG), spare))
            except RuntimeError:
                return False
            self._sent += 1
            if kind < ACK:
                self.updates_sent += 1
            if kind < LEAVE:
                self._last_message = self._sent
            if is_message := kind == DATA or (kind == OFFER and data):
                self._backlog_sent += len(data) + MESSAGE_COST
            if is_message or kind == JOIN:
                self._repost()
        return True

    def send_payload(self, packed: torch.Tensor, serial: int) -> c10d.Work:
        return unprofiled(self._backend.send, [packed], self._index, serial)

    def receive_payload(self, packed: torch.Tensor, serial: int) -> c10d.Work:
        return unprofiled(self._backend.recv, [packed], self._index, serial)

    def frames(self) -> Iterator[Frame]:
        """The peer's frames, until the connection fails. A frame's data lasts until the next is asked for."""
        while self._posted:
            work, slot = self._posted.popleft()
            self.awaited = work
            try:
                work.wait(FOREVER)
            except RuntimeError:
                return
            self.awaited = None
            memory = slot[1]
            kind, text_size, data_size, group, tag, serial, read, cleared = HEADER.unpack_from(memory)
            self._read += 1
            self._backlog_cleared = cleared
            text_end = HEADER.size + text_size
            text = bytes(memory[HEADER.size : text_end])
            yield kind, group, tag, serial, text, memory[text_end : text_end + data_size]

            if kind < ACK:
                self.updates_handled += 1
            self._spent.append(slot)
            while self._released < read and self._unread:
                if spare := self._unread.popleft()[1]:
                    self._spares.append(spare)
                self._released += 1
            if len(self._posted) <= (1 if kind in (OFFER, ACCEPT) and not data_size else SLOTS // 2):
                with self._sending:
                    self._repost()
            if self._read - self._read_reported >= ACK_EVERY or self._owes_credit():
                self.send(ACK)

    def _repost(self) -> None:
        """Posting a slot is a write to the peer, so it waits for a moment when it delays nothing.

        The best is just after a send. The worst is during a large payload: gloo's I/O thread on the peer
        would spin until that has been written.
        """
        try:
            while self._spent:
                slot = self._spent.popleft()
                self._posted.append((unprofiled(self._backend.recv, slot[0], self._index, FRAME_TAG), slot))
        except RuntimeError:
            pass  # The peer has gone, but the other slots may hold its last words.

    def has_room(self) -> bool:
        """Whether the peer can be asked to hold the bytes of one more message."""
        return self._backlog_sent - self._backlog_cleared < BACKLOG

    def consume(self, nbytes: int) -> bool:
        """Count a message's bytes as taken; the caller serialises this. True if the peer is due an ACK."""
        self._consumed += nbytes + MESSAGE_COST
        return self._owes_credit()

    def _owes_credit(self) -> bool:
        return self._consumed - self._consumed_reported >= BACKLOG // 8

    def is_flushed(self) -> bool:
        """Whether the peer is known to have read every frame that matters."""
        return self._released >= self._last_message

    def ping(self) -> Callable[[], bool]:
        """Ask the peer for a frame. The result says whether it has answered yet."""
        self.send(PING)
        sent = self._sent
        return lambda: self._released >= sent

    def await_disconnection(self) -> None:
        with contextlib.suppress(RuntimeError):
            _receive_nothing(self._backend, self._index).wait(FOREVER)

    def drain(self) -> None:
        """Block until gloo has written every frame. Only for the reader, once it has read CLOSE."""
        with contextlib.suppress(RuntimeError):
            while self._unread:
                self._unread.popleft()[0].wait(FOREVER)


def sever(backend: c10d.ProcessGroup, peers: Iterable[int]) -> None:
    """Close a backend's connections, which wakes every thread that is blocked in it, here and on the peers.

    Gloo has no call for that, but does it whenever a receive times out.
    """
    for peer in peers:
        with contextlib.suppress(RuntimeError):
            _receive_nothing(backend, peer).wait(timedelta(milliseconds=1))


def _receive_nothing(backend: c10d.ProcessGroup, peer: int) -> c10d.Work:
    return unprofiled(backend.recv, [torch.empty(1, dtype=torch.uint8, device="cpu")], peer, LAST_TAG)
