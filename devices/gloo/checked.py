"""A checked group. Its members describe each collective to one another, and run it only if they agree."""

from __future__ import annotations

import ctypes
import hashlib
import threading
from collections import deque
from collections.abc import Sequence
from datetime import timedelta
from functools import partial

import torch.distributed as c10d
from torch import Tensor

from ...dispatcher.errors import ArgumentValueError, PyboostError
from . import wire
from .errors import Call, CommError, CommTimeoutError, MismatchError, PeerError, name_ranks
from .group import Collective, Group
from .handle import LONGEST_WAIT, Handle, failed
from .job_thread import JobThread
from .tensors import abridge
from .transport import GRACE, Transport

_POLL = timedelta(seconds=0.5)


class CollectiveHandle(Handle):
    """A collective. Its job keeps the group's timeout, so waiting for it needs none."""

    __slots__ = ("_group",)
    _group: CheckedGroup

    def _obstacle(self) -> str:
        absent = self._group.absent()
        return f"{name_ranks(absent)} did not arrive" if absent else "the collective is under way"


class CheckedGroup(Group):
    checked = True

    def __init__(self, name: str, ranks: Sequence[int], global_rank: int, timeout: float, transport: Transport) -> None:
        super().__init__(name, ranks, global_rank, timeout)
        self._id = int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest(), "little")
        self._transport = transport
        self._global_rank = global_rank
        self._peers = [rank for rank in self.ranks if rank != global_rank]
        self._ordering = threading.Lock()
        self._pending: deque[CollectiveHandle] = deque()
        self._jobs: JobThread | None = None
        self._backend: c10d.ProcessGroup | None = None
        self._running = False

    def send(self, call: Call, tensor: Tensor, peer: int, tag: int, frozen: bool) -> Handle:
        outbox = self._transport.links[self.ranks[peer]].outbox
        return outbox.send(call, (self._id, tag), tensor, self.timeout, frozen)

    def receive(self, call: Call, tensor: Tensor, dense: bool, peer: int | None, tag: int) -> Handle:
        if peer is None:
            raise call.error(
                ArgumentValueError,
                "src=None is refused in checked mode, as no dead or absent peer could be named; "
                "give the source rank, or pass checked=False to init_process_group",
            )
        inbox = self._transport.links[self.ranks[peer]].inbox
        return inbox.receive(call, (self._id, tag), tensor, dense, self.timeout)

    def barrier(self, call: Call, description: str = "barrier", timeout: float = 0.0) -> Handle:
        return self._join(call, description, None, timeout)

    def run(self, call: Call, collective: Collective) -> Handle:
        return self._join(call, collective.description, collective)

    def excuse(self, verb: str, error: PyboostError) -> None:
        if self._rank >= 0 and not hasattr(error, "_excused"):
            error._excused = True  # type: ignore[attr-defined]  # It passes several layers on its way out.
            # Two ranks never give the same excuse, and no excuse reads like a real collective.
            excuse = f"{verb}, which rank {self._global_rank} refused ({error.args[0]})"
            self._join(Call(None, verb, self.place), excuse, None)._observed = True

    def connect(self) -> c10d.ProcessGroup:
        """The backend for collectives. Making it blocks in gloo, so every member must be known to be coming."""
        if self._backend is None:
            self._backend = self._transport.connect(self.name, self._rank, self.size(), self.timeout)
        return self._backend

    def absent(self) -> list[int]:
        return self._transport.status.absent(self._id, self._peers)

    def _join(self, call: Call, description: str, collective: Collective | None, timeout: float = 0.0) -> Handle:
        if cause := self._transport.status.abandoned.get(self._id):
            return failed(call, call.error(PeerError, f"the group's collectives are over: {cause}"))
        description = abridge(description)
        handle = CollectiveHandle(call, LONGEST_WAIT)
        handle._group = self
        with self._ordering:
            self._jobs = self._jobs or JobThread(f"collectives of {self.name}")
            self._pending.append(handle)
            self._tell(wire.JOIN, description)
            self._jobs.submit(partial(self._run_job, handle, description, collective, timeout or self.timeout))
        return handle

    def _tell(self, kind: int, text: str) -> None:
        for peer in self._peers:
            self._transport.links[peer].wire.send(kind, self._id, text=text.encode())

    # The rest runs on the job thread.

    def _run_job(
        self, handle: CollectiveHandle, description: str, collective: Collective | None, timeout: float
    ) -> None:
        error = None
        try:
            self._agree(handle._call, description, timeout)
            if collective is None:
                self._await_arrivals()
            else:
                self._run_natively(handle._call, collective)
        except Exception as caught:
            error = handle._call.wrap(caught)
        self._pending.popleft()
        handle._finish(error)

    def _agree(self, call: Call, description: str, timeout: float) -> None:
        status = self._transport.status
        joins = status.take_joins(self._id, self._peers, timeout)
        if joins is None:
            absent = self.absent()
            if gone := [status.gone[peer] for peer in absent if peer in status.gone]:
                raise call.error(PeerError, "; ".join(gone))
            if self._id in status.abandoned:
                raise call.error(CommTimeoutError, status.abandoned[self._id])
            cause = f"timed out after {timeout:g} s: {name_ranks(absent or self._peers)} did not arrive"
            # A latecomer would take the next collective for this one, so there can be no next one.
            self._give_up(f"{call} {cause}")
            raise call.error(CommTimeoutError, cause)
        if any(theirs != description for theirs in joins.values()):
            camps: dict[str, list[int]] = {}
            for rank, theirs in sorted({**joins, self._global_rank: description}.items()):
                camps.setdefault(theirs, []).append(rank)
            account = "; ".join(f"{name_ranks(ranks)} called {theirs}" for theirs, ranks in camps.items())
            raise call.error(MismatchError, f"the ranks disagree: {account}")
        if self._id in status.abandoned:
            raise call.error(PeerError, f"the group's collectives are over: {status.abandoned[self._id]}")

    def _await_arrivals(self) -> None:
        """After a barrier, whatever was both sent and posted before it is in its buffer."""
        for peer in self._peers:
            for receive in self._transport.links[peer].inbox.arriving():
                if receive._gate.acquire(timeout=self.timeout):
                    receive._gate.release()

    def _run_natively(self, call: Call, collective: Collective) -> None:
        self._running = True
        try:
            self._await_work(collective.start(self.connect()))
        except RuntimeError as error:
            raise self._diagnose(call, error) from error
        finally:
            self._running = False
        collective.finish()

    def _await_work(self, work: c10d.Work) -> None:
        status, bad_news = self._transport.status, False
        while True:
            try:
                work.wait(_POLL)  # Unlike a send's, a collective's wait may expire and do no harm.
                return
            except RuntimeError:
                if work.is_completed():
                    work.wait()
                    return
            if bad_news:
                # Gloo never wakes a receive that was half done when its peer died, and freeing the backend
                # would wait for that thread. So it must not be freed, not even at exit.
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._backend))
                raise RuntimeError("the collective has stalled")
            bad_news = status.await_bad_news(self._id, self._peers, 0)

    def _diagnose(self, call: Call, error: RuntimeError) -> PyboostError:
        """Gloo names an address at best. The links know which rank has gone."""
        status = self._transport.status
        status.await_bad_news(self._id, self._peers, GRACE / 2)
        lost = "; ".join(status.gone[peer] for peer in self._peers if peer in status.lost)
        cause = lost or status.abandoned.get(self._id)
        self._give_up(cause or f"{call} failed in gloo: {error}")
        self._sever()  # Wakes the ranks that are waiting for this one.
        return call.error(PeerError if cause else CommError, f"{cause or error}; outputs may be partly written")

    def _give_up(self, cause: str) -> None:
        self._transport.status.on_give_up(self._id, cause)
        self._tell(wire.GIVE_UP, abridge(cause))

    def _sever(self) -> None:
        if self._backend is not None:
            wire.sever(self._backend, [peer for peer in range(self.size()) if peer != self._rank])

    def is_busy(self) -> bool:
        return bool(self._pending)

    def close(self) -> list[str]:
        stranded = list(self._pending)
        for handle in stranded:
            handle._observed = True
        if stranded:
            self._give_up(f"rank {self._global_rank} has exited, or destroyed the group")
        if self._running:
            self._sever()
        if self._jobs is not None:
            self._jobs.close(GRACE)
        self._backend = None
        return [str(handle._call) for handle in stranded]
