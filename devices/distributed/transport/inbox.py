"""Checked receives: first in, first out for each group, tag and peer. One from any peer takes the oldest message.

A message is matched with a receive before a byte of it is written, so a channel never sees two sizes that differ.
"""

from __future__ import annotations

import itertools
import threading
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import NamedTuple, TypeVar

from torch import Tensor
from torch.autograd.graph import increment_version

from ....dispatcher.signals import unless_interrupt
from .. import streams
from ..account import wording
from ..account.calls import Issued
from ..account.sites import Origin
from ..checks.arguments import check_input
from ..checks.signature import label
from ..checks.waits import Need
from ..errors import Call, CommError, MismatchError, PeerError, connection_lost, name_ranks
from ..job_thread import JobThread
from ..request import Request
from ..signals import uninterrupted
from ..staging import deliver, host_empty, memory_of, state_of
from . import wire
from .peer_status import PeerStatus

_Item = TypeVar("_Item")
_Queues = dict[tuple[wire.Key, int | None], deque[_Item]]  # By key and peer. Receives from any peer are under None.
_counter = itertools.count()  # Its numbers tell which of two messages, or of two receives, is the older.
_number = attrgetter("number")


class Message(NamedTuple):
    """What has come of a message: its bytes, the serial of its offer, or both."""

    source: wire.Wire
    label: bytes
    data: bytes | memoryview
    serial: int
    origin: Origin | None
    number: int = 0

    def consume(self) -> bool:
        """Count its bytes, if they came with it, as taken. True if the sender is due an ACK."""
        return bool(self.data or not self.serial) and self.source.consume(len(self.data))


class Receive(Request):
    """Its tensor has passed `check_output`, which says whether it is `packed`."""

    def __init__(
        self, call: Call, issued: Issued, key: wire.Key, tensor: Tensor, packed: bool, timeout: float, inbox: Inbox
    ) -> None:
        super().__init__(call, timeout)
        self.issued, self.faults = issued, inbox.status.faults
        self.key, self.tensor, self.number, self._inbox = key, tensor, next(_counter), inbox
        self.sent_from: Origin | None = None
        self.events = [] if packed else streams.record([tensor])  # What must be over before the tensor is written.
        self.state = state_of(tensor) if packed else None
        self.peers: Sequence[int] = ()  # Those that could still serve it. Once it has its message, only the sender.
        self.is_posted = False  # Whether it is waiting for a message.

    def sender(self) -> int:
        return self.peers[0]

    def need(self) -> Need | None:
        if not self.is_posted:
            return None
        call = f"{self.call.verb} (tag {self.key[1]}{self._inbox.other_tags(self)})"
        return Need(call, tuple(self.peers), True, wording.where(self.issued.origin))

    def explain(self, ask: bool, is_deadlock: bool) -> list[str]:
        lines = self._inbox.status.explain_message(self.key[0], self.issued, self.peers, ask, is_deadlock)
        sent = [f"rank {self.peers[0]} sent the message {wording.where(self.sent_from)}"] if self.sent_from else []
        return lines[:1] + sent + lines[1:]

    def obstacle(self) -> str:
        return self._inbox.obstacle(self)

    @uninterrupted
    def withdraw(self) -> bool:
        return self._inbox.remove(self)


