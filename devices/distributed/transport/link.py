"""One peer of a checked world, and what is done with each of its frames."""

from __future__ import annotations

import threading

from .. import shaking
from ..checks.agreement import Join
from ..checks.deadlock import Detector
from ..errors import connection_lost, has_left
from . import wire
from .inbox import Inbox, Message
from .outbox import Outbox
from .peer_status import Abandonment, PeerStatus


class Link:
    def __init__(self, frames: wire.Wire, status: PeerStatus, detector: Detector, inbox: Inbox) -> None:
        self.peer = peer = frames.peer
        self.wire = frames
        self.outbox = Outbox(frames, status)
        self._status, self._detector, self._inbox = status, detector, inbox
        self.ended = threading.Event()
        self._is_orderly = False  # Whether the peer has said that it is closing.
        detector.wires.append(frames)
        status.notes.wires[peer] = frames
        frames.channel.start(self)

    def on_frame(self, memory: memoryview) -> bool:
        return self.wire.read(memory, self._handle)

    def on_end(self, error: BaseException | None) -> None:
        cause = has_left(self.peer) if self._is_orderly else connection_lost(self.peer)
        if error is not None:
            cause = f"a frame from rank {self.peer} could not be handled: {error!r}"
        self._detector.on_report(self.peer, b"")
        self._status.on_gone(self.peer, cause, orderly=self._is_orderly)
        self._inbox.on_gone(self.peer, cause)
        self.outbox.end(cause)
        self.ended.set()

    def _handle(self, kind: int, group: int, tag: int, serial: int, text: bytes, data: memoryview) -> None:
        if (shaker := shaking.current) is not None and kind in (wire.DATA, wire.OFFER, wire.JOIN):
            shaker.before_frame(self.peer, kind != wire.JOIN)
        if kind == wire.DATA or kind == wire.OFFER:
            self._inbox.on_message((group, tag), Message(self.wire, text, data, serial, self.wire.origin))
        elif kind == wire.JOIN:
            kept = memoryview(bytearray(data)) if tag else None
            self._status.on_join(self.peer, group, Join(text[:serial], text[serial:], kept, self.wire.origin))
        elif kind == wire.ACCEPT:
            self.outbox.on_accept(serial)
        elif kind == wire.MATCHED:
            self.outbox.on_matched(serial)
        elif kind == wire.SENT:
            self._inbox.on_sent(self.peer, serial, text)
        elif kind == wire.WITHDRAWN:
            self._inbox.on_withdrawn((group, tag), self.peer, serial)
        elif kind == wire.GIVE_UP:
            self._status.on_give_up(group, Abandonment(text.decode(errors="replace"), bool(tag)))
        elif kind == wire.LEAVE:
            self._status.faults.farewells[self.peer] = str(data, "utf-8", "replace")
            self._status.on_leave(self.peer, group)
            self._inbox.on_leave(group)
            self.outbox.refuse(group, has_left(self.peer))
        elif kind == wire.PING:
            self.wire.send(wire.ACK)
        elif kind == wire.WAITING:
            self._detector.on_report(self.peer, bytes(data))
        elif kind == wire.DEADLOCK:
            self._detector.on_verdict(bytes(data))
        elif kind == wire.NOTE:
            self._status.notes.on_note(self.peer, text, bytes(data))
        elif kind == wire.CLOSE:
            self.wire.send(wire.CLOSE)
            self._is_orderly = True

    def join(self, seconds: float) -> None:
        """Wait for the threads, once the connection has been severed."""
        self._detector.wires.remove(self.wire)
        self.wire.channel.join(seconds)
        self.outbox.jobs.close(seconds)
