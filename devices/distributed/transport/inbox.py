"""Checked receives from one peer: first in, first out for each group and tag.

A message is matched with a receive before a byte of it is written, so a channel never sees two sizes that differ.
"""

from __future__ import annotations

import itertools
import threading
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from torch import Tensor
from torch.autograd.graph import increment_version

from ....dispatcher.signals import unless_interrupt
from .. import streams
from ..checks.arguments import check_input
from ..checks.signature import label
from ..checks.waits import Need
from ..errors import Call, CommError, MismatchError, PeerError, connection_lost
from ..job_thread import JobThread
from ..request import Request
from ..signals import uninterrupted
from ..staging import deliver, host_empty, memory_of, state_of
from . import wire
from .peer_status import PeerStatus

_Item = TypeVar("_Item")
_arrivals = itertools.count()


class Message(NamedTuple):
    """What has come of a message that no receive has asked for: its bytes, the serial of its offer, or both."""

    label: bytes
    data: bytes
    serial: int
    arrival: int  # Orders the messages of all peers.


class Receive(Request):
    """Its tensor has passed `check_output`, which says whether it is `packed`."""

    def __init__(self, call: Call, key: wire.Key, tensor: Tensor, packed: bool, timeout: float) -> None:
        super().__init__(call, timeout)
        self.key, self._tensor = key, tensor
        self._events = [] if packed else streams.record([tensor])  # What must be over before the tensor is written.
        self._label, self._state = label(tensor.dtype, tensor.shape), state_of(tensor) if packed else None
        self._inboxes: Sequence[Inbox] = ()  # Several while it would take a message from any of them.

    def sender(self) -> int:
        return self._inboxes[0].peer

    def need(self) -> Need | None:
        if not (inboxes := [inbox for inbox in self._inboxes if inbox.holds(self)]):
            return None
        hints = "".join(inbox.other_tags(self.key) for inbox in inboxes)
        peers = tuple(inbox.peer for inbox in inboxes)
        return Need(f"{self.call.verb} (tag {self.key[1]}{hints})", peers, any_one=True)

    @uninterrupted
    def obstacle(self) -> str:
        return "; ".join(inbox.obstacle(self) for inbox in self._inboxes)

    @uninterrupted
    def withdraw(self) -> bool:
        with self._inboxes[0].lock:
            return any([inbox.remove(self) for inbox in self._inboxes])  # noqa: C419  # All must run.


@uninterrupted
def post_to_any(inboxes: Sequence[Inbox], receive: Receive) -> None:
    """Take the oldest message of any peer, or else the first to come. The inboxes have one lock."""
    key = receive.key
    with inboxes[0].lock:
        if ready := [inbox for inbox in inboxes if key in inbox._arrived]:
            min(ready, key=lambda inbox: inbox._arrived[key][0].arrival).post(receive)
            return
        receive._inboxes = [inbox for inbox in inboxes if not inbox._status.refusal(key[0], inbox.peer)]
        if not receive._inboxes:
            inboxes[0].post(receive)  # It says why nothing will come.
            return
        for inbox in receive._inboxes:
            inbox._posted.setdefault(key, deque()).append(receive)