class Inbox:
    def __init__(self, status: PeerStatus) -> None:
        self.status = status
        self._lock = threading.RLock()
        self._posted: _Queues[Receive] = {}
        self._arrived: _Queues[Message] = {}
        self._landing: dict[tuple[int, int], tuple[Receive, Tensor, Callable[[], object]]] = {}  # By peer and serial.
        self._delivering: deque[Receive] = deque()  # These have their bytes, and wait for a stream.
        self.jobs = JobThread("deliveries")

    @uninterrupted
    def post(self, receive: Receive, peers: Sequence[int]) -> None:
        key, receive.peers = receive.key, peers
        with self._lock:
            ready = [queue[0] for peer in peers if (queue := self._arrived.get((key, peer)))]
            if not ready:
                self._posted.setdefault((key, receive.call.peer), deque()).append(receive)
                receive.is_posted = True
                self._review(receive)
                return
            message = min(ready, key=_number)
            _remove(self._arrived, (key, message.source.peer), message)
            owes_ack = message.consume()
        self._match(receive, message)
        if owes_ack:
            message.source.send(wire.ACK)

    def on_message(self, key: wire.Key, message: Message) -> None:
        peer = message.source.peer
        with self._lock:
            ready = [queue[0] for whom in (peer, None) if (queue := self._posted.get((key, whom)))]
            if not ready:
                kept = Message(*message[:2], bytes(message.data), message.serial, message.origin, next(_counter))
                self._arrived.setdefault((key, peer), deque()).append(kept)
                return
            self.remove(receive := min(ready, key=_number))
            message.consume()
        self._match(receive, message)

    def on_withdrawn(self, key: wire.Key, peer: int, serial: int) -> None:
        """The offer stays without its bytes, so the receive that takes it asks for them, and hears what happened."""
        with self._lock:
            messages = self._arrived.get((key, peer), deque())
            for index, message in enumerate(messages):
                if message.serial == serial:
                    message.consume()
                    messages[index] = message._replace(data=b"")
                    return

    def _match(self, receive: Receive, message: Message) -> None:
        tensor, source, serial = receive.tensor, message.source, message.serial
        receive.peers, receive.sent_from = (source.peer,), message.origin
        try:
            if message.label != (expected := label(tensor.dtype, tensor.shape)):
                sent = message.label.decode(errors="replace")
                sender = f"rank {source.peer}" if receive.call.peer is None else "peer"
                raise MismatchError(f"{sender} sent {sent} but the buffer is {expected.decode()}")
            # The caller has had time to reshape the buffer or free its storage, and then it is checked anew.
            is_packed = (receive.state and receive.state == state_of(tensor)) or check_input(tensor)
            landed = tensor if is_packed else host_empty(tensor)
            if serial and not message.data:
                self._accept(receive, landed, source, serial)
                return
            memory_of(landed)[:] = message.data
            self._deliver(receive, landed)
        except unless_interrupt(Exception) as error:
            receive.finish(error)
        if serial:
            source.send(wire.MATCHED, serial=serial)

    def _deliver(self, receive: Receive, landed: Tensor) -> None:
        """End a receive whose bytes have come. Only a thread of its own may wait for a stream, never a reader."""
        if not receive.events:
            deliver(receive.tensor, landed)
            receive.finish()
            return
        with self._lock:
            self._delivering.append(receive)
            self.jobs.submit(partial(self._deliver_in_turn, receive, landed))

    def _deliver_in_turn(self, receive: Receive, landed: Tensor) -> None:
        try:
            streams.wait_for(receive.events)
            deliver(receive.tensor, landed)
        except unless_interrupt(Exception) as error:
            receive.finish(error)
        else:
            receive.finish()
        with self._lock:
            self._delivering.popleft()

    def _accept(self, receive: Receive, landed: Tensor, source: wire.Wire, serial: int) -> None:
        increment_version(receive.tensor)  # A backward pass must notice a write that is under way, too.
        with self._lock:
            if cause := self.status.gone.get(source.peer):
                raise PeerError(cause)
            try:
                self._landing[source.peer, serial] = (receive, landed, source.channel.receive_bulk(landed, serial))
            except unless_interrupt(ConnectionError):
                raise PeerError(connection_lost(source.peer)) from None
        source.send(wire.ACCEPT, serial=serial)

    def on_sent(self, peer: int, serial: int, fault: bytes) -> None:
        receive, landed, finish = self._landing[peer, serial]
        try:
            finish()  # No real wait: the payload came ahead of this frame.
            if fault:
                raise CommError(f"the send failed on the peer: {fault.decode(errors='replace')}")
            self._deliver(receive, landed)
        except unless_interrupt(Exception) as error:
            receive.finish(error)
        with self._lock:
            del self._landing[peer, serial]

    def remove(self, receive: Receive) -> bool:
        with self._lock:
            if was_posted := receive.is_posted:
                receive.is_posted = False
                _remove(self._posted, (receive.key, receive.call.peer), receive)
            return was_posted

    @uninterrupted
    def obstacle(self, receive: Receive) -> str:
        peers = name_ranks(receive.peers)
        if receive.is_posted:
            has = "have" if receive.peers[1:] else "has"
            return f"{peers} {has} sent nothing with this tag{self.other_tags(receive)}"
        if receive in self._delivering.copy():
            return f"the message from {peers} has come, but the stream's earlier work is still running"
        return f"the message from {peers} is still arriving"

    def other_tags(self, receive: Receive) -> str:
        """The end of a sentence about a receive that has no message."""
        ending = ""
        for peer in receive.peers:
            if tags := sorted({tag for group, tag in self.unclaimed(peer) if group == receive.key[0]}):
                listed = ", ".join(f"tag {tag}" for tag in tags[:8])
                ending += f", but messages from rank {peer} are waiting under {listed}"
        return ending

    def _review(self, receive: Receive) -> None:
        """Strike out the peers from which a posted receive can get nothing more, and fail it if none is left."""
        group = receive.key[0]
        if left := [peer for peer in receive.peers if not self.status.refusal(group, peer)]:
            receive.peers = left
        else:
            self.remove(receive)
            receive.finish(PeerError(f"{self.status.refusal(group, receive.peers[0])}{self.other_tags(receive)}"))

    def on_leave(self, group: int) -> None:
        """A peer has left the group, or this rank has."""
        with self._lock:
            for receive in self.unmatched(group):
                self._review(receive)

    def on_gone(self, peer: int, cause: str) -> None:
        """Fail every receive that the peer might have served, even one whose transfer is under way."""
        with self._lock:
            unmatched = [receive for queue in self._posted.values() for receive in queue if peer in receive.peers]
            for receive in unmatched:
                self.remove(receive)
            landings = [self._landing.pop(key)[0] for key in list(self._landing) if key[0] == peer]
        for receive in unmatched:
            receive.finish(PeerError(cause))
        for receive in landings:
            receive.finish(PeerError(f"{cause}; the buffer may be partly written"))

    def arriving(self) -> list[Receive]:
        with self._lock:
            return [*self._delivering, *(receive for receive, _, _ in self._landing.values())]

    def unmatched(self, group: int) -> list[Receive]:
        with self._lock:
            return [receive for queue in self._posted.values() for receive in queue if receive.key[0] == group]

    def unclaimed(self, peer: int) -> list[wire.Key]:
        """The key of each message from the peer that no receive has asked for."""
        with self._lock:
            return [key for (key, source), queue in self._arrived.items() if source == peer for _ in queue]


def _remove(queues: _Queues[_Item], address: tuple[wire.Key, int | None], item: _Item) -> None:
    """Empty queues go, or memory would grow with every tag ever used."""
    queues[address].remove(item)
    if not queues[address]:
        del queues[address]
