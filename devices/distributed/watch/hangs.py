"""Finds stalls and deadlocks among calls that some ranks have issued and others have not.

Unlike a checked group, the watcher does not see a rank wait. A rank with such a call may simply be at other work. So a
cycle is told early only if the calls or the stacks show that its ranks wait, and is certain only if both do.
"""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from ..account import stalls, wording
from ..account.calls import Issued
from ..account.ledger import Meeting
from ..account.sites import Site
from ..checks import wait_graph
from ..checks.inquiry import SILENT
from ..checks.wait_graph import Report
from ..checks.waits import Need
from .batch import State

PATIENCE = 3.0  # Seconds for which a rank must have stood still, to count as part of a deadlock.
_FINISHED = Report([Need("", (), any_one=True)], [""], {})


class Finding(NamedTuple):
    report: str
    is_fatal: bool = False  # Whether the job is certain to hang, or to go on with wrong data.
    warning_at: Site | None = None  # If it is a warning.


@dataclasses.dataclass
class Rank:
    """What rank 0 knows of a rank. Times are its own, of when the news came."""

    state: State | None = None
    heard: float = 0.0  # When its state last came.
    issued: float = 0.0  # When its last call did.
    moved: float = 0.0  # When a call or a different state did.

    def has_left(self) -> bool:
        return self.state is not None and self.state.has_left

    def still_for(self) -> float:
        return self.heard - self.moved

    def is_waiting(self) -> bool:
        return self.state is not None and self.state.is_waiting


class _Open(NamedTuple):
    call: Issued
    meeting: Meeting
    absent: tuple[int, ...]


Parted = Callable[[Iterable[Meeting]], list[str]]


