"""What follows the first line of a checked call's error: where each rank was, and what became of the absent."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping

from ..account import wording
from ..account.lines import LineHistory
from ..account.sites import Origin
from ..transport.notes import Notes
from .inquiry import Inquiry


class Faults:
    def __init__(self, rank: int, notes: Notes, gone: Collection[int]) -> None:
        self.rank, self._notes = rank, notes
        self.inquiry = Inquiry(rank, notes, gone)
        self.histories: defaultdict[int, LineHistory] = defaultdict(LineHistory)  # By group.
        self.farewells: dict[int, str] = {}  # What each peer said when it last left a group.
        self._has_failed = False

    def explain(
        self,
        group: int,
        origins: Mapping[int, Origin],
        departed: Collection[int],
        late: Collection[int],
        is_deadlock: bool,
    ) -> list[str]:
        """`origins` are those of the ranks that made the call. This waits a moment for each of the `late` to answer."""
        whereabouts = {peer: answer.whereabouts for peer, answer in self.inquiry.ask(late).items()} if late else {}
        whereabouts |= {peer: text for peer in departed if (text := self._last_news(peer))}
        parted = history.parted(origins) if (history := self.histories.get(group)) else []
        if is_deadlock:
            return parted
        return [*wording.origins(origins), *wording.clauses(whereabouts), *parted]

    def _last_news(self, peer: int) -> str | None:
        origin = self._notes.wires[peer].origin
        return self.farewells.get(peer) or (f"was last heard from {wording.where(origin)}" if origin else None)

    def print_if_first(self, error: Exception, reporter: int) -> None:
        """A framework may swallow the error, and fail later of its effects. Of the ranks that get it, one prints it."""
        if not self._has_failed:
            self._has_failed = True
            if reporter == self.rank:
                wording.say(f"first fault: {type(error).__name__}: {error}")
