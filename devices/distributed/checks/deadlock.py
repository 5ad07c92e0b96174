"""The deadlock detector: one thread in each process, which costs a call nothing.

When all of a rank's threads that communicate have been blocked for a while, it reports that to its peers, and again
whenever the report changes. The first rank to find itself in a deadlock sends the others its verdict. If
some other thread of a rank in the cycle could still end it, each rank prints the cycle once, and goes on waiting.
The same thread reports stalls, and passes on the checksums of DDP's replicas.
"""

from __future__ import annotations

import json
import threading
from collections import deque

from ..account import drift, wording
from ..errors import name_ranks
from ..staging import SMALL
from ..transport import wire
from . import wait_graph, waits
from .inquiry import Inquiry
from .wait_graph import Report

TICK = 0.25  # seconds
PATIENCE = 1.0
PATIENCE_WITH_BYSTANDERS = 5.0  # A thread that has not communicated yet gets this long to start.


class Detector:
    def __init__(self, rank: int) -> None:
        self.rank = rank
        self.wires: list[wire.Wire] = []
        self.inquiries: list[Inquiry] = []
        self.reports: dict[int, Report] = {}
        self._lock = threading.Lock()
        self._reported: list[waits.Wait] = []  # The waits in this rank's own report.
        self._suspects: dict[int, Report] = {}
        self._printed: dict[int, Report] = {}
        self._stalls: deque[str] = deque(maxlen=64)
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="pyboost deadlock detector", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def _run(self) -> None:
        while not self._stopped.wait(TICK):
            waits.find_waits_in_torch()
            with self._lock:
                self._report()
                verdict = self._judge()
            if verdict:
                self.on_verdict(verdict)
            self._print_stalls()
            drift.deliver()

    def _print_stalls(self) -> None:
        for inquiry in self.inquiries.copy():
            # A rank that saves a checkpoint in every epoch keeps the others waiting in the same place each time.
            if (report := inquiry.stall()) and (summary := report.partition("\n")[0]) not in self._stalls:
                self._stalls.append(summary)
                wording.say(report)

    def _report(self) -> None:
        report, self._reported = self._observe() or (None, [])
        if report != self.reports.get(self.rank):
            self.on_report(self.rank, data := report.encode() if report else b"")
            self._tell_all(wire.WAITING, data if len(data) <= SMALL else b"")

    def _observe(self) -> tuple[Report, list[waits.Wait]] | None:
        if not waits.lasting():
            return None
        # Updates are counted on both sides of the look at the waits, so that none can come or go unseen meanwhile.
        updates, blocked = self._count_updates(), waits.all_blocked(PATIENCE, PATIENCE_WITH_BYSTANDERS)
        if not blocked:
            return None
        needs = [wait.awaited.need() for wait in blocked]
        promised = [awaited.need() for awaited in waits.promised.copy()]
        needs += dict.fromkeys(need and need._replace(call="", origin="") for need in promised)
        known = [need for need in needs if need is not None and not need.gives_up]
        if len(known) < len(needs) or updates != self._count_updates():
            return None
        lines = [wait.line for wait in blocked]
        return Report(known, lines, updates, _latest(blocked), not waits.has_busy_bystander()), blocked

    def _count_updates(self) -> dict[int, tuple[int, int]]:
        updates: dict[int, tuple[int, int]] = {}
        for frames in self.wires.copy():
            sent, handled = updates.get(frames.peer, (0, 0))
            updates[frames.peer] = sent + frames.updates_sent, handled + frames.updates_handled
        return updates

    def _judge(self) -> bytes | None:
        """A verdict, if this rank is in the same deadlock as at the last tick. By then a retraction would be here."""
        reports = self.reports.copy()
        stuck = wait_graph.deadlocked(reports) if self.rank in reports else set()
        earlier, self._suspects = self._suspects, {rank: reports[rank] for rank in stuck}
        if self.rank not in stuck or self._suspects != earlier or not reports[self.rank].needs[0].peers:
            return None
        stuck = wait_graph.deadlocked({rank: report for rank, report in earlier.items() if report.certain})
        if self.rank not in stuck:
            self._print_suspicion()
            return None
        account = wait_graph.explain({rank: reports[rank] for rank in stuck})
        reporter = min(rank for rank in stuck if reports[rank].needs[0].peers)
        return json.dumps([[[rank, reports[rank].since] for rank in stuck], account[: SMALL // 8], reporter]).encode()

    def _print_suspicion(self) -> None:
        if self._printed != self._suspects:
            self._printed = self._suspects
            busy = name_ranks(sorted(rank for rank, report in self._suspects.items() if not report.certain))
            reason = f"rank {self.rank} goes on waiting, as another thread on {busy} could still end it"
            wording.say(f"likely deadlock: {wait_graph.explain(self._suspects)}{wording.indented([reason])}")

    def on_report(self, rank: int, data: bytes) -> None:
        if data:
            self.reports[rank] = Report.decode(data)
        else:
            self.reports.pop(rank, None)

    def on_verdict(self, data: bytes) -> None:
        judged, account, reporter = json.loads(data)
        with self._lock:
            # A verdict comes from every rank in it, and the last may find this one in its next wait.
            if not self._reported or [self.rank, _latest(self._reported)] not in judged:
                return
            # Every rank passes it on before it raises. So no peer sees a rank leave without having heard why.
            self._tell_all(wire.DEADLOCK, data)
            for wait in self._reported:
                wait.awaited.break_deadlock(f"deadlock: {account}", reporter)
            self._reported = []

    def _tell_all(self, kind: int, data: bytes) -> None:
        for frames in self.wires.copy():
            frames.send(kind, data=data)


def _latest(blocked: list[waits.Wait]) -> float:
    return max(wait.since for wait in blocked)
