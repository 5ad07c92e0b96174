"""Finds a deadlock in the ranks' reports of what they wait for.

A report may be old, and a frame that ends the wait may be on its way. So each report counts the updates that its rank
has sent to each peer and handled from it, and a rank counts as waiting for a peer only if their counts match.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import NamedTuple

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
    def decode(data: bytes) -> Report:
        needs, lines, updates, *rest = json.loads(data)
        counts = {int(peer): (sent, handled) for peer, (sent, handled) in updates.items()}
        return Report([Need(call, tuple(peers), any_one) for call, peers, any_one in needs], lines, counts, *rest)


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
    awaited = {peer for report in stuck.values() for need in report.needs for peer in need.peers}
    waiting: dict[str, list[int]] = {}
    finished = []
    for rank, report in sorted(stuck.items()):
        for need, line in zip(report.needs, report.lines, strict=False):
            if need.peers:
                whom = ("any of " if need.any_one and need.peers[1:] else "") + name_ranks(need.peers)
                waiting.setdefault(f"for {whom} in {need.call} at {line}", []).append(rank)
            elif rank in awaited:
                finished.append(f"rank {rank} has finished")
    clauses = [f"{name_ranks(ranks)} {'wait' if ranks[1:] else 'waits'} {what}" for what, ranks in waiting.items()]
    return "; ".join(clauses + finished)