class Hangs:
    def __init__(self, ranks: Mapping[int, Rank], parted: Parted) -> None:
        self._ranks, self._parted = ranks, parted
        self._told: weakref.WeakKeyDictionary[Meeting, bool] = weakref.WeakKeyDictionary()  # True if as fatal.

    def find(self, unsettled: Iterable[tuple[Meeting, list[int]]], now: float) -> Iterator[Finding]:
        calls: dict[int, list[_Open]] = {}
        for meeting, ranks in unsettled:
            absent = tuple(ranks)
            for rank, call in meeting.calls.items():
                calls.setdefault(rank, []).append(_Open(call, meeting, absent))
            if meeting.first.tag is None and any(self._ranks[rank].has_left() for rank in absent):
                yield from self._deserted(meeting, absent)
        # A rank gets no further than a blocking call, whatever else it has pending.
        calls = {
            rank: [each for each in own if each.call.blocking and not each.call.is_aside] or own
            for rank, own in calls.items()
            if not self._ranks[rank].has_left()
        }
        yield from self._deadlock(calls)
        yield from self._stall(calls, now)

    def _deserted(self, meeting: Meeting, absent: tuple[int, ...]) -> Iterator[Finding]:
        calls = {rank: [_Open(call, meeting, absent)] for rank, call in meeting.calls.items()}
        if self._is_news(calls, is_fatal=True):
            gone = [rank for rank in absent if self._ranks[rank].has_left()]
            yield Finding(self._explain_deadlock("deadlock", calls, gone), is_fatal=True)

    def _deadlock(self, calls: Mapping[int, list[_Open]]) -> Iterator[Finding]:
        def signs(rank: int) -> int:
            """Of three: that its call blocks, that its stack waits, and that it has stood still for very long."""
            known = self._ranks[rank]
            return calls[rank][0].call.blocking + known.is_waiting() + (known.still_for() >= stalls.patience())

        def is_certain(rank: int) -> bool:
            state = self._ranks[rank].state
            return signs(rank) > 1 and state is not None and state.is_waiting and not state.has_busy_thread

        patience = min(PATIENCE, stalls.patience())
        still = [rank for rank in calls if self._ranks[rank].still_for() >= patience]
        finished = {rank: _FINISHED for rank, known in self._ranks.items() if known.has_left()} if still else {}
        suspects = [
            ("deadlock", filter(is_certain, still)),
            ("likely deadlock", filter(signs, still)),
            # Such ranks can go on only by using groups in opposite orders.
            ("likely deadlock", [rank for rank in still if all(each.call.tag is None for each in calls[rank])]),
        ]
        for kind, ranks in suspects:
            stuck = wait_graph.deadlocked(_reports({rank: calls[rank] for rank in ranks}) | finished)
            cycle = {rank: calls[rank] for rank in stuck - finished.keys()}
            if self._is_news(cycle, is_fatal := kind == "deadlock"):
                gone = _awaited(cycle) & finished.keys()
                yield Finding(self._explain_deadlock(kind, cycle, gone, with_stacks=not is_fatal), is_fatal)

    def _stall(self, calls: Mapping[int, list[_Open]], now: float) -> Iterator[Finding]:
        def waits_for(rank: int, each: _Open) -> float:
            """A rank that goes on issuing calls is not waiting for an asynchronous one."""
            return now - max(each.meeting.since, 0.0 if each.call.blocking else self._ranks[rank].issued)

        patience = stalls.patience()
        ages = {(rank, index): waits_for(rank, each) for rank in calls for index, each in enumerate(calls[rank])}
        if all(age < patience or calls[rank][index].meeting in self._told for (rank, index), age in ages.items()):
            return
        waiting: dict[int, list[_Open]] = {}
        for (rank, index), age in ages.items():
            if age >= min(PATIENCE, patience / 2):
                waiting.setdefault(rank, []).append(calls[rank][index])
        absent = _awaited(waiting) - waiting.keys()
        # A cycle will be told as such if its ranks stay as they are, and a stack that is old will soon be replaced.
        is_early = not absent or any(self._ranks[rank].heard < now - patience / 2 for rank in absent)
        if is_early and max(ages.values()) < patience + PATIENCE:
            return
        self._is_news(waiting, is_fatal=False)
        whereabouts = {rank: self._whereabouts(rank, now - patience / 2) for rank in absent or _awaited(waiting)}
        yield Finding(stalls.explain(_reports(waiting), whereabouts) + self._where_parted(waiting))

    def _is_news(self, calls: Mapping[int, list[_Open]], is_fatal: bool) -> bool:
        meetings = {each.meeting for own in calls.values() for each in own}
        news = [meeting for meeting in meetings if meeting not in self._told or is_fatal > self._told[meeting]]
        self._told.update(dict.fromkeys(news, is_fatal))
        return bool(news)

    def _whereabouts(self, rank: int, since: float = 0.0) -> str:
        known = self._ranks[rank]
        if known.state is None:
            return "has not been heard from: it has not started, or does not have PYBOOST_WATCH set"
        return known.state.whereabouts if known.has_left() or known.heard >= since - PATIENCE else SILENT

    def _explain_deadlock(
        self, kind: str, calls: Mapping[int, list[_Open]], gone: Iterable[int], with_stacks: bool = False
    ) -> str:
        finished = dict.fromkeys(gone, _FINISHED)
        whereabouts = {rank: self._whereabouts(rank) for rank in [*finished, *(calls if with_stacks else ())]}
        account = wait_graph.explain(_reports(calls) | finished) + wording.indented(wording.clauses(whereabouts))
        return f"{kind}: {account}{self._where_parted(calls)}"

    def _where_parted(self, calls: Mapping[int, list[_Open]]) -> str:
        return wording.indented(self._parted(dict.fromkeys(each.meeting for own in calls.values() for each in own)))


def _reports(calls: Mapping[int, list[_Open]]) -> dict[int, Report]:
    def need(each: _Open) -> Need:
        return Need(each.call.what, each.absent, each.call.tag is not None, wording.where(each.call.origin))

    return {rank: Report([*map(need, own)], [str(each.call.site) for each in own], {}) for rank, own in calls.items()}


def _awaited(calls: Mapping[int, list[_Open]]) -> set[int]:
    absent = {each.meeting: each.absent for own in calls.values() for each in own}
    return {rank for ranks in absent.values() for rank in ranks}
