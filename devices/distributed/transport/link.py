"""One peer of a checked world, and the threads that listen to it."""

from __future__ import annotations

import threading

from ....dispatcher.signals import suppress, unless_interrupt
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
        self._reader = threading.Thread(target=self._read, name=f"pyboost reader of rank {peer}", daemon=True)
        self._watchdog = threading.Thread(target=self._watch, name=f"pyboost watchdog of rank {peer}", daemon=True)
        detector.wires.append(frames)
        status.notes.wires[peer] = frames
        self._reader.start()
        self._watchdog.start()

    def _read(self) -> None:
        try:
            orderly = self._serve()
        except unless_interrupt(Exception) as error:  # Whatever went wrong, nobody may be left waiting.
            self._end(f"a frame from rank {self.peer} could not be handled: {error!r}")
        else:
            self._end(has_left(self.peer) if orderly else connection_lost(self.peer), orderly=orderly)

    def _watch(self) -> None:
        """When a connection breaks, every receive fails but one that is half done. That one never ends."""
        self.wire.channel.await_disconnection()
        while True:
            awaited = self.wire.awaited
            self._reader.join(0.5)
            if not self._reader.is_alive():
                return
            if awaited is not None and self.wire.awaited == awaited:
                self._end(connection_lost(self.peer))
                return

    def _end(self, cause: str, *, orderly: bool = False) -> None:
        self._detector.on_report(self.peer, b"")
        self._status.on_gone(self.peer, cause, orderly=orderly)
        self._inbox.on_gone(self.peer, cause)
        self.outbox.end(cause)
        self.ended.set()

    def _serve(self) -> bool:
        """Handle frames until there are no more. True if the peer said so itself."""
        for kind, group, tag, serial, text, data in self.wire.frames():
            if (shaker := shaking.current) is not None and kind in (wire.DATA, wire.OFFER, wire.JOIN):
                shaker.before_frame(self.peer, kind != wire.JOIN)
            if kind == wire.DATA or kind == wire.OFFER:
                self._inbox.on_message((group, tag), Message(self.wire, text, data, serial, self.wire.origin))
            elif kind == wire.JOIN:
                self._status.on_join(self.peer, group, Join(text, bytes(data), self.wire.origin))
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
                with suppress(ConnectionError):
                    self.wire.channel.drain()
                return True
        return False

    def join(self, seconds: float) -> None:
        """Wait for the threads, once the connection has been severed."""
        self._detector.wires.remove(self.wire)
        self._watchdog.join(seconds)
        self.outbox.jobs.close(seconds)
