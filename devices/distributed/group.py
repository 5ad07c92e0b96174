"""A checked group: its members, their messages over the links to each peer, and the order of their collectives."""

from __future__ import annotations

import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from ...dispatcher.errors import ArgumentTypeError, ArgumentValueError
from ...dispatcher.signals import unless_interrupt
from .account import ddp, drift
from .account.calls import farewell, issue
from .checks.arguments import check_input, check_output, one
from .checks.signature import Signature, hash_of, types_of
from .checks.waits import note_caller
from .collectives.collective import Collective, Plan
from .collectives.on_gloo import GlooRunner
from .collectives.on_memory import MemoryRunner
from .collectives.sequencer import CollectiveRequest, Sequencer
from .errors import Call
from .members import Members
from .request import Request
from .staging import host_copy, is_watchable
from .transport import regions, wire
from .transport.connections import Transport
from .transport.gloo import GlooChannel
from .transport.inbox import Receive
from .transport.peer_status import DESTROYED
from .transport.shared import SharedChannel


class CheckedGroup(Members):
    def __init__(
        self,
        name: str,
        ranks: Sequence[int],
        global_rank: int,
        timeout: float,
        transport: Transport,
        in_place_of_gloo: bool,
    ) -> None:
        super().__init__(name, ranks, global_rank, timeout)
        self.transport = transport
        self.key = transport.new_key(name, ranks)
        self._id = int(hash_of(self.key), 16)
        self._inbox, self._links = transport.inbox, [transport.links[peer] for peer in self.peers]
        members = weakref.proxy(self)  # In a cycle, gloo's threads and files would last until a collection.
        self.shares_memory = regions.serve_all(transport.pairs, self.peers, in_place_of_gloo)
        runner = (
            MemoryRunner(members, self._id, {ranks.index(peer): transport.shared[peer] for peer in self.peers})
            if self.shares_memory
            else GlooRunner(members, transport, self.key)
        )
        self.collectives = Sequencer(members, self._id, transport, runner)
        ddp.follow()
        transport.replicas.follow(name, self.peers)
        note_caller()

    def channels(self) -> dict[int | str, str]:
        links: dict[int | str, str] = {link.peer: link.wire.channel.name for link in self._links}
        return links | {"collectives": (SharedChannel if self.shares_memory else GlooChannel).name}

    def send(self, call: Call, tensors: Sequence[Tensor], eager: bool) -> Request:
        """If `eager`, the send of a small message does not wait for its receive."""
        assert call.peer is not None and call.tag is not None
        tensor, packed = _message(call, tensors, check_input)
        issued = issue(Signature("send", types_of(tensor), None, None, call.peer), self.name, self.ranks, call.tag)
        key, outbox = (self._id, call.tag), self.transport.links[call.peer].outbox
        return outbox.send(call, issued, key, tensor if packed else host_copy(tensor), self.timeout, not packed, eager)

    def receive(self, call: Call, tensors: Sequence[Tensor]) -> Request:
        assert call.tag is not None
        tensor, packed = _message(call, tensors, check_output)
        if not is_watchable(tensor):
            tensor = tensor.data  # Autograd may have saved another slice of the buffer, and must not see this write.
        elif tensor.requires_grad:
            tensor = tensor.detach()
        if not self.peers:
            raise call.error(ArgumentValueError, "the group has no other rank to receive from")
        issued = issue(Signature("recv", types_of(tensor), None, call.peer), self.name, self.ranks, call.tag)
        receive = Receive(call, issued, (self._id, call.tag), tensor, packed, self.timeout, self._inbox)
        self._inbox.post(receive, self.peers if call.peer is None else [call.peer])
        return receive

    def run(self, call: Call, plan: Plan, blocking: bool = False, timeout: float = 0.0) -> Request:
        """Start a collective. If this rank's arguments are bad, the others hear of it and raise too."""
        note_caller()
        try:
            request = CollectiveRequest(call, self.collectives, plan(self), timeout)
        except unless_interrupt(Exception) as caught:
            error = call.wrap(caught)
            self.barrier(call, refusal=(self.global_rank, error.args[0])).observed = True
            raise error from error.__cause__
        request.issued = issue(request.signature, self.name, self.ranks, None, blocking, request.splits)
        return self.collectives.enter(request, blocking)

    def barrier(self, call: Call, timeout: float = 0.0, blocking: bool = False, **fields: Any) -> Request:
        """Start a collective that only compares signatures: the call's verb, and these fields."""
        return self.run(call, lambda _: Collective(Signature(call.verb, **fields)), blocking, timeout)

    # A group ends in three steps. Several groups take each step together, so that none waits for another.

    def leave(self) -> list[str]:
        """Tell the other ranks to expect nothing new. Returns the calls that this strands."""
        drift.end(self.name)
        calls, reason = _disown(self._inbox.unmatched(self._id)), farewell().encode(errors="replace")
        self.transport.status.destroyed.add(self._id)
        self._inbox.on_leave(self._id)
        for link in self._links:
            link.wire.send(wire.LEAVE, self._id, data=reason)
        return calls

    def flush(self, deadline: float) -> None:
        """Wait for whatever can still end well, until `time.monotonic()` reaches the deadline."""
        arriving = [receive for receive in self._inbox.arriving() if receive.key[0] == self._id]
        for request in (*self._outgoing(), *arriving):
            request.await_end(max(deadline - time.monotonic(), 0.0))

    def close(self) -> list[str]:
        """Release the group's threads and connections. Returns the calls that this strands."""
        calls = _disown(self._outgoing())
        for link in self._links:
            link.outbox.refuse(self._id, DESTROYED)
        self.collectives.close()
        return calls

    def _outgoing(self) -> list[Request]:
        offers = [offer for link in self._links for offer in link.outbox.pending(self._id)]
        return [*self.collectives.pending(), *offers]


def _message(call: Call, tensors: Sequence[Tensor], check: Callable[[Tensor], bool]) -> tuple[Tensor, bool]:
    """The tensor of a send or a receive, and whether it is packed."""
    note_caller()
    try:
        return (tensor := one(tensors)), check(tensor)
    except (ArgumentTypeError, ArgumentValueError) as error:
        raise call.wrap(error) from None


def _disown(requests: Sequence[Request]) -> list[str]:
    """The calls of requests that are reported as stranded, and so need no warning of their own."""
    for request in requests:
        request.observed = True
    return [str(request.call) for request in requests]
