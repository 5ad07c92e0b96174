"""One peer of a checked world, and the threads that listen to it."""

from __future__ import annotations

import threading

import torch.distributed as c10d

from . import wire
from .errors import connection_lost
from .inbox import Inbox
from .outbox import Outbox
from .peer_status import PeerStatus


class Link:
    def __init__(self, backend: c10d.ProcessGroup, peer: int, status: PeerStatus) -> None:
        self.peer = peer
        self.wire = wire.Wire(backend, peer)
        self.inbox = Inbox(self.wire)
        self.outbox = Outbox(self.wire)
        self._status = status
        self._farewell: str | None = None
        self._ended = threading.Event()
        self._reader = threading.Thread(target=self._read, name=f"pyboost reader of rank {peer}", daemon=True)
        self._sentry = threading.Thread(target=self._guard, name=f"pyboost sentry of rank {peer}", daemon=True)
        self._reader.start()
        self._sentry.start()

    def _read(self) -> None:
        try:
            self._serve()
        except Exception as error:  # Whatever went wrong, nobody may be left waiting.
            self._end(f"a frame from rank {self.peer} could not be handled: {error!r}")
        else:
            self._end(connection_lost(self.peer))

    def _guard(self) -> None:
        """When a connection breaks, gloo fails every receive but one that is half done. That one never ends."""
        self.wire.await_disconnection()
        while True:
            awaited = self.wire.awaited
            self._reader.join(0.5)
            if not self._reader.is_alive():
                return
            if awaited is not None and self.wire.awaited is awaited:
                self._end(connection_lost(self.peer))
                return

    def _end(self, cause: str) -> None:
        self._status.on_gone(self.peer, self._farewell or cause, orderly=self._farewell is not None)
        self.inbox.end(self._farewell or cause)
        self.outbox.end(self._farewell or cause)
        self._ended.set()

    def _serve(self) -> None:
        for kind, group, tag, serial, text, data in self.wire.frames():
            if kind == wire.DATA or kind == wire.OFFER:
                self.inbox.on_message((group, tag), text, data, serial)
            elif kind == wire.JOIN:
                self._status.on_join(self.peer, group, text.decode(errors="replace"))
            elif kind == wire.ACCEPT:
                self.outbox.on_accept(serial)
            elif kind == wire.DECLINE:
                self.outbox.on_decline(serial)
            elif kind == wire.SENT:
                self.inbox.on_sent(serial, text)
            elif kind == wire.GIVE_UP:
                self._status.on_give_up(group, text.decode(errors="replace"))
            elif kind == wire.LEAVE:
                self._farewell = f"rank {self.peer} has exited, or destroyed its process group"
                self._status.on_gone(self.peer, self._farewell, orderly=True)
                self.inbox.refuse(self._farewell)
                self.outbox.refuse(self._farewell)
                self.wire.send(wire.ACK)
            elif kind == wire.CLOSE:
                self.wire.send(wire.CLOSE)
                self.wire.drain()
                return

    def is_busy(self) -> bool:
        """Whether closing now would lose a message."""
        return not self._ended.is_set() and bool(
            self.outbox.pending() or self.inbox.arriving() or not self.wire.is_flushed()
        )

    def await_end(self, seconds: float) -> None:
        self._ended.wait(seconds)

    def join(self, seconds: float) -> None:
        """Wait for the threads, once the connection has been severed."""
        self._sentry.join(seconds)
        self.outbox.close(seconds)
