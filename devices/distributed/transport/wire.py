"""Frames between two ranks: what each kind says, and how far a sender may get ahead of its receiver.

Everything but a large message's bytes travels in frames, in order. Each frame also tells the peer how many of its own
have been read, and how much of what it sent has been taken by a receive.
"""

from __future__ import annotations

import struct
import threading
from collections.abc import Callable

from ....dispatcher.signals import unless_interrupt
from ..account import sites
from ..account.calls import Issued
from ..checks.signature import MAX_TEXT
from .channel import Channel

# What a frame says.
DATA = 1  # A small message: its label and its bytes.
OFFER = 2  # A larger message is ready: its label, its bytes if they fit, and a serial that the next four quote.
ACCEPT = 3  # Its receive is posted, under the serial number.
MATCHED = 4  # It has met a receive, and nothing more need be sent: its bytes came with it, or the buffer is wrong.
SENT = 5  # Its bytes went before this frame. A text says why they must not be trusted.
WITHDRAWN = 6  # Its send was called off, so bytes that came with it must not be delivered.
JOIN = 7  # This rank is in a group's next collective: its signature, its splits from `serial` on, and with tag 1 data.
GIVE_UP = 8  # This rank has abandoned a group's collectives, for the reason in the text. Tag 1: a deadlock.
LEAVE = 9  # This rank will start nothing new in a group. The data says why.
ACK = 10  # Nothing but the counters that every frame carries.
PING = 11  # Asks for an ACK.
WAITING = 12  # What this rank is blocked on, or with no data that it no longer is.
DEADLOCK = 13  # These waits will never end.
CLOSE = 14  # The last frame. The peer answers in kind.
NOTE = 15  # For `notes`.
SITE = 16  # A site that later frames name by its key. Tag 0: forget those before it.
# The kinds below ACK are updates: each may end a wait. Those below LEAVE must have been read before the wire closes.

# kind, text length, data length, group, tag, serial, frames read so far, backlog consumed so far,
# and for a frame that a call has sent, its site's key and DDP's step
HEADER = struct.Struct("<IIIQIIQQQI")
MEDIUM = 1 << 20  # Up to this many bytes, two copies cost less than the round trip that would avoid them.
LARGEST_FRAME = HEADER.size + MAX_TEXT + MEDIUM

ACK_EVERY = 64  # frames
BACKLOG = 128 << 20  # Bytes of messages that a peer may have to hold before its receives take them.
MESSAGE_COST = 512  # What holding one costs beyond its bytes.

Key = tuple[int, int]  # group, tag
Handler = Callable[[int, int, int, int, bytes, memoryview], None]  # kind, group, tag, serial, text, data


class Wire:
    """Both directions between this rank and one peer. Any thread may send, and one reads."""

    def __init__(self, channel: Channel, peer: int) -> None:
        self.channel, self.peer = channel, peer
        self.updates_sent = self.updates_handled = 0
        self._sending = threading.Lock()
        self._closed = False
        self.origin: sites.Origin | None = None  # Of the last frame that a call of the peer's has sent.
        self._sites_told: set[int] = set()
        self._sites_heard: dict[int, sites.Site] = {}

        self._sent = self._acknowledged = self._last_message = 0
        self._read = self._read_reported = 0

        self._backlog_sent = self._backlog_cleared = 0
        self._consumed = self._consumed_reported = 0

    def send(
        self,
        kind: int,
        group: int = 0,
        tag: int = 0,
        serial: int = 0,
        text: bytes = b"",
        data: bytes | memoryview = b"",
        issued: Issued | None = None,
    ) -> bool:
        """Send a frame without waiting for the peer. False means that the connection is gone."""
        site, step = (issued.site.key, issued.step) if issued else (0, 0)
        with self._sending:
            if self._closed:
                return False
            self._closed = kind == CLOSE
            read, consumed = self._read_reported, self._consumed_reported = self._read, self._consumed
            header = HEADER.pack(kind, len(text), len(data), group, tag, serial, read, consumed, site, step)
            try:
                if issued and site not in self._sites_told:
                    self._tell_site(issued.site)
                self.channel.send((header, text, data))
            except unless_interrupt(ConnectionError):
                return False
            self._sent += 1
            if kind < ACK:
                self.updates_sent += 1
            if kind < LEAVE:
                self._last_message = self._sent
            if is_message := kind == DATA or (kind == OFFER and data):
                self._backlog_sent += len(data) + MESSAGE_COST
            if is_message or kind == JOIN:
                self.channel.idle()
        return True

    def _tell_site(self, site: sites.Site) -> None:
        if len(self._sites_told) >= sites.KEPT:
            self._sites_told.clear()
        data, counters = site.encoded.encode(), (self._read_reported, self._consumed_reported)
        self.channel.send((HEADER.pack(SITE, 0, len(data), 0, len(self._sites_told), 0, *counters, site.key, 0), data))
        self._sites_told.add(site.key)
        self._sent += 1

    def _hear_site(self, key: int, earlier: int, data: memoryview) -> None:
        if not earlier:
            self._sites_heard.clear()
        self._sites_heard[key] = sites.decode(str(data, "utf-8"))

    def read(self, memory: memoryview, handle: Handler) -> bool:
        """Take in one of the peer's frames. False if it was the last."""
        kind, text_size, data_size, group, tag, serial, read, cleared, site, step = HEADER.unpack_from(memory)
        self._read += 1
        self._backlog_cleared = cleared
        text_end = HEADER.size + text_size
        text = bytes(memory[HEADER.size : text_end])
        data = memory[text_end : text_end + data_size]
        if kind == SITE:
            self._hear_site(site, tag, data)
        else:
            if site:
                self.origin = sites.Origin(self._sites_heard[site], step)
            handle(kind, group, tag, serial, text, data)

        if kind < ACK:
            self.updates_handled += 1
        self._acknowledged = read
        self.channel.acknowledge(read, kind in (OFFER, ACCEPT) and not data_size)
        if self._read - self._read_reported >= ACK_EVERY or self._owes_credit():
            self.send(ACK)
        return bool(kind != CLOSE)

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
        return self._acknowledged >= self._last_message

    def ping(self) -> Callable[[], bool]:
        """Ask the peer for a frame. The result says whether it has answered yet."""
        self.send(PING)
        sent = self._sent
        return lambda: self._acknowledged >= sent
