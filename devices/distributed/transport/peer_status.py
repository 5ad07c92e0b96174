"""What the peers have said about their groups and collectives, and who is no longer there to say anything."""

import threading
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ..account.calls import Issued
from ..checks.agreement import Join
from ..checks.faults import Faults
from ..errors import has_left, name_ranks
from .notes import Notes
from .poller import spin

DESTROYED = "the process group was destroyed"


class Abandonment(NamedTuple):
    """Why a group's collectives are over."""

    cause: str
    is_deadlock: bool


class PeerStatus:
    def __init__(self, rank: int) -> None:
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._joins: dict[tuple[int, int, int], Join] = {}  # By group, peer and the collective's number.
        # These two are by group and peer.
        self._joined: Counter[tuple[int, int]] = Counter()
        self._left: set[tuple[int, int]] = set()
        self.gone: dict[int, str] = {}  # peer: why its link has ended
        self._lost: set[int] = set()  # The peers that went without a goodbye.
        self.abandoned: dict[int, Abandonment] = {}  # By group.
        self.destroyed: set[int] = set()  # The groups that this rank has left.
        self.notes = Notes()
        self.faults = Faults(rank, self.notes, self.gone)

    def on_join(self, peer: int, group: int, join: Join) -> None:
        with self._lock:
            number = self._joined[group, peer] + 1
            self._joins[group, peer, number], self._joined[group, peer] = join, number
            self._changed.notify_all()

    def on_give_up(self, group: int, reason: Abandonment) -> None:
        with self._lock:
            self.abandoned.setdefault(group, reason)
            self._changed.notify_all()

    def on_leave(self, peer: int, group: int) -> None:
        with self._lock:
            self._left.add((group, peer))
            self._changed.notify_all()

    def on_gone(self, peer: int, cause: str, *, orderly: bool) -> None:
        with self._lock:
            self.gone.setdefault(peer, cause)
            if not orderly:
                self._lost.add(peer)
            self._changed.notify_all()

    def absent(self, group: int, peers: Sequence[int], number: int) -> list[int]:
        """The peers that have not joined the group's collective of this number. The first is number 1."""
        return [peer for peer in peers if self._joined.get((group, peer), 0) < number]

    def departure(self, group: int, peer: int) -> str | None:
        """Why the peer will start nothing more in the group, if it will not."""
        return has_left(peer) if (group, peer) in self._left else self.gone.get(peer)

    def departed(self, group: int, peers: Sequence[int]) -> list[int]:
        return [peer for peer in peers if self.departure(group, peer)]

    def departures(self, group: int, peers: Sequence[int]) -> list[str]:
        """The reasons of the first few peers that have departed."""
        departed = self.departed(group, peers)
        causes = [cause for peer in departed[:2] if (cause := self.departure(group, peer))]
        return [*causes, f"{name_ranks(departed[2:])} left too"] if departed[2:] else causes

    def refusal(self, group: int, peer: int) -> str | None:
        """Why no new message can pass between this rank and the peer, if none can."""
        return DESTROYED if group in self.destroyed else self.departure(group, peer)

    def explain_message(
        self, group: int, issued: Issued, peers: Sequence[int], ask: bool, is_deadlock: bool
    ) -> list[str]:
        origins = {self.faults.rank: issued.origin}
        return self.faults.explain(group, origins, self.departed(group, peers), peers if ask else (), is_deadlock)

    def losses(self, group: int, peers: Sequence[int]) -> list[str]:
        """As `departures`, but only those that may have cut a collective short."""
        return [self.gone[peer] for peer in peers if peer in self._lost and (group, peer) not in self._left]

    def await_joins(self, group: int, peers: Sequence[int], number: int, seconds: float) -> dict[int, Join] | None:
        """Each peer's join of a collective, or None if they have not all come in time, cannot, or are forgotten."""

        def settled() -> bool:
            absent = self.absent(group, peers, number)
            return not absent or group in self.abandoned or bool(self.departed(group, absent))

        if not spin(lambda: not self.absent(group, peers, number)):
            with self._lock:
                self._changed.wait_for(settled, seconds)
        joins = self.joins(group, peers, number)
        return joins if len(joins) == len(peers) else None

    def joins(self, group: int, peers: Sequence[int], number: int) -> dict[int, Join]:
        return {peer: join for peer in peers if (join := self._joins.get((group, peer, number)))}

    def forget_joins(self, group: int, peers: Sequence[int], number: int) -> None:
        for peer in peers:
            self._joins.pop((group, peer, number), None)

    def await_failure(self, group: int, peers: Sequence[int], seconds: float) -> bool:
        with self._lock:
            return self._changed.wait_for(lambda: group in self.abandoned or bool(self.losses(group, peers)), seconds)
