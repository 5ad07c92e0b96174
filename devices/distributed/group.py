"""A checked group. Its members describe each collective to one another, and run it only if they agree."""

from __future__ import annotations

import contextlib
import ctypes
import hashlib
import threading
import time
from collections.abc import Sequence
from datetime import timedelta
from functools import partial

import torch.distributed as c10d
from torch import Tensor

from ...dispatcher.errors import ArgumentValueError, PyboostError
from ...dispatcher.torch_private import in_dispatch_mode, unprofiled
from . import streams
from .checks import agreement
from .checks.arguments import check_input, check_output
from .checks.waits import BRIEF_TIMEOUT, Need, note_caller
from .collectives.collective import Collective, Plan
from .errors import Call, CommError, CommTimeoutError, DeadlockError, MismatchError, PeerError, name_ranks
from .job_thread import JobThread
from .members import Members
from .polling import GRACE
from .request import LONGEST_WAIT, Request, failed
from .signals import uninterrupted
from .staging import abridge, host_copy, share_storage
from .transport import wire
from .transport.connections import Transport
from .transport.inbox import new_receive, post_to_any
from .transport.peer_status import Join

_POLL = timedelta(seconds=0.5)
_PROMPT = 0.005  # Seconds that the caller of a small collective waits for the others, before the job thread does.
_DESTROYED = "the process group was destroyed"


class CollectiveRequest(Request):
    """A collective. Its job keeps the timeout, so waiting for it needs none."""

    __slots__ = ("_collective", "_deadlock", "_gives_up", "_group", "_inputs", "_join", "_number")

    def __init__(self, call: Call, group: CheckedGroup, collective: Collective | None, timeout: float) -> None:
        super().__init__(call, LONGEST_WAIT)
        self._group, self._collective = group, collective
        self._gives_up = bool(timeout) or group.timeout <= BRIEF_TIMEOUT
        self._inputs: list[Tensor] | None = None  # Staged already.
        self._deadlock: str | None = None
        self._join: Join
        self._number: int

    def _absent(self) -> list[int]:
        return self._group.absent(self._number)

    def need(self) -> Need | None:
        if self.done or self._gives_up or self._group.abandoned() or not (absent := self._absent()):
            return None
        return Need(self._join.description + self._group.qualifier(), tuple(absent))

    def break_deadlock(self, cause: str) -> None:
        if self._absent():
            self._deadlock = cause
            self._group.give_up(cause)

    def obstacle(self) -> str:
        absent = self._absent()
        return f"{name_ranks(absent)} did not arrive" if absent else "the collective is under way"


