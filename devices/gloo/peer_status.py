"""What the peers have said about their collectives, and who is no longer there to say anything."""

import threading
from collections import defaultdict, deque
from collections.abc import Sequence


class PeerStatus:
    def __init__(self) -> None:
        self._changed = threading.Condition(threading.Lock())
        self._joins: defaultdict[tuple[int, int], deque[str]] = defaultdict(deque)
        self.abandoned: dict[int, str] = {}  # group: why its collectives are over
        self.gone: dict[int, str] = {}  # peer: why it will join no more
        self.lost: set[int] = set()  # The peers that went without a goodbye.

    def on_join(self, peer: int, group: int, description: str) -> None:
        with self._changed:
            self._joins[group, peer].append(description)
            self._changed.notify_all()

    def on_give_up(self, group: int, cause: str) -> None:
        with self._changed:
            self.abandoned.setdefault(group, cause)
            self._changed.notify_all()

    def on_gone(self, peer: int, cause: str, *, orderly: bool) -> None:
        with self._changed:
            self.gone.setdefault(peer, cause)
            if not orderly:
                self.lost.add(peer)
            self._changed.notify_all()

    def absent(self, group: int, peers: Sequence[int]) -> list[int]:
        """The peers that have not joined the group's oldest open collective."""
        return [peer for peer in peers if not self._joins.get((group, peer))]

    def take_joins(self, group: int, peers: Sequence[int], seconds: float) -> dict[int, str] | None:
        """Each peer's description of that collective, or None if they have not all come in time, or cannot."""

        def settled() -> bool:
            absent = self.absent(group, peers)
            return not absent or group in self.abandoned or any(peer in self.gone for peer in absent)

        with self._changed:
            self._changed.wait_for(settled, seconds)
            if self.absent(group, peers):
                return None
            return {peer: self._joins[group, peer].popleft() for peer in peers}

    def await_bad_news(self, group: int, peers: Sequence[int], seconds: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: group in self.abandoned or not self.lost.isdisjoint(peers), seconds)
