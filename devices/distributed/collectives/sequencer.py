"""A group's collectives, in order. For each, the ranks swap signatures, and it runs only if they agree.

The caller's thread sends this rank's join, and a job thread does the rest: it waits for the joins of the others,
compares them, and runs the executor. A collective with no executor is a barrier, for which the swap alone will do.
"""

from __future__ import annotations

import threading
from collections.abc import Mapping
from functools import partial

from torch import Tensor

from ....dispatcher.signals import unless_interrupt
from ....dispatcher.torch_private import in_dispatch_mode
from .. import streams
from ..account import wording
from ..account.calls import Issued
from ..account.lines import Row
from ..account.sites import Origin
from ..checks import agreement
from ..checks.agreement import Join
from ..checks.signature import abridge, encode
from ..checks.waits import BRIEF_TIMEOUT, Need
from ..errors import Call, CommError, CommTimeoutError, DeadlockError, MismatchError, PeerError, name_ranks
from ..job_thread import JobThread
from ..members import Members
from ..polling import GRACE
from ..request import LONGEST_WAIT, Request
from ..signals import uninterrupted
from ..transport import wire
from ..transport.connections import Transport
from ..transport.peer_status import Abandonment
from .collective import NOTHING, Collective, Executor, Parts
from .on_gloo import GlooRunner
from .on_memory import MemoryRunner
from .pending_writes import PendingWrites

_PROMPT = 0.005  # Seconds that the caller of a small collective waits for the others, before the job thread does.


class CollectiveRequest(Request):
    """Its job keeps the timeout, so waiting for it needs none."""

    join: Join
    issued: Issued

    def __init__(self, call: Call, sequencer: Sequencer, collective: Collective, timeout: float) -> None:
        super().__init__(call, LONGEST_WAIT)
        self.sequencer, self.faults = sequencer, sequencer.faults
        self.signature, self.executor, self.splits = collective
        self.number = 0  # Until it has joined. The group's first collective is number 1.
        self.limit = timeout or sequencer.group.timeout
        self.gives_up = bool(timeout) or self.limit <= BRIEF_TIMEOUT
        self.events = streams.record([*self.executor.inputs, *self.executor.outputs]) if self.executor else []
        self.inputs: list[Tensor] | None = None  # Staged already.
        self.deadlock: str | None = None

    def need(self) -> Need | None:
        if self.done or self.sequencer.abandoned() or not (absent := self.sequencer.absent(self)):
            return None
        call = abridge(str(self.signature)) + self.sequencer.group.qualifier()
        return Need(call, tuple(absent), False, wording.where(self.issued.origin), self.gives_up)

    def explain(self, ask: bool, is_deadlock: bool) -> list[str]:
        return self.sequencer.explain(self, ask, is_deadlock)

    def break_deadlock(self, cause: str, reporter: int) -> None:
        if self.sequencer.absent(self):
            self.reporter = reporter
            self.deadlock = cause
            self.sequencer.give_up(cause, is_deadlock=True)

    def obstacle(self) -> str:
        absent = self.sequencer.absent(self)
        return f"{name_ranks(absent)} did not arrive" if absent else "the collective is under way"