class CheckedGroup(Members):
    def __init__(self, name: str, ranks: Sequence[int], global_rank: int, timeout: float, transport: Transport) -> None:
        super().__init__(name, ranks, global_rank, timeout)
        self.transport = transport
        self.key = transport.new_key(name, ranks)
        self._id = int.from_bytes(hashlib.blake2b(self.key.encode(), digest_size=8).digest(), "little")
        self._status = transport.status
        self._links = [transport.links[peer] for peer in self.peers]
        self._ordering = threading.Lock()
        self._joined = 0
        self._pending: dict[CollectiveRequest, None] = {}  # In order.
        self._jobs: JobThread | None = None
        self._held: tuple[CollectiveRequest, float] | None = None  # With its timeout. Its job is not queued yet.
        self._backend: c10d.ProcessGroup | None = None
        self._running = False
        note_caller()

    def send(self, call: Call, tensor: Tensor) -> Request:
        assert call.peer is not None and call.tag is not None
        note_caller()
        packed = check_input(call, tensor)
        outbox = self.transport.links[call.peer].outbox
        return outbox.send(
            call, (self._id, call.tag), tensor if packed else host_copy(tensor), self.timeout, not packed
        )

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

    def barrier(self, call: Call, description: str = "barrier", timeout: float = 0.0) -> Request:
        note_caller()
        return self._enter(call, description, None, True, timeout)

    def run(self, call: Call, plan: Plan, blocking: bool, timeout: float) -> Request:
        """Start a collective. If this rank's arguments are bad, the others hear of it and raise too.

        If `blocking`, the caller is about to wait, so nothing can change the inputs before the collective is over.
        """
        note_caller()
        try:
            collective = plan(call, self)
            if events := streams.record([*collective.inputs, *collective.outputs]):
                collective = collective._replace(events=events)
        except Exception as caught:
            error = call.wrap(caught)
            # No two ranks give the same refusal, and none reads like a real collective.
            self.barrier(call, f"{call.verb}, which rank {self.global_rank} refused ({error.args[0]})").observed = True
            raise error from error.__cause__
        return self._enter(call, collective.description, collective, blocking, timeout)

    def connect(self) -> c10d.ProcessGroup:
        """The backend for collectives. Making it blocks in gloo, so every member must be known to be coming."""
        if self._backend is None:
            self._backend = self.transport.connect(self.key, self.rank, self.size, self.timeout)
        return self._backend

    def absent(self, number: int) -> list[int]:
        return self._status.absent(self._id, self.peers, number)

    def abandoned(self) -> str | None:
        """Why the group's collectives are over, if they are."""
        return self._status.abandoned.get(self._id)

    def give_up(self, cause: str) -> None:
        self._status.on_give_up(self._id, cause)
        self._tell(wire.GIVE_UP, abridge(cause))

    @uninterrupted
    def _enter(
        self, call: Call, description: str, collective: Collective | None, blocking: bool, timeout: float
    ) -> Request:
        if cause := self.abandoned():
            return failed(call, call.error(PeerError, f"the group's collectives are over: {cause}"))
        request = CollectiveRequest(call, self, collective, timeout)
        try:
            with self._ordering:
                self._queue_held()
                data = b"" if collective is None else self._prepare(request, collective, blocking)
                self._joined += 1
                request._number, request._join = self._joined, Join(abridge(description), data)
                self._pending[request] = None
                self._held = request, timeout or self.timeout
                self._tell(wire.JOIN, *request._join)
            if blocking and len(self._pending) == 1:
                self._try_on_the_spot(request)
        finally:
            with self._ordering:
                self._queue_held()
        return request

    def _queue_held(self) -> None:
        held, self._held = self._held, None
        if held is not None and not held[0].done:
            self._jobs = self._jobs or JobThread(f"collectives of {self.name}")
            self._jobs.submit(partial(self._run_job, *held))

    def _try_on_the_spot(self, request: CollectiveRequest) -> None:
        """Spare an inline collective two switches of thread, if the others come promptly and agree."""
        collective, own = request._collective, request._join
        # A mode must see the same ops every time, however prompt the others are: checkpointing counts them.
        if not (collective and collective.inline and own.data) or in_dispatch_mode():
            return
        joins = self._status.await_joins(self._id, self.peers, request._number, _PROMPT)
        if joins is None or self.abandoned():
            return
        joins[self.global_rank] = own
        if all(join.data and join.description == own.description for join in joins.values()):
            # It reads only the joins. So if this is interrupted, the job thread can do it all again.
            with self._ordering, contextlib.suppress(Exception):
                if self._held is not None and self._held[0] is request:
                    collective.inline.combine([joins[rank].data for rank in self.ranks])
                    self._conclude(request, None)

    def _prepare(self, request: CollectiveRequest, collective: Collective, blocking: bool) -> bytes:
        """Read now what is safe to read now, and return the data that goes with the description."""
        if not (self._pending and self._will_write([*collective.inputs, *collective.outputs])):
            if collective.inline or (collective.inputs and not blocking):
                streams.wait_for(collective.events)  # This may not be the caller's thread.
            if not blocking:
                request._inputs = collective.staged_inputs(copy=True)
            if collective.inline:
                return collective.inline.pack()
        return agreement.encode_splits(collective.splits) if collective.splits else b""

    def _will_write(self, tensors: Sequence[Tensor]) -> bool:
        earlier = [request._collective for request in self._pending.copy()]
        return share_storage(tensors, [output for collective in earlier if collective for output in collective.outputs])

    def _tell(self, kind: int, text: str = "", data: bytes = b"") -> None:
        for link in self._links:
            link.wire.send(kind, self._id, 0, 0, text.encode(), data)

    # These run on the job thread.

    def _run_job(self, request: CollectiveRequest, timeout: float) -> None:
        collective, error = request._collective, None
        try:
            joins = self._agree(request, timeout)
            streams.wait_for(collective.events if collective else ())
            if collective is None:
                self._await_arrivals()
            elif collective.inline and all(join.data for join in joins.values()):
                collective.inline.combine([joins[rank].data for rank in self.ranks])
            else:
                unprofiled(self._run_natively, request, collective)
        except Exception as caught:
            error = request.call.wrap(caught)
        self._conclude(request, error)

    def _conclude(self, request: CollectiveRequest, error: PyboostError | None) -> None:
        self._pending.pop(request, None)
        request.finish(error)
        request._collective = request._inputs = None  # The caller may keep the request for long.
        self._status.forget_joins(self._id, self.peers, request._number)

    def _agree(self, request: CollectiveRequest, timeout: float) -> dict[int, Join]:
        call, collective = request.call, request._collective
        joins = self._status.await_joins(self._id, self.peers, request._number, timeout)
        if request._deadlock:
            raise call.error(DeadlockError, request._deadlock)
        if joins is None:
            raise self._absence(call, request._absent(), timeout)
        joins[self.global_rank] = request._join
        account = agreement.compare_descriptions(joins)
        if not account and collective and collective.splits:
            account = agreement.compare_splits(self.ranks, joins)
        if account:
            raise call.error(MismatchError, f"the ranks disagree: {account}")
        if cause := self.abandoned():
            raise call.error(PeerError, f"the group's collectives are over: {cause}")
        return joins

    def _absence(self, call: Call, absent: list[int], timeout: float) -> PyboostError:
        abandoned = self.abandoned()
        if abandoned and abandoned.startswith("deadlock"):  # It explains whatever the peers have done since.
            return call.error(DeadlockError, abandoned)
        if departures := self._status.departures(self._id, absent):
            return call.error(PeerError, "; ".join(departures))
        if abandoned:
            return call.error(CommTimeoutError, abandoned)
        cause = f"timed out after {timeout:g} s: {name_ranks(absent or self.peers)} did not arrive"
        # A latecomer would take the next collective for this one, so there can be no next one.
        self.give_up(f"{call} {cause}")
        return call.error(CommTimeoutError, f"{cause}; a timeout ends the group's collectives")

    def _await_arrivals(self) -> None:
        """After a barrier, whatever was both sent and posted before it is in its buffer."""
        for link in self._links:
            for receive in link.inbox.arriving():
                receive.ends_within(self.timeout)

    def _run_natively(self, request: CollectiveRequest, collective: Collective) -> None:
        self._running = True
        try:
            for work in collective.steps(self.connect(), request._inputs or collective.staged_inputs(copy=False)):
                self._await_work(work)
        except Exception as error:
            raise self._diagnose(request.call, error) from error
        finally:
            self._running = False

    def _await_work(self, work: c10d.Work) -> None:
        failure = False
        while True:
            try:
                work.wait(_POLL)  # Unlike a send's, a collective's wait may expire and do no harm.
                return
            except RuntimeError:
                if work.is_completed():
                    work.wait()
                    return
            if failure:
                # Gloo never wakes a receive that was half done when its peer died, and freeing the backend
                # would wait for that thread. So it must not be freed, not even at exit.
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._backend))
                raise RuntimeError("the collective has stalled")
            failure = self._status.await_failure(self._id, self.peers, 0)

    def _diagnose(self, call: Call, error: Exception) -> PyboostError:
        """Gloo names an address at best. The links know which rank has gone, or has stopped."""
        kind: type[CommError] = PeerError
        silent = [] if self._status.losses(self._id, self.peers) else self.transport.silent(self.peers)
        if silent:
            kind, cause = CommTimeoutError, f"timed out: {name_ranks(silent)} joined it, but has stopped answering"
        else:
            self._status.await_failure(self._id, self.peers, GRACE / 2)
            cause = "; ".join(self._status.losses(self._id, self.peers)) or self.abandoned() or ""
        self.give_up(cause or f"{call} failed: {error}")
        self._sever()  # Wakes the ranks that are waiting for this one.
        return call.error(kind if cause else CommError, f"{cause or error}; outputs may be partly written")

    def _sever(self) -> None:
        if self._backend is not None:
            wire.sever(self._backend, [peer for peer in range(self.size) if peer != self.rank])

    # The end of the group.

    def leave(self) -> list[str]:
        """Tell the other ranks to expect nothing new. Returns the calls that this strands."""
        stranded = dict.fromkeys(receive for link in self._links for receive in link.inbox.unmatched(self._id))
        calls = _disown(list(stranded))
        for link in self._links:
            link.inbox.refuse(self._id, _DESTROYED)
        self._tell(wire.LEAVE)
        return calls

    def _offers(self) -> list[Request]:
        return [offer for link in self._links for offer in link.outbox.pending(self._id)]

    def flush(self, deadline: float) -> None:
        """Wait for whatever can still end well, until `time.monotonic()` reaches the deadline."""
        arriving = [receive for link in self._links for receive in link.inbox.arriving() if receive.key[0] == self._id]
        for request in (*self._pending.copy(), *self._offers(), *arriving):
            request.await_end(max(deadline - time.monotonic(), 0.0))

    def close(self) -> list[str]:
        """Release the group's threads and connections. Returns the calls that this strands."""
        collectives = list(self._pending.copy())
        calls = _disown([*collectives, *self._offers()])
        for link in self._links:
            link.outbox.refuse(self._id, _DESTROYED)
        if collectives:
            self.give_up(f"rank {self.global_rank} has exited, or destroyed the group")
        if self._running:
            self._sever()
        if self._jobs is not None:
            self._jobs.close(GRACE)
        self._backend = None
        return calls


def _disown(requests: Sequence[Request]) -> list[str]:
    """The calls of requests that are reported as stranded, and so need no warning of their own."""
    for request in requests:
        request.observed = True
    return [str(request.call) for request in requests]
