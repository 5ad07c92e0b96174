"""The connections that checked groups share. They are pyboost's own, so no frame can meet plain gloo's traffic."""

from __future__ import annotations

import contextlib
import time
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from typing import cast

import torch.distributed as c10d

from .. import c10d_private
from ..checks.deadlock import Detector
from ..checks.new_groups import NewGroups
from ..checks.replicas import Replicas
from ..polling import GRACE, wait_while
from . import loopback, regions, wire
from .gloo import GlooChannel
from .inbox import Inbox
from .link import Link
from .peer_status import PeerStatus
from .poller import Poller
from .shared import SharedChannel


class _Gloo(c10d.ProcessGroupGloo):
    """Unlike torch's own class, it lets an instance be given attributes."""


class Transport:
    def __init__(
        self,
        store: c10d.Store,
        ranks: Sequence[int],
        rank: int,
        timeout: float,
        detector: Detector,
        in_place_of_gloo: bool,
    ) -> None:
        """All the ranks are known to be here, and nothing has been written to the store."""
        self.status = PeerStatus(rank)
        self.new_groups, self.replicas = NewGroups(rank, self.status.notes), Replicas(rank, self.status.notes)
        self.inbox = Inbox(self.status)
        self._store = store
        self._is_local = loopback.reaches_all(store, ranks, rank)
        self._keys: Counter[str] = Counter()
        self._first_of_groups: c10d.ProcessGroup | None = None
        self.pairs = regions.share(store, ranks, rank, in_place_of_gloo)
        self._poller = Poller(next(iter(self.pairs.values())).own) if self.pairs else None
        self.shared: dict[int, SharedChannel] = {}
        backend = self._connect("frames", ranks.index(rank), len(ranks), timeout)
        self.links: dict[int, Link] = {}
        for index, peer in enumerate(ranks):
            if self._poller and peer in self.pairs:
                self.shared[peer] = SharedChannel(self.pairs[peer], self._poller, backend, index, wire.LARGEST_FRAME)
            if peer != rank:
                channel = self.shared.get(peer) or GlooChannel(backend, index, wire.LARGEST_FRAME)
                self.links[peer] = Link(wire.Wire(channel, peer), self.status, detector, self.inbox)
        if self._poller:
            self._poller.start()
        self._detector = detector
        detector.inquiries.append(self.status.faults.inquiry)

    def new_key(self, name: str, ranks: Sequence[int]) -> str:
        """What a new group is known by to its members. Unlike its name, it is never used again."""
        self._keys[key := f"{name} {list(ranks)}"] += 1
        return f"{key} {self._keys[key]}"

    def connect(self, key: str, rank: int, size: int, timeout: float) -> c10d.ProcessGroup:
        """A backend for a group. They all share gloo's I/O thread and its files, but not with the frames."""
        backend = self._connect(key, rank, size, timeout, self._first_of_groups)
        self._first_of_groups = self._first_of_groups or backend
        return backend

    def _connect(self, key: str, rank: int, size: int, timeout: float, like: object = None) -> c10d.ProcessGroup:
        store, limit = c10d.PrefixStore(key, self._store), timedelta(seconds=max(timeout, GRACE))
        with loopback.by_default() if self._is_local else contextlib.nullcontext():
            backend = _Gloo(store, rank, size, c10d_private.gloo_options(limit, like) if like else limit)
        return cast("c10d.ProcessGroup", backend)  # It has the same methods, but no types for them.

    def silent(self, peers: Sequence[int]) -> list[int]:
        """The peers that are connected but do not answer: stopped, or on a machine that has vanished."""
        answered = {peer: self.links[peer].wire.ping() for peer in peers}

        def unheard() -> list[int]:
            return [peer for peer in peers if peer not in self.status.gone and not answered[peer]()]

        wait_while(unheard, GRACE)
        return unheard()

    def flush(self, deadline: float) -> None:
        """Wait until closing would lose no message."""

        def unflushed() -> list[Link]:
            return [link for link in self.links.values() if not (link.ended.is_set() or link.wire.is_flushed())]

        for link in unflushed():
            link.wire.ping()
        wait_while(unflushed, deadline - time.monotonic())

    def close(self) -> list[str]:
        """End every link and its threads. Returns the messages that this strands."""
        self._detector.inquiries.remove(self.status.faults.inquiry)
        self._first_of_groups = None
        for link in self.links.values():
            link.wire.send(wire.CLOSE)
        deadline = time.monotonic() + GRACE
        for link in self.links.values():
            link.ended.wait(max(0.0, deadline - time.monotonic()))
        for link in self.links.values():
            link.wire.channel.close()
        if self._poller:
            self._poller.stop(GRACE)
        stranded = []
        for link in self.links.values():
            link.join(GRACE)
            if keys := self.inbox.unclaimed(link.peer):
                stranded.append(f"{len(keys)} message(s) from rank {link.peer}, never received (tag {keys[0][1]})")
        self.inbox.jobs.close(GRACE)
        self.status.notes.listeners.clear()  # In a cycle, gloo's threads and files would last until a collection.
        return stranded
