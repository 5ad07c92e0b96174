"""A checked group: its members, their messages over the links to each peer, and the order of their collectives."""

from __future__ import annotations

import hashlib
import time
import weakref
from collections.abc import Sequence

from torch import Tensor

from ...dispatcher.errors import ArgumentValueError
from ...dispatcher.signals import unless_interrupt
from .checks.arguments import check_input, check_output
from .checks.signature import Signature
from .checks.waits import note_caller
from .collectives.collective import Plan
from .collectives.on_gloo import GlooRunner
from .collectives.sequencer import CollectiveRequest, Sequencer
from .errors import Call
from .members import Members
from .request import Request
from .staging import host_copy
from .transport import wire
from .transport.connections import Transport
from .transport.inbox import new_receive, post_to_any

_DESTROYED = "the process group was destroyed"


class CheckedGroup(Members):
    def __init__(self, name: str, ranks: Sequence[int], global_rank: int, timeout: float, transport: Transport) -> None:
        super().__init__(name, ranks, global_rank, timeout)
        self.transport = transport
        self.key = transport.new_key(name, ranks)
        self._id = int.from_bytes(hashlib.blake2b(self.key.encode(), digest_size=8).digest(), "little")
        self._links = [transport.links[peer] for peer in self.peers]
        members = weakref.proxy(self)  # In a cycle, gloo's threads and files would last until a collection.
        self.collectives = Sequencer(members, self._id, transport, GlooRunner(members, transport, self.key))
        note_caller()

    def send(self, call: Call, tensor: Tensor) -> Request:
        assert call.peer is not None and call.tag is not None
        note_caller()
        if is_copy := not check_input(call, tensor):
            tensor = host_copy(tensor)
        return self.transport.links[call.peer].outbox.send(call, (self._id, call.tag), tensor, self.timeout, is_copy)

    def receive(self, call: Call, tensor: Tensor) -> Request:
        assert call.tag is not None
        note_caller()
        if not (packed := check_input(call, tensor)):
            check_output(call, tensor)
        receive = new_receive(call, (self._id, call.tag), tensor, packed, self.timeout)
        if call.peer is not None:
            self.transport.links[call.peer].inbox.post(receive)
        elif self._links:
            post_to_any([link.inbox for link in self._links], receive)
        else:
            raise call.error(ArgumentValueError, "the group has no other rank to receive from")
        return receive

    def barrier(self, call: Call, signature: Signature, timeout: float = 0.0) -> Request:
        note_caller()
        return self.collectives.enter(CollectiveRequest(call, self.collectives, signature, timeout=timeout), True)

    def run(self, call: Call, plan: Plan, blocking: bool, timeout: float) -> Request:
        """Start a collective. If this rank's arguments are bad, the others hear of it and raise too."""
        note_caller()
        try:
            request = CollectiveRequest(call, self.collectives, *plan(call, self), timeout)
        except unless_interrupt(Exception) as caught:
            error = call.wrap(caught)
            self.barrier(call, Signature(call.verb, refusal=(self.global_rank, error.args[0]))).observed = True
            raise error from error.__cause__
        return self.collectives.enter(request, blocking)

    # A group ends in three steps. Several groups take each step together, so that none waits for another.

    def leave(self) -> list[str]:
        """Tell the other ranks to expect nothing new. Returns the calls that this strands."""
        stranded = dict.fromkeys(receive for link in self._links for receive in link.inbox.unmatched(self._id))
        calls = _disown(list(stranded))
        for link in self._links:
            link.inbox.refuse(self._id, _DESTROYED)
        for link in self._links:
            link.wire.send(wire.LEAVE, self._id)
        return calls

    def flush(self, deadline: float) -> None:
        """Wait for whatever can still end well, until `time.monotonic()` reaches the deadline."""
        arriving = [receive for link in self._links for receive in link.inbox.arriving() if receive.key[0] == self._id]
        for request in (*self._outgoing(), *arriving):
            request.await_end(max(deadline - time.monotonic(), 0.0))

    def close(self) -> list[str]:
        """Release the group's threads and connections. Returns the calls that this strands."""
        calls = _disown(self._outgoing())
        for link in self._links:
            link.outbox.refuse(self._id, _DESTROYED)
        self.collectives.close()
        return calls

    def _outgoing(self) -> list[Request]:
        offers = [offer for link in self._links for offer in link.outbox.pending(self._id)]
        return [*self.collectives.pending(), *offers]


def _disown(requests: Sequence[Request]) -> list[str]:
    """The calls of requests that are reported as stranded, and so need no warning of their own."""
    for request in requests:
        request.observed = True
    return [str(request.call) for request in requests]
