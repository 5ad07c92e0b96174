"""Checked sends to one peer.

A message is offered, and its send lasts until a receive takes it. Its bytes go with the offer, unless it is large: then
they move straight from the caller's tensor. A small message may instead be sent eagerly, and that send is over at once.
"""

from __future__ import annotations

import threading
from datetime import timedelta
from functools import partial

import torch
from torch import Tensor

from ....dispatcher.signals import unless_interrupt
from ..account import wording
from ..account.calls import Issued
from ..checks.signature import label
from ..checks.waits import Need
from ..errors import Call, CommError, PeerError, connection_lost
from ..job_thread import JobThread
from ..members import LAST_TAG
from ..request import SUCCEEDED, Request
from ..signals import uninterrupted
from ..staging import SMALL, host_copy, is_watchable, memory_of, state_of
from . import wire
from .peer_status import PeerStatus

_CHANGED = "the tensor was modified in place while it was being sent"


class Offer(Request):
    """A message on its way out: the caller's own memory if a change to it would be noticed, or else a copy."""

    def __init__(
        self, call: Call, issued: Issued, key: wire.Key, packed: Tensor, frozen: bool, timeout: float, outbox: Outbox
    ) -> None:
        super().__init__(call, timeout)
        self.issued, self.faults = issued, outbox.status.faults
        self.key, self.serial, self._outbox = key, 0, outbox
        is_watched = not frozen and packed.nbytes > SMALL and is_watchable(packed)
        self._watched = (packed, state_of(packed)) if is_watched else None
        # Detached, it keeps the memory, should the caller point the tensor elsewhere.
        self.payload: Tensor | None = packed.detach() if frozen or is_watched else host_copy(packed)

    def has_changed(self) -> bool:
        return (watched := self._watched) is not None and state_of(watched[0]) != watched[1]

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
        if self.error is None and self.has_changed():
            self.error = self.call.error(CommError, f"{_CHANGED}; the peer may have got new values{self._details()}")
        self.payload = self._watched = None

    def need(self) -> Need | None:
        if not self._outbox.holds(self.serial):
            return None
        return Need(
            f"{self.call.verb} (tag {self.key[1]})", (self._outbox.peer,), False, wording.where(self.issued.origin)
        )

    def explain(self, ask: bool, is_deadlock: bool) -> list[str]:
        return self._outbox.status.explain_message(self.key[0], self.issued, [self._outbox.peer], ask, is_deadlock)

    def obstacle(self) -> str:
        return f"rank {self.call.peer} has not received the message"

    def withdraw(self) -> bool:
        return self._outbox.withdraw(self)


class Outbox:
    def __init__(self, frames: wire.Wire, status: PeerStatus) -> None:
        self.peer = frames.peer
        self._wire, self.status = frames, status
        self._lock = threading.Lock()
        self._offered: dict[int, Offer] = {}
        self._accepted: dict[int, Offer] = {}
        self._serial = 0
        self.jobs = JobThread(f"sender to rank {self.peer}")

    @uninterrupted
    def send(
        self, call: Call, issued: Issued, key: wire.Key, tensor: Tensor, timeout: float, frozen: bool, eager: bool
    ) -> Request:
        """The tensor is packed. If it is `frozen`, nobody will change it."""
        text, nbytes = label(tensor.dtype, tensor.shape), tensor.nbytes
        # A sender that is far ahead of its receiver offers small messages too, and so is held back.
        may_leave = eager and nbytes <= SMALL and self._wire.has_room() and not self.status.refusal(key[0], self.peer)
        if may_leave and self._wire.send(wire.DATA, *key, 0, text, memory_of(tensor), issued):
            return SUCCEEDED

        is_enclosed = 0 < nbytes <= wire.MEDIUM and self._wire.has_room()
        frozen = frozen or (is_enclosed and (nbytes <= SMALL or not is_watchable(tensor)))  # One copy is enough.
        offer = Offer(call, issued, key, tensor, frozen, timeout, self)
        with self._lock:
            if cause := self.status.refusal(key[0], self.peer):
                offer.finish(PeerError(cause))
                return offer
            self.jobs.start()  # Now, as the peer may accept when Python is exiting and starts no more threads.
            offer.serial = self._serial = self._serial % (LAST_TAG - 1) + 1
            self._offered[offer.serial] = offer
        data = memory_of(tensor) if is_enclosed else b""
        self._wire.send(wire.OFFER, *key, offer.serial, text, data, issued)  # If this fails, `end` is on its way.
        return offer

    def holds(self, serial: int) -> bool:
        return serial in self._offered

    def _take(self, serial: int) -> Offer | None:
        with self._lock:
            return self._offered.pop(serial, None)

    @uninterrupted
    def withdraw(self, offer: Offer) -> bool:
        if was_offered := self._take(offer.serial) is not None:
            self._wire.send(wire.WITHDRAWN, *offer.key, offer.serial)
        return was_offered

    def on_matched(self, serial: int) -> None:
        # If the buffer was wrong, the error is the receiver's, as it is for a small message.
        if (offer := self._take(serial)) is not None:
            offer.finish()

    def on_accept(self, serial: int) -> None:
        with self._lock:
            if (offer := self._offered.pop(serial, None)) is not None:
                self._accepted[serial] = offer
        self.jobs.submit(partial(self._send_payload, serial, offer))

    def _send_payload(self, serial: int, offer: Offer | None) -> None:
        fault = "its wait had timed out, deadlocked or been interrupted" if offer is None else ""
        kind = CommError
        # Come what may, the peer's receive is posted and must be ended. An empty message writes nothing.
        if offer is None or offer.has_changed() or (payload := offer.payload) is None:
            payload = torch.empty(0, device="cpu")
        try:
            self._wire.channel.send_bulk(payload, serial)
        except unless_interrupt(ConnectionError):
            fault, kind = connection_lost(self.peer), PeerError
        else:
            if offer is not None and offer.has_changed():
                fault = _CHANGED
            self._wire.send(wire.SENT, serial=serial, text=fault.encode())
        with self._lock:
            offer = self._accepted.pop(serial, None)  # `end` may have given up on it.
        if offer is not None:
            offer.finish(kind(fault) if fault else None)

    def refuse(self, group: int, cause: str) -> None:
        """Fail a group's sends that no receive has accepted."""
        for offer in self.pending(group):
            if offer.withdraw():
                offer.finish(PeerError(cause))

    def end(self, cause: str) -> None:
        """Fail every send. A channel may never end one that was half done when its peer died."""
        if self._accepted:
            self.jobs.close(0.5)  # One that has just succeeded gets the time to say so.
        with self._lock:
            offers = [*self._offered.values(), *self._accepted.values()]
            self._offered, self._accepted = {}, {}
        for offer in offers:
            offer.finish(PeerError(cause))

    def pending(self, group: int) -> list[Offer]:
        with self._lock:
            return [offer for offer in (*self._offered.values(), *self._accepted.values()) if offer.key[0] == group]
