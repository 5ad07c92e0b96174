"""Checked sends to one peer.

A small message leaves whole, in one frame, and its send is over at once. Any other is offered, and its send lasts
until a receive takes it. A medium one's bytes go with the offer; a large one's move straight from the caller's tensor.
"""

from __future__ import annotations

import threading
from datetime import timedelta
from functools import partial

import torch
from torch import Tensor

from ....dispatcher.signals import unless_interrupt
from ..checks.waits import Need
from ..errors import Call, CommError, PeerError, connection_lost
from ..job_thread import JobThread
from ..members import LAST_TAG
from ..request import SUCCEEDED, Request, failed
from ..signals import uninterrupted
from ..staging import SMALL, Source, is_watchable, label, memory_of
from . import wire


class Offer(Request):
    __slots__ = ("_outbox", "_serial", "_source", "key")
    key: wire.Key
    _outbox: Outbox
    _serial: int
    _source: Source | None

    def wait(self, timeout: timedelta | float | None = None) -> bool:
        super().wait(timeout)
        self._look_once_more()
        return super().wait()

    def is_completed(self) -> bool:
        if done := self.done:
            self._look_once_more()
        return done

    def _look_once_more(self) -> None:
        # A version counter moves after the write, so a write that outlasted the transfer shows only now.
        source, self._source = self._source, None
        if source is not None and self.error is None and source.changed():
            self.error = self.call.error(CommError, f"{Source.CHANGED}; the peer may have got new values")

    def need(self) -> Need | None:
        if not self._outbox.holds(self._serial):
            return None
        return Need(f"{self.call.verb} (tag {self.key[1]})", (self._outbox.peer,))

    def obstacle(self) -> str:
        return f"rank {self.call.peer} has not received the message"

    def withdraw(self) -> bool:
        return self._outbox.withdraw(self)


class Outbox:
    def __init__(self, frames: wire.Wire) -> None:
        self.peer = frames.peer
        self._wire = frames
        self._lock = threading.Lock()
        self._offered: dict[int, Offer] = {}
        self._accepted: dict[int, Offer] = {}
        self._serial = 0
        self._left: dict[int, str] = {}  # group: why nothing more can be sent in it
        self._ended: str | None = None  # Why nothing more can be sent at all.
        self._jobs: JobThread | None = None

    def _refusal(self, group: int) -> str | None:
        return self._left.get(group) or self._ended

    @uninterrupted
    def send(self, call: Call, key: wire.Key, tensor: Tensor, timeout: float, frozen: bool) -> Request:
        text, nbytes = label(tensor), tensor.nbytes
        # A sender that is far ahead of its receiver offers small messages too, and so is held back.
        if nbytes <= SMALL and not self._refusal(key[0]) and self._wire.has_room():
            if self._wire.send(wire.DATA, *key, 0, text, memory_of(tensor)):
                return SUCCEEDED
            return failed(call, call.error(PeerError, self._ended or connection_lost(self.peer)))

        is_enclosed = SMALL < nbytes <= wire.MEDIUM and self._wire.has_room()
        source = Source(tensor, frozen=frozen or (is_enclosed and not is_watchable(tensor)))  # One copy is enough.
        with self._lock:
            if cause := self._refusal(key[0]):
                return failed(call, call.error(PeerError, cause))
            self._jobs = self._jobs or JobThread(f"sender to rank {self.peer}")
            self._serial = self._serial % (LAST_TAG - 1) + 1
            offer = self._offered[self._serial] = Offer(call, timeout)
            offer._outbox, offer.key, offer._serial, offer._source = self, key, self._serial, source
        data = memory_of(tensor) if is_enclosed else b""
        self._wire.send(wire.OFFER, *key, offer._serial, text, data)  # If this fails, `end` is on its way.
        return offer

    def holds(self, serial: int) -> bool:
        return serial in self._offered

    def _take(self, serial: int) -> Offer | None:
        with self._lock:
            return self._offered.pop(serial, None)

    @uninterrupted
    def withdraw(self, offer: Offer) -> bool:
        if was_offered := self._take(offer._serial) is not None:
            self._wire.send(wire.WITHDRAWN, *offer.key, offer._serial)
        return was_offered

    def on_matched(self, serial: int) -> None:
        # If the buffer was wrong, the error is the receiver's, as it is for a small message.
        if (offer := self._take(serial)) is not None:
            offer.finish()

    def on_accept(self, serial: int) -> None:
        with self._lock:
            if (offer := self._offered.pop(serial, None)) is not None:
                self._accepted[serial] = offer
        assert self._jobs is not None
        self._jobs.submit(partial(self._send_payload, serial, offer))

    def _send_payload(self, serial: int, offer: Offer | None) -> None:
        source = offer._source if offer is not None else None
        fault = "its wait had timed out, deadlocked or been interrupted" if source is None else ""
        kind = CommError
        # Come what may, the peer's receive is posted and must be ended. An empty message writes nothing.
        payload = torch.empty(0, device="cpu") if source is None or source.changed() else source.data
        try:
            self._wire.channel.send_bulk(payload, serial)
        except unless_interrupt(ConnectionError):
            fault, kind = connection_lost(self.peer), PeerError
        else:
            if source is not None and source.changed():
                fault = Source.CHANGED
            self._wire.send(wire.SENT, serial=serial, text=fault.encode())
        with self._lock:
            offer = self._accepted.pop(serial, None)  # `end` may have given up on it.
        if offer is not None:
            offer.finish(offer.call.error(kind, fault) if fault else None)

    def refuse(self, group: int, cause: str) -> None:
        """Fail a group's sends that no receive has accepted, now and from now on."""
        with self._lock:
            self._left.setdefault(group, cause)
        for offer in self.pending(group):
            if offer.withdraw():
                offer.finish(offer.call.error(PeerError, cause))

    def end(self, cause: str) -> None:
        """Fail every send. A channel may never end one that was half done when its peer died."""
        with self._lock:
            self._ended = self._ended or cause
        if self._accepted:
            self.close(0.5)  # One that has just succeeded gets the time to say so.
        with self._lock:
            offers = [*self._offered.values(), *self._accepted.values()]
            self._offered, self._accepted = {}, {}
        for offer in offers:
            offer.finish(offer.call.error(PeerError, cause))

    def pending(self, group: int) -> list[Offer]:
        with self._lock:
            return [offer for offer in (*self._offered.values(), *self._accepted.values()) if offer.key[0] == group]

    def close(self, seconds: float) -> None:
        if self._jobs is not None:
            self._jobs.close(seconds)
