"""Finds groups that ranks use in opposite orders. Gloo allows that of asynchronous calls, but NCCL may hang.

It replays the calls as a device that has one stream would run them: a rank stays at a collective, or at a blocking send
or receive, until the others have got there too. If ranks then wait for one another at calls that all of them have
issued, no single order fits them all. Unlike a comparison of each two ranks, this is linear, and finds longer cycles.
"""

from __future__ import annotations

import itertools
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence

from ..checks import wait_graph
from ..checks.waits import Need
from . import wording
from .calls import Issued
from .ledger import AHEAD, Ledger, Meeting


class Replay:
    def __init__(self) -> None:
        self._queues: defaultdict[int, deque[Meeting]] = defaultdict(deque)  # What each rank has yet to get past.
        self._unreached: dict[Meeting, set[int]] = {}  # Only meetings that are in some queue.

    def add(self, rank: int, meeting: Meeting) -> None:
        if not meeting.calls[rank].is_aside:
            self._unreached.setdefault(meeting, set()).add(rank)
            (queue := self._queues[rank]).append(meeting)
            if len(queue) > AHEAD:
                self._reach(rank, queue.popleft())

    def _reach(self, rank: int, meeting: Meeting) -> bool:
        """True if that lets the others go on."""
        if (others := self._unreached.get(meeting)) is None:
            return False
        others.discard(rank)
        if not others:
            del self._unreached[meeting]
        return not others

    def _advance(self) -> None:
        ready = list(self._queues)
        while ready:
            queue = self._queues[rank := ready.pop()]
            while queue:
                meeting = queue[0]
                if self._reach(rank, meeting):
                    ready += meeting.calls
                call = meeting.calls[rank]
                holds = meeting.is_certain and (call.tag is None or call.blocking)
                if holds and (not meeting.is_settled or meeting in self._unreached):
                    break
                queue.popleft()

    def cycles(self) -> Iterator[dict[int, tuple[Issued, Issued]]]:
        """For each rank of a cycle, the call that it issued first, and the later one that another rank needs before."""
        while True:
            self._advance()
            heads = {rank: queue[0] for rank, queue in self._queues.items() if queue and queue[0].is_settled}
            needs = {meeting: Need("", tuple(self._unreached[meeting])) for meeting in set(heads.values())}
            stuck = wait_graph.deadlocked({rank: wait_graph.Report([needs[heads[rank]]], [], {}) for rank in heads})
            if not stuck:
                return
            rank, awaited = min(stuck), dict[int, int]()
            while rank not in awaited:
                awaited[rank] = min(stuck.intersection(needs[heads[rank]].peers))
                rank = awaited[rank]
            cycle = {awaited[each]: heads[each] for each in itertools.dropwhile(rank.__ne__, awaited)}
            yield {rank: (heads[rank].calls[rank], later.calls[rank]) for rank, later in cycle.items()}
            for meeting in cycle.values():  # The real backend may have got past them, so the replay must too.
                meeting.is_certain = False


def explain(cycle: Mapping[int, tuple[Issued, Issued]]) -> str:
    is_blocking = all(first.blocking for first, _ in cycle.values())
    is_one_group = len({call.group for calls in cycle.values() for call in calls}) == 1
    outcome = "a deadlock unless the backend holds a message back" if is_blocking else "on which NCCL can deadlock"
    texts = {rank: f"issued {first}\n  and then {later}" for rank, (first, later) in cycle.items()}
    subject = "issue their calls" if is_one_group else "use their groups"
    return f"the ranks {subject} in opposite orders, {outcome}:{wording.indented(wording.clauses(texts))}"


def opposite_orders(histories: Mapping[int, Sequence[Issued]]) -> list[str]:
    """A report on each different cycle in the calls that the ranks have issued."""
    ledger, replay, reports = Ledger(), Replay(), list[str]()
    for start in range(0, max(map(len, histories.values()), default=0), stride := AHEAD // 8):
        for rank, history in histories.items():
            for issued in history[start : start + stride]:
                if meeting := ledger.add(rank, issued):
                    replay.add(rank, meeting)
        reports += map(explain, replay.cycles())
    return list(dict.fromkeys(reports))
