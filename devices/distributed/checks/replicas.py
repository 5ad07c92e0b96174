"""Swaps the checksums of DDP's replicas between the members of checked groups."""

import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

from ..account import drift, wording
from ..transport.notes import Notes


class Replicas:
    def __init__(self, rank: int, notes: Notes) -> None:
        self._rank, self._notes = rank, notes
        self._lock = threading.RLock()
        self._comparison = drift.Comparison()
        notes.listeners["checksums"] = self._on_checksums

    def follow(self, group: str, peers: Sequence[int]) -> None:
        drift.listeners[group] = partial(self._share, peers)

    def _share(self, peers: Sequence[int], checksums: drift.Checksums) -> None:
        self._notes.tell(peers, "checksums", checksums)
        self._on_checksums(self._rank, checksums)

    def _on_checksums(self, rank: int, note: Any) -> None:
        with self._lock:
            found = self._comparison.add(rank, checksums := drift.Checksums(*note))
        # At the end, the last rank to leave may be the only one that has them all.
        if found and (self._rank in found.ranks or checksums.steps is None):
            wording.warn(found.report, found.site)