class Inbox:
    def __init__(self, frames: wire.Wire, status: PeerStatus, lock: threading.RLock) -> None:
        self.peer = frames.peer
        self.lock = lock
        self._wire, self._status = frames, status
        self._posted: dict[wire.Key, deque[Receive]] = {}
        self._arrived: dict[wire.Key, deque[Message]] = {}
        self._landing: dict[int, tuple[Receive, Tensor, Callable[[], None]]] = {}
        self._delivering: deque[Receive] = deque()  # These have their bytes, and wait for a stream.
        self._jobs = JobThread(f"deliveries from rank {self.peer}")

    @uninterrupted
    def post(self, receive: Receive) -> None:
        key, receive._inboxes = receive.key, (self,)
        with self.lock:
            message = _pop(self._arrived, key)
            if message is None:
                if cause := self._status.refusal(key[0], self.peer):
                    receive.finish(PeerError(cause + self.other_tags(key)))
                else:
                    self._posted.setdefault(key, deque()).append(receive)
                return
            owes_ack = (message.data or not message.serial) and self._wire.consume(len(message.data))
        self._match(receive, message.label, message.data, message.serial)
        if owes_ack:
            self._wire.send(wire.ACK)

    def on_message(self, key: wire.Key, text: bytes, data: memoryview, serial: int) -> None:
        with self.lock:
            receive = _pop(self._posted, key)
            if receive is None:
                self._arrived.setdefault(key, deque()).append(Message(text, bytes(data), serial, next(_arrivals)))
                return
            if receive.call.peer != self.peer:
                receive.withdraw()
                receive._inboxes = (self,)
            if data or not serial:
                self._wire.consume(len(data))
        self._match(receive, text, data, serial)

    def on_withdrawn(self, key: wire.Key, serial: int) -> None:
        """The offer stays without its bytes, so the receive that takes it asks for them, and hears what happened."""
        with self.lock:
            messages = self._arrived.get(key, deque())
            for index, message in enumerate(messages):
                if message.serial == serial and message.data:
                    messages[index] = message._replace(data=b"")
                    self._wire.consume(len(message.data))
                    return

    def _match(self, receive: Receive, text: bytes, data: bytes | memoryview, serial: int) -> None:
        tensor = receive._tensor
        try:
            landed = tensor
            # The caller has had time to reshape the buffer or free its storage, and then it is checked anew.
            if text != receive._label or not receive._state or receive._state != state_of(tensor):
                if text != (expected := label(tensor.dtype, tensor.shape)):
                    sent = text.decode(errors="replace")
                    sender = "peer" if receive.call.peer == self.peer else f"rank {self.peer}"
                    raise MismatchError(f"{sender} sent {sent} but the buffer is {expected.decode()}")
                if not check_input(tensor):
                    landed = host_empty(tensor)
            if serial and not data:
                self._accept(receive, landed, serial)
                return
            memory_of(landed)[:] = data
            self._deliver(receive, landed)
        except unless_interrupt(Exception) as error:
            receive.finish(error)
        if serial:
            self._wire.send(wire.MATCHED, serial=serial)

    def _deliver(self, receive: Receive, landed: Tensor) -> None:
        """End a receive whose bytes have come. Only a thread of its own may wait for a stream, never the reader."""
        if not receive._events:
            deliver(receive._tensor, landed)
            receive.finish()
            return
        with self.lock:
            self._delivering.append(receive)
            self._jobs.submit(partial(self._deliver_in_turn, receive, landed))

    def _deliver_in_turn(self, receive: Receive, landed: Tensor) -> None:
        try:
            streams.wait_for(receive._events)
            deliver(receive._tensor, landed)
        except unless_interrupt(Exception) as error:
            receive.finish(error)
        else:
            receive.finish()
        with self.lock:
            self._delivering.popleft()

    def _accept(self, receive: Receive, landed: Tensor, serial: int) -> None:
        increment_version(receive._tensor)  # A backward pass must notice a write that is under way, too.
        with self.lock:
            if cause := self._status.gone.get(self.peer):
                raise PeerError(cause)
            try:
                self._landing[serial] = (receive, landed, self._wire.channel.receive_bulk(landed, serial))
            except unless_interrupt(ConnectionError):
                raise PeerError(connection_lost(self.peer)) from None
        self._wire.send(wire.ACCEPT, serial=serial)

    def on_sent(self, serial: int, fault: bytes) -> None:
        receive, landed, finish = self._landing[serial]
        try:
            finish()  # No real wait: the payload came ahead of this frame.
            if fault:
                raise CommError(f"the send failed on the peer: {fault.decode(errors='replace')}")
            self._deliver(receive, landed)
        except unless_interrupt(Exception) as error:
            receive.finish(error)
        with self.lock:
            del self._landing[serial]

    def holds(self, receive: Receive) -> bool:
        with self.lock:
            return receive in self._posted.get(receive.key, ())

    def remove(self, receive: Receive) -> bool:
        with self.lock:
            if held := self.holds(receive):
                self._posted[receive.key].remove(receive)
                if not self._posted[receive.key]:
                    del self._posted[receive.key]
            return held

    def obstacle(self, receive: Receive) -> str:
        if self.holds(receive):
            return f"rank {self.peer} has sent nothing with this tag{self.other_tags(receive.key)}"
        if receive in self._delivering.copy():
            return f"the message from rank {self.peer} has come, but the stream's earlier work is still running"
        return f"the message from rank {self.peer} is still arriving"

    def other_tags(self, key: wire.Key) -> str:
        """The end of a sentence about a receive that has no message."""
        with self.lock:
            tags = sorted(tag for group, tag in self._arrived if group == key[0])
        listed = ", ".join(f"tag {tag}" for tag in tags[:8])
        return f", but messages from rank {self.peer} are waiting under {listed}" if tags else ""

    def refuse(self, group: int, cause: str) -> None:
        """Fail a group's receives that have no message, unless another peer can serve them."""
        with self.lock:
            for receive in self.unmatched(group):
                self.remove(receive)
                if not any(inbox.holds(receive) for inbox in receive._inboxes):
                    receive.finish(PeerError(cause + self.other_tags(receive.key)))

    def end(self, cause: str) -> None:
        """Fail every receive, even one whose transfer is under way, as no more frames will come."""
        with self.lock:
            unmatched = [receive for waiting in self._posted.values() for receive in waiting]
            for receive in unmatched:
                receive.withdraw()
            landings, self._landing = self._landing, {}
        for receive in unmatched:
            receive.finish(PeerError(cause))
        for receive, _, _ in landings.values():
            receive.finish(PeerError(f"{cause}; the buffer may be partly written"))

    def arriving(self) -> list[Receive]:
        with self.lock:
            return [*self._delivering, *(receive for receive, _, _ in self._landing.values())]

    def close(self, seconds: float) -> None:
        self._jobs.close(seconds)

    def unmatched(self, group: int) -> list[Receive]:
        with self.lock:
            return [receive for key, waiting in self._posted.items() if key[0] == group for receive in waiting]

    def unclaimed_tags(self) -> list[int]:
        with self.lock:
            return [tag for (_, tag), messages in self._arrived.items() for _ in messages]


def _pop(queues: dict[wire.Key, deque[_Item]], key: wire.Key) -> _Item | None:
    """The oldest item under a key. Empty queues go, or memory would grow with every tag ever used."""
    if (queue := queues.get(key)) is None:
        return None
    if len(queue) == 1:
        del queues[key]
    return queue.popleft()
