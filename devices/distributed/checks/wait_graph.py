"""Finds a deadlock in the ranks' reports of what they wait for.

A report may be old, and a frame that ends the wait may be on its way. So each report counts the updates that its rank
has sent to each peer and handled from it, and a rank counts as waiting for a peer only if their counts match.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import NamedTuple

from ..account import wording
from ..errors import name_ranks
from .waits import Need


class Report(NamedTuple):
    """A rank that does nothing more until one of its needs is met."""

    needs: list[Need]
    lines: list[str]  # Where the first of the needs are waited for. The rest have only futures.
    updates: dict[int, tuple[int, int]]  # peer: frames sent, frames handled
    since: float = 0.0  # When the latest wait began, by its rank's clock. It tells that wait from a later one like it.
    certain: bool = True  # False if it has a thread that has never communicated, but is at work and yet might.

    def encode(self) -> bytes:
        return json.dumps(self).encode()

    @staticmethod
    def decode(data: bytes | str) -> Report:
        needs, lines, updates, *rest = json.loads(data)
        counts = {int(peer): (sent, handled) for peer, (sent, handled) in updates.items()}
        return Report([Need(call, tuple(peers), *more) for call, peers, *more in needs], lines, counts, *rest)


def deadlocked(reports: Mapping[int, Report]) -> set[int]:
    """The ranks that are in a cycle, or wait for one, or for a rank that has finished."""
    stuck = set(reports)

    def is_hopeless(rank: int, need: Need) -> bool:
        blocked = (peer in stuck and _is_quiet(reports, rank, peer) for peer in need.peers)
        return all(blocked) if need.any_one else any(blocked)

    while free := {rank for rank in stuck if not all(is_hopeless(rank, need) for need in reports[rank].needs)}:
        stuck -= free
    return stuck


def _is_quiet(reports: Mapping[int, Report], rank: int, peer: int) -> bool:
    return reports[rank].updates.get(peer, (0, 0)) == reports[peer].updates.get(rank, (0, 0))[::-1]


def explain(stuck: Mapping[int, Report]) -> str:
    """Who waits for whom, in which call and at which line. Ranks that do the same share a clause."""
    awaited = {peer for need in {need for report in stuck.values() for need in report.needs} for peer in need.peers}
    places: dict[str, dict[Need, list[int]]] = {}
    finished, origins = [], {}
    for rank, report in sorted(stuck.items()):
        for need, line in zip(report.needs, report.lines, strict=False):
            if need.peers:
                place = places.setdefault(f"in {need.call} at {line}", {})
                place.setdefault(Need("", need.peers, need.any_one), []).append(rank)
                if need.origin not in ("", f"at {line}"):
                    origins[rank] = f"issued it {need.origin}"
            elif rank in awaited:
                finished.append(rank)
    clauses = [clause for place, waiters in places.items() for clause in _clauses(place, waiters)]
    if clauses[2 * wording.MOST :]:
        clauses[2 * wording.MOST :] = [f"and {len(clauses) - 2 * wording.MOST} more"]
    if finished:
        clauses.append(f"{name_ranks(finished)} {'have' if finished[1:] else 'has'} finished")
    return "; ".join(clauses) + wording.indented(wording.clauses(origins))


def _clauses(place: str, waiters: Mapping[Need, list[int]]) -> list[str]:
    """A ring of ranks, in which each waits at the same place for another, is one clause."""
    pairs = [
        (ranks, ("any of " if need.any_one and need.peers[1:] else "") + name_ranks(need.peers))
        for need, ranks in waiters.items()
    ]
    if len(pairs) <= 4:
        return [f"{name_ranks(ranks)} {'wait' if ranks[1:] else 'waits'} for {whom} {place}" for ranks, whom in pairs]
    first = ", ".join(f"{name_ranks(ranks)} for {whom}" for ranks, whom in pairs[:3])
    return [f"{name_ranks(rank for ranks, _ in pairs for rank in ranks)} wait {place} ({first}, and so on)"]