class Sequencer:
    def __init__(self, group: Members, group_id: int, transport: Transport, runner: GlooRunner | MemoryRunner) -> None:
        self.group, self.runner = group, runner
        self._id, self._peers = group_id, group.peers
        self._transport, self._status = transport, transport.status
        self.faults = transport.status.faults
        self._history = self.faults.histories[group_id]
        self._links = {group.ranks.index(peer): transport.links[peer] for peer in group.peers}
        self._ordering = threading.Lock()
        self._joined = 0
        self._pending: dict[CollectiveRequest, None] = {}  # In order.
        self._writes = PendingWrites()
        self._jobs = JobThread(f"collectives of group {group.name}")
        self._held: CollectiveRequest | None = None  # Its job is not queued yet.

    def absent(self, request: CollectiveRequest) -> list[int]:
        return self._status.absent(self._id, self._peers, request.number)

    def abandoned(self) -> Abandonment | None:
        """Why the group's collectives are over, if they are."""
        return self._status.abandoned.get(self._id)

    def give_up(self, cause: str, *, is_deadlock: bool = False) -> None:
        self._status.on_give_up(self._id, Abandonment(cause, is_deadlock))
        for link in self._links.values():
            link.wire.send(wire.GIVE_UP, self._id, tag=is_deadlock, text=abridge(cause).encode())

    def explain(self, request: CollectiveRequest, ask: bool, is_deadlock: bool) -> list[str]:
        origins = self._origins(request, self._status.joins(self._id, self._peers, request.number))
        absent = self.absent(request) if request.number else self._peers
        departed = self._status.departed(self._id, absent)
        if request.reporter is None:
            request.reporter = min(origins.keys() - self._status.gone.keys())
        return self.faults.explain(self._id, origins, departed, absent if ask else (), is_deadlock)

    def _origins(self, request: CollectiveRequest, joins: Mapping[int, Join]) -> dict[int, Origin]:
        others = {peer: join.origin for peer, join in joins.items() if join.origin}
        return others | {self.group.global_rank: request.issued.origin}

    def pending(self) -> list[CollectiveRequest]:
        return list(self._pending.copy())

    def close(self) -> None:
        if self._pending:
            self.give_up(f"rank {self.group.global_rank} has exited, or destroyed the group")
        if self.runner.is_running:
            self.runner.sever()
        self._jobs.close(GRACE)
        self.runner.close()
        self.faults.histories.pop(self._id, None)

    @uninterrupted
    def enter(self, request: CollectiveRequest, blocking: bool) -> Request:
        """If `blocking`, the caller is about to wait, so nothing can change the inputs before the request is done."""
        if abandoned := self.abandoned():
            self._conclude(request, _are_over(abandoned))
            return request
        signature = encode(request.signature)
        splits = agreement.encode_splits(request.splits) if request.splits else b""
        try:
            with self._ordering:
                self._queue_held()
                parts = self._prepare(request, blocking)
                request.join = Join(signature, splits, parts[self.group.rank] if parts else None, None)
                self._joined = request.number = self._joined + 1
                self._pending[request] = None
                self._held = request
                header = wire.JOIN, self._id, bool(parts), len(signature), signature + splits
                for index, link in self._links.items():
                    link.wire.send(*header, parts[index] if parts else NOTHING, request.issued)
            if blocking and len(self._pending) == 1:
                self._try_on_the_spot(request)
        finally:
            with self._ordering:
                self._queue_held()
        return request

    def _queue_held(self) -> None:
        held, self._held = self._held, None
        if held is not None and not held.done:
            self._writes.add(held, held.executor.outputs if held.executor else ())
            self._jobs.submit(partial(self._run_job, held))

    def _prepare(self, request: CollectiveRequest, blocking: bool) -> Parts | None:
        """Read now what is safe to read now, and return the data that goes with the signature."""
        executor = request.executor
        if executor and not (self._pending and self._writes.touch([*executor.inputs, *executor.outputs])):
            if executor.inline or (executor.inputs and not blocking):
                streams.wait_for(request.events)  # This may not be the caller's thread.
            if not blocking:
                request.inputs = executor.staged_inputs(copy=True)
            if executor.inline:
                return executor.inline.pack()
        return None

    def _try_on_the_spot(self, request: CollectiveRequest) -> None:
        """Spare a blocking call two switches of thread, if the others come promptly and agree."""
        own, executor = request.join, request.executor
        runner = self.runner if isinstance(self.runner, MemoryRunner) and not request.events else None
        # A mode must see the same ops every time, however prompt the others are: checkpointing counts them.
        if (executor and own.data is None and not runner) or in_dispatch_mode():
            return
        joins = self._status.await_joins(self._id, self._peers, request.number, _PROMPT)
        if joins is None or self.abandoned() or (not executor and self._transport.inbox.arriving()):
            return
        joins[self.group.global_rank] = own
        if self._disagreement(request, joins):
            return
        # If this is interrupted, the job thread does it all again from the joins, or goes on where the runner stopped.
        with self._ordering:
            try:
                if self._held is request and (
                    not executor
                    or self._combine(executor, joins)
                    or (runner and runner.try_to_run(executor, request.inputs))
                ):
                    self._conclude(request, None)
                    self._compare_lines(request, joins)
            except unless_interrupt(Exception):
                return

    def _combine(self, executor: Executor, joins: Mapping[int, Join]) -> bool:
        """Write the outputs from the data of the joins. False if some rank has sent none, so that a mover must run."""
        parts = [data for rank in self.group.ranks if (data := joins[rank].data) is not None]
        if executor.inline is None or len(parts) < self.group.size:
            return False
        executor.inline.combine(parts)
        return True

    def _disagreement(self, request: CollectiveRequest, joins: Mapping[int, Join]) -> str | None:
        account = agreement.compare_signatures(joins)
        if account or not request.splits:
            return account
        return agreement.compare_encoded_splits(self.group.ranks, *[joins[rank].splits for rank in self.group.ranks])

    def _conclude(self, request: CollectiveRequest, error: Exception | None) -> None:
        self._pending.pop(request, None)
        self._writes.remove(request)
        request.finish(error, ask=isinstance(error, CommTimeoutError) and not isinstance(error, DeadlockError))
        request.executor = request.inputs = None  # The caller may keep the request for long.
        self._status.forget_joins(self._id, self._peers, request.number)

    def _compare_lines(self, request: CollectiveRequest, joins: Mapping[int, Join]) -> None:
        key = request.issued.site.key
        for join in joins.values():
            if join.origin and join.origin.site.key != key:
                swap = self._history.add(Row(request.number, request.signature, self._origins(request, joins)))
                if swap and self.group.global_rank in swap.ranks:
                    wording.warn(swap.report, request.issued.site)
                return
        self._history.add_shared(key)

    # These run on the job thread.

    def _run_job(self, request: CollectiveRequest) -> None:
        executor = request.executor
        try:
            joins = self._agree(request)
            self._compare_lines(request, joins)
            streams.wait_for(request.events)
            if executor is None:
                self._await_arrivals()
            elif not self._combine(executor, joins):
                self._execute(request, executor)
        except unless_interrupt(Exception) as error:
            self._conclude(request, error)
        else:
            self._conclude(request, None)

    def _agree(self, request: CollectiveRequest) -> dict[int, Join]:
        joins = self._status.await_joins(self._id, self._peers, request.number, request.limit)
        if request.deadlock:
            raise DeadlockError(request.deadlock)
        if joins is None:
            raise self._absence(request)
        joins[self.group.global_rank] = request.join
        if account := self._disagreement(request, joins):
            raise MismatchError(f"the ranks disagree: {account}")
        if abandoned := self.abandoned():
            raise _are_over(abandoned)
        return joins

    def _absence(self, request: CollectiveRequest) -> CommError:
        absent, abandoned = self.absent(request), self.abandoned()
        if abandoned and abandoned.is_deadlock:  # It explains whatever the peers have done since.
            return DeadlockError(abandoned.cause)
        if departures := self._status.departures(self._id, absent):
            return PeerError("; ".join(departures))
        if abandoned:
            return CommTimeoutError(abandoned.cause)
        cause = f"timed out after {request.limit:g} s: {name_ranks(absent or self._peers)} did not arrive"
        # A latecomer would take the next collective for this one, so there can be no next one.
        self.give_up(f"{request.call} {cause}")
        return CommTimeoutError(f"{cause}; a timeout ends the group's collectives")

    def _await_arrivals(self) -> None:
        """After a barrier, whatever was both sent and posted before it is in its buffer."""
        for receive in self._transport.inbox.arriving():
            if set(receive.peers) <= set(self._peers):
                receive.ends_within(self.group.timeout)

    def _execute(self, request: CollectiveRequest, executor: Executor) -> None:
        try:
            self.runner.run(executor, request.inputs, partial(self._status.await_failure, self._id, self._peers, 0))
        except unless_interrupt(Exception) as error:
            raise self._diagnose(request.call, error) from error

    def _diagnose(self, call: Call, error: Exception) -> CommError:
        """Gloo names an address at best. The links know which rank has gone, or has stopped."""
        kind: type[CommError] = PeerError
        silent = [] if self._status.losses(self._id, self._peers) else self._transport.silent(self._peers)
        if silent:
            kind, cause = CommTimeoutError, f"timed out: {name_ranks(silent)} joined it, but has stopped answering"
        else:
            self._status.await_failure(self._id, self._peers, GRACE / 2)
            abandoned = self.abandoned()
            cause = "; ".join(self._status.losses(self._id, self._peers)) or (abandoned.cause if abandoned else "")
        self.give_up(cause or f"{call} failed: {error}")
        self.runner.sever()
        return (kind if cause else CommError)(f"{cause or error}; outputs may be partly written")


def _are_over(abandoned: Abandonment) -> PeerError:
    return PeerError(f"the group's collectives are over: {abandoned.cause}")
