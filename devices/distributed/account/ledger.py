"""Pairs the calls of all the ranks: the nth collectives of a group, and each send with its receive.

It knows only what was issued, never what has ended. Each rank's calls come in order, but ranks may come in any.
"""

from __future__ import annotations

import dataclasses
from collections import deque
from collections.abc import Iterator, Sequence

from .calls import Issued

AHEAD = 2048  # Of the calls by which a rank is ahead of its peers, the oldest so many are kept, and the rest counted.
MAILBOXES = 16384


@dataclasses.dataclass(eq=False)
class Meeting:
    """One collective or one message, with the call of each rank that has come to it."""

    ranks: Sequence[int]  # Those that take part. For a receive from anyone, those that could.
    since: float
    number: int = 0  # A collective's, within its group.
    calls: dict[int, Issued] = dataclasses.field(default_factory=dict)
    is_settled: bool = False  # Whether all have come.
    is_certain: bool = True  # False if the calls are not all here, or may belong to other meetings.

    @property
    def first(self) -> Issued:
        return next(iter(self.calls.values()))


class _Collectives:
    def __init__(self, ranks: Sequence[int]) -> None:
        self.counts = dict.fromkeys(ranks, 0)
        self.open: dict[int, Meeting] = {}
        self.settled = 0
        self._behind = len(ranks)  # How many ranks have issued no more than is settled.

    def add(self, rank: int, issued: Issued, now: float) -> Meeting | None:
        number = self.counts[rank] = self.counts[rank] + 1
        meeting = self.open.get(number)
        if meeting is None and number <= self.settled + AHEAD:
            meeting = self.open[number] = Meeting(issued.ranks, now, number)
        if meeting is not None:
            meeting.calls[rank] = issued
        if number == self.settled + 1:
            self._behind -= 1
            if not self._behind:
                assert meeting is not None
                meeting.is_settled, meeting.is_certain = True, len(meeting.calls) == len(self.counts)
                del self.open[number]
                self.settled = number
                self._behind = list(self.counts.values()).count(number)
        return meeting


class _Mailbox:
    """The messages to one rank under one tag that lack their other end, by sender."""

    def __init__(self) -> None:
        self.open: dict[int | None, deque[Meeting]] = {}
        self.uncounted: dict[int | None, int] = {}  # Those beyond AHEAD. They follow the others.

    def add(self, rank: int, sender: int | None, issued: Issued, now: float) -> Meeting | None:
        queue = self.open.setdefault(sender, deque())
        if queue and queue[0].first.signature.verb != issued.signature.verb:
            meeting = queue.popleft()
            meeting.calls[rank], meeting.is_settled = issued, True
            if self.uncounted.get(sender) and not queue:  # Any of them stands for the rest.
                self.uncounted[sender] -= 1
                calls = {peer: call for peer, call in meeting.calls.items() if peer != rank}
                queue.append(Meeting(meeting.ranks, now, calls=calls, is_certain=False))
            if not queue:
                del self.open[sender]
            return meeting
        if len(queue) >= AHEAD or self.uncounted.get(sender):
            self.uncounted[sender] = self.uncounted.get(sender, 0) + 1
            return None
        peer = peer_of(issued)
        ranks = issued.ranks if peer is None else (rank, peer)
        queue.append(meeting := Meeting(ranks, now, calls={rank: issued}, is_certain=sender is not None))
        return meeting


def peer_of(message: Issued) -> int | None:
    return message.signature.target if message.signature.verb == "send" else message.signature.source


class Ledger:
    def __init__(self) -> None:
        self._groups: dict[str, _Collectives] = {}
        self._mailboxes: dict[tuple[str, int | None, int], _Mailbox] = {}  # By group, receiver and tag.
        self._pooled: set[tuple[str, int | None]] = set()  # Groups and ranks that have received from anyone.
        self._follows_messages = True

    def add(self, rank: int, issued: Issued, now: float = 0.0) -> Meeting | None:
        """The meeting that a call belongs to, unless that is too far ahead to be kept."""
        key = key_of(issued)
        if issued.tag is None:
            group = self._groups.get(key) or self._groups.setdefault(key, _Collectives(issued.ranks))
            return group.add(rank, issued, now) if rank in group.counts else None
        peer = peer_of(issued)
        if peer == rank or not self._follows_messages:
            return None
        sender, receiver = (rank, peer) if issued.signature.verb == "send" else (peer, rank)
        if sender is None and (key, receiver) not in self._pooled:
            self._pool(key, receiver, now)
        mailbox = self._mailboxes.setdefault(address := (key, receiver, issued.tag), _Mailbox())
        meeting = mailbox.add(rank, None if (key, receiver) in self._pooled else sender, issued, now)
        if not mailbox.open:
            del self._mailboxes[address]
        elif len(self._mailboxes) > MAILBOXES:  # To forget only some would pair later calls wrongly.
            self._follows_messages = False
            self._mailboxes.clear()
        return meeting

    def _pool(self, key: str, receiver: int | None, now: float) -> None:
        """Which message a receive from anyone took is not known. So from now on this rank's are only counted."""
        self._pooled.add((key, receiver))
        for address in [address for address in self._mailboxes if address[:2] == (key, receiver)]:
            mailbox = self._mailboxes.pop(address)
            for sender, queue in mailbox.open.items():
                for meeting in [*queue, *[queue[-1]] * mailbox.uncounted.get(sender, 0)]:
                    meeting.is_settled, meeting.is_certain = True, False
                    self.add(*next(iter(meeting.calls.items())), now)

    def unsettled(self) -> Iterator[tuple[Meeting, list[int]]]:
        """The oldest meeting of each group and each pair that some rank has not come to, and those ranks."""
        for group in self._groups.values():
            if meeting := group.open.get(group.settled + 1):
                yield meeting, [rank for rank, count in group.counts.items() if count == group.settled]
        for mailbox in self._mailboxes.values():
            for queue in mailbox.open.values():
                yield queue[0], [rank for rank in queue[0].ranks if rank not in queue[0].calls]


def key_of(issued: Issued) -> str:
    """A group's name is not enough: the parts of a split group may share one."""
    return f"{issued.group} {issued.ranks[0]}"
