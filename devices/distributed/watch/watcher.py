"""The watcher's thread. A call only adds its record to a queue, which this sends on to rank 0, or on rank 0 judges."""

from __future__ import annotations

import os
import re
import threading
import time
import weakref
from collections import Counter, deque
from collections.abc import Sequence
from typing import Any, TypeVar

import torch.distributed as c10d

from ....dispatcher.signals import unless_interrupt
from .. import c10d_ops, lifecycle
from ..account import calls, ddp, drift, sites, stalls, wording
from ..account.calls import Issued
from ..account.ledger import key_of
from ..checks import waits
from ..checks.inquiry import SILENT
from ..checks.signature import Signature
from ..polling import GRACE, wait_while
from . import mail, tap
from .batch import Batch, Decoder, Encoder, State
from .hangs import Finding
from .judge import Judge

TICK = 0.2  # Seconds, for each so many ranks or fewer:
RANKS_PER_TICK = 100
LOOK = 1.0  # Seconds between two looks at a rank's stack.
BACKLOG = 1_000_000  # Records that may wait for rank 0 to start.
_WAITS = re.compile(r"\.(wait|item|cpu|tolist|synchronize|run_backward)\(")
_Item = TypeVar("_Item")


class Watcher:
    def __init__(self, store: c10d.Store, rank: int, size: int, aborts: bool) -> None:
        self._rank, self._world, self._aborts = rank, tuple(range(size)), aborts
        self._tick = TICK * max(1, size / RANKS_PER_TICK)
        self._groups: weakref.WeakKeyDictionary[c10d.ProcessGroup, tap.Watched | None] = weakref.WeakKeyDictionary()
        self._names: set[str] = set()
        self._calls: deque[Issued] = deque()
        self._checksums: deque[drift.Checksums] = deque()
        self._counts: Counter[str] = Counter()  # Of the collectives that have been taken from the queue, by group.
        self._state_time = 0.0
        self._farewell: str | None = None
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, args=[store], name="pyboost watcher", daemon=True)
        self._thread.start()

    # These run on the program's threads.

    def on_call(self, group: c10d.ProcessGroup, op: str, at: c10d_ops.Arguments, args: tuple[Any, ...]) -> None:
        try:
            if watched := self._groups.get(group) or self.meet(group):
                self._calls.append(tap.record(watched, op, at, args))
        except unless_interrupt(LookupError, ValueError):
            pass  # The arguments are bad, and the backend will say so.

    def meet(self, group: c10d.ProcessGroup) -> tap.Watched | None:
        if group not in self._groups:
            self._groups[group] = None
            watched = None if hasattr(group, "checked") else tap.Watched.of(group)
            if watched and watched.ranks[1:] and "fake" not in watched.backends.values():  # That has no real peers.
                self._groups[group] = watched
                self._names.add(watched.name)
                drift.listeners[watched.name] = self._checksums.append
        return self._groups[group]

    def on_new_group(self, ranks: Sequence[int]) -> None:
        """It is compared as a collective of the whole world, but one that is in no order with the others."""
        signature = Signature("new_group", members=tuple(map(int, ranks)))
        self._calls.append(Issued(signature, "new groups", self._world, sites.here(), is_aside=True))

    def stop(self) -> None:
        for name in self._names:
            drift.end(name)
        self._farewell = calls.farewell()
        self._stopped.set()
        self._thread.join(2 * (GRACE + 2 * self._tick) + 1)

    # The rest runs on the watcher's.

    def _run(self, store: c10d.Store) -> None:
        try:
            if self._rank == 0:
                self._judge(mail.Inbox(store))
            else:
                self._report(mail.Outbox(store))
        except unless_interrupt(Exception) as error:
            if not self._stopped.is_set():
                wording.say(f"rank {self._rank} is no longer watched: {error!r}")
        self._calls = deque(maxlen=0)

    def _batch(self) -> Batch:
        farewell, state = self._farewell, None  # Read first, so that no call can follow it.
        drift.deliver()
        checksums, issued = _drain(self._checksums), _drain(self._calls)
        self._counts.update(key_of(call) for call in issued if call.tag is None)
        if farewell is not None:
            state = State(farewell, has_left=True)
        elif time.monotonic() - self._state_time >= min(LOOK, stalls.patience() / 4):
            self._state_time, stack = time.monotonic(), sites.stack()
            is_waiting = bool(stack and _WAITS.search(stack[-1].text))
            state = State(wording.stack(stack), is_waiting, waits.has_busy_bystander(threading.main_thread()))
        return Batch(self._rank, issued, checksums, state)

    def _judge(self, inbox: mail.Inbox) -> None:
        judge, decoder = Judge(len(self._world)), Decoder()

        def hear() -> bool:
            """Returns whether any rank has yet to leave."""
            now = time.monotonic()
            for batch in [*map(decoder.decode, inbox.collect()), self._batch()]:
                judge.add(batch, now)
            for finding in judge.review(now):
                self._tell(finding, inbox)
            return not all(rank.has_left() for rank in judge.ranks.values())

        hear()
        while not self._stopped.wait(self._tick):
            hear()
        wait_while(hear, GRACE + self._tick)
        inbox.leave(self._farewell or "", self._counts)
        wait_while(lambda: inbox.hung_up() < len(self._world) - 1, GRACE + self._tick)

    def _tell(self, finding: Finding, inbox: mail.Inbox | None = None) -> None:
        if finding.warning_at:
            wording.warn(finding.report, finding.warning_at)
        else:
            wording.say(finding.report)
        if finding.is_fatal and self._aborts:
            wording.say("ending the job, as PYBOOST_WATCH is 'abort'")
            if inbox:
                inbox.abort()
                wait_while(lambda: inbox.hung_up() < len(self._world) - 1, GRACE + self._tick)
            os._exit(1)  # A thread that is blocked in a driver cannot be made to raise.

    def _report(self, outbox: mail.Outbox) -> None:
        encoder, pulse, changed = Encoder(), 0, time.monotonic()
        while True:
            if self._stopped.is_set():
                wait_while(lambda: not outbox.pulse(), GRACE + self._tick)
            if pulse != (pulse := outbox.pulse()):
                changed = time.monotonic()
            if pulse & mail.ABORT:
                outbox.hang_up()
                os._exit(1)
            if pulse & mail.HAS_LEFT:
                farewell = outbox.farewell()
                outbox.hang_up()
                self._outlive_rank_0(*farewell)
                return
            if outbox.is_connected or self._stopped.is_set():
                batch = self._batch()
                if batch.calls or batch.checksums or batch.state:
                    outbox.post(encoder.encode(batch))
                if batch.state and batch.state.has_left:
                    outbox.hang_up()
                    return
            elif len(self._calls) > BACKLOG:
                raise RuntimeError("rank 0 has not started its watcher")
            if self._rank == 1 and time.monotonic() - changed > max(stalls.patience(), GRACE + 4 * self._tick):
                changed, own = float("inf"), f"rank 1 {wording.stack(sites.stack())}"
                wording.say(f"stall: rank 0, which judges the calls, {SILENT}{wording.indented([own])}")
            self._stopped.wait(self._tick)

    def _outlive_rank_0(self, whereabouts: str, counts: dict[str, int]) -> None:
        """Nobody judges any more. But a collective that needs rank 0, and that it never issued, cannot end."""
        while not self._stopped.wait(self._tick):
            before = self._counts.copy()
            for call in self._batch().calls:
                if call.tag is None and not call.signature.members and 0 in call.ranks:
                    before[key := key_of(call)] += 1
                    if before[key] > counts.get(key, 0):
                        summary = f"deadlock: rank {self._rank} waits for rank 0 in {call}"
                        self._tell(Finding(summary + wording.indented([f"rank 0 {whereabouts}"]), is_fatal=True))
                        return


def _drain(queue: deque[_Item]) -> list[_Item]:
    return [queue.popleft() for _ in range(len(queue))]


_watcher: Watcher | None = None


def start(store: c10d.Store, rank: int, size: int, *, aborts: bool) -> None:
    """Watch the world that is starting, until `stop` or the exit."""
    global _watcher
    _watcher = Watcher(store, rank, size, aborts)
    ddp.follow()
    c10d_ops.tap, ddp.on_model = _watcher.on_call, _watcher.meet
    c10d_ops.install(__name__)
    lifecycle.at_exit(stop, os.getpid())


def on_new_group(ranks: Sequence[int]) -> None:
    if _watcher is not None:
        _watcher.on_new_group(ranks)


def stop() -> None:
    if (watcher := _forget()) is not None:
        c10d_ops.remove(__name__)
        watcher.stop()
        calls.forget()


def _forget() -> Watcher | None:
    global _watcher
    watcher, _watcher = _watcher, None
    c10d_ops.tap = ddp.on_model = None
    return watcher


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
