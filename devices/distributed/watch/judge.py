"""Finds the faults in what all the ranks have issued. It has no thread, clock or connection of its own."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator

from ..account import drift, order, wording
from ..account.ledger import Ledger, Meeting, key_of
from ..account.lines import LineHistory, Row
from ..account.sites import Origin
from ..checks import agreement
from ..checks.signature import Signature, TensorType
from .batch import Batch
from .hangs import Finding, Hangs, Rank

STRAGGLERS = 1.0  # Seconds for which a mismatch waits for the calls of the other ranks, so as to show them all.


class Judge:
    def __init__(self, size: int) -> None:
        self.ranks = {rank: Rank() for rank in range(size)}
        self._ledger, self._replay = Ledger(), order.Replay()
        self._hangs = Hangs(self.ranks, self._parted)
        self._histories: defaultdict[str, LineHistory] = defaultdict(LineHistory)
        self._replicas = drift.Comparison()
        self._broken: set[str] = set()  # After a mismatch, a group's later calls are out of step, and tell nothing new.
        self._findings: list[Finding] = []
        self._told: deque[str] = deque(maxlen=256)

    def add(self, batch: Batch, now: float) -> None:
        rank, known = batch.rank, self.ranks[batch.rank]
        if batch.calls:
            known.issued = known.moved = now
        if batch.state:
            known.state, known.heard, known.moved = batch.state, now, known.moved if batch.state == known.state else now
        for call in batch.calls:
            if meeting := self._ledger.add(rank, call, now):
                self._replay.add(rank, meeting)
                if meeting.is_settled and meeting.is_certain and self._agrees(meeting) and call.tag is None:
                    self._compare_lines(meeting)
        for checksums in batch.checksums:
            if found := self._replicas.add(rank, checksums):
                self._findings.append(Finding(found.report, warning_at=found.site))

    def review(self, now: float) -> list[Finding]:
        """What has come to light since the last time. A loop may repeat a fault, but it is told once."""
        for cycle in self._replay.cycles():
            if self._broken.isdisjoint(key_of(call) for calls in cycle.values() for call in calls):
                steady = {rank: (one._replace(step=0), other._replace(step=0)) for rank, (one, other) in cycle.items()}
                self._findings.append(Finding(order.explain(steady), warning_at=cycle[min(cycle)][0].site))
        self._findings += self._hangs.find(list(self._unsettled(now)), now)
        findings, self._findings = self._findings, []
        news = []
        for finding in findings:
            gist = finding.report if finding.warning_at else finding.report.partition("\n")[0]
            if gist not in self._told:
                self._told.append(gist)
                news.append(finding)
        return news

    def _unsettled(self, now: float) -> Iterator[tuple[Meeting, list[int]]]:
        for meeting, absent in self._ledger.unsettled():
            if key_of(meeting.first) in self._broken:
                continue
            if members := meeting.first.signature.members:  # A new group needs only its members.
                absent = sorted(set(absent).intersection(members))
            if (now - meeting.since < STRAGGLERS or self._agrees(meeting)) and absent:
                yield meeting, absent

    def _agrees(self, meeting: Meeting) -> bool:
        first, calls = meeting.first, meeting.calls
        if (key := key_of(first)) in self._broken:
            return False
        signatures = {rank: call.signature for rank, call in calls.items()}
        if first.tag is not None:
            # Programs often send one shape and receive another. Every backend moves only the bytes.
            is_fatal = len({_flattened(signature).tensors for signature in signatures.values()}) > 1
            account = agreement.who_called(signatures) if is_fatal else None
        elif len(distinct := set(signatures.values())) > 1:
            account, is_fatal = agreement.who_called(signatures), len(set(map(_flattened, distinct))) > 1
        else:
            table = [calls[rank].splits for rank in first.ranks] if first.splits and meeting.is_settled else []
            account = agreement.compare_splits(first.ranks, [splits for splits in table if splits])
            is_fatal = False  # The parts may differ only in shape.
        if account is None:
            return True
        self._broken.add(key)
        self._findings.append(self._mismatch(meeting, account, is_fatal))
        return False

    def _mismatch(self, meeting: Meeting, account: str, is_fatal: bool) -> Finding:
        first, origins = meeting.first, wording.origins(_origins(meeting))
        if first.signature.members:
            return Finding(wording.DIFFERENT_LISTS + wording.indented([account, *origins]), warning_at=first.site)
        call = f"call {meeting.number}" if first.tag is None else f"a message with tag {first.tag}"
        summary = f"mismatch in {call} of group {first.group!r}: the ranks disagree: {account}"
        return Finding(summary + wording.indented([*origins, *self._parted([meeting])]), is_fatal)

    def _compare_lines(self, meeting: Meeting) -> None:
        first = meeting.first
        history = self._histories[key_of(first)]
        if all(call.site.key == first.site.key for call in meeting.calls.values()):
            history.add_shared(first.site.key)
        elif swap := history.add(Row(meeting.number, first.signature, _origins(meeting))):
            self._findings.append(Finding(swap.report, warning_at=first.site))

    def _parted(self, meetings: Iterable[Meeting]) -> list[str]:
        accounts = (self._histories[key_of(meeting.first)].parted(_origins(meeting)) for meeting in meetings)
        return next(filter(None, accounts), [])


def _origins(meeting: Meeting) -> dict[int, Origin]:
    return {rank: call.origin for rank, call in meeting.calls.items()}


def _flattened(signature: Signature) -> Signature:
    tensors = tuple(TensorType(dtype, (math.prod(shape or ()),)) for dtype, shape, _ in signature.tensors)
    return signature._replace(tensors=tensors, digest=None)
