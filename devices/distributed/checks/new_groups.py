"""Whether all the ranks give `new_group` the same list, as torch requires even of those that are not in it.

torch names groups by counting, so ranks with different lists make different groups of one name, whose members then read
each other's addresses from the store. A checked group is not misled by that, but must not hide it.
"""

import threading
from collections.abc import Sequence
from typing import Any

from ..account import sites, wording
from ..account.sites import Origin
from ..transport.notes import Notes

KEPT = 1024


class NewGroups:
    def __init__(self, rank: int, notes: Notes) -> None:
        self._rank, self._notes = rank, notes
        self._lock = threading.RLock()
        self._lists: dict[str, dict[int, tuple[list[int], Origin]]] = {}  # By the group's name, and by rank.
        self._has_warned = False
        notes.listeners["new group"] = self._on_list

    def announce(self, name: str, ranks: Sequence[int]) -> None:
        note = [name, [int(rank) for rank in ranks], sites.here().encoded]
        self._notes.tell(self._notes.wires, "new group", note)
        self._on_list(self._rank, note)

    def _on_list(self, rank: int, note: Any) -> None:
        name, members, site = note
        with self._lock:
            lists = self._lists.setdefault(name, {})
            lists[rank] = members, Origin(sites.decode(site))
            if len(lists) > len(self._notes.wires) or len(self._lists) > KEPT:
                del self._lists[name]
            own = lists.get(self._rank)
            if self._has_warned or own is None or all(other == own[0] for other, _ in lists.values()):
                return
            self._has_warned = True
            texts = {rank: f"gave {other} {wording.where(origin)}" for rank, (other, origin) in lists.items()}
        wording.warn(wording.DIFFERENT_LISTS + wording.indented(wording.clauses(texts)), own[1].site)
