"""The connections of a checked world. They are its own, so no frame can meet torch.distributed's traffic."""

from __future__ import annotations

import time
from collections.abc import Callable
from datetime import timedelta
from typing import cast

import torch.distributed as c10d

from . import stores, wire
from .errors import Call, CommTimeoutError, name_ranks
from .link import Link
from .peer_status import PeerStatus

GRACE = 2.0  # Seconds that a live peer or a woken thread is given to answer.


class Transport:
    def __init__(self, call: Call, store: stores.Store, rank: int, size: int, timeout: float) -> None:
        # A store may outlive several worlds, and gloo would read the addresses of an earlier one.
        self.store = stores.PrefixStore(f"pyboost/{store.add(f'pyboost/worlds/{rank}', 1)}", store)
        self._await_peers(call, rank, size, timeout)
        self.status = PeerStatus()
        self._backend = self.connect("frames", rank, size, timeout)
        self.links = {peer: Link(self._backend, peer, self.status) for peer in range(size) if peer != rank}

    def connect(self, name: str, rank: int, size: int, timeout: float) -> c10d.ProcessGroup:
        store = stores.PrefixStore(name, self.store)
        backend = c10d.ProcessGroupGloo(store, rank, size, timedelta(seconds=max(timeout, GRACE)))
        return cast("c10d.ProcessGroup", backend)  # It has the same methods, but no types for them.

    def _await_peers(self, call: Call, rank: int, size: int, timeout: float) -> None:
        """Wait here, where Ctrl-C is heard and the absent are known, rather than in gloo."""
        self.store.set(f"present/{rank}", "")
        absent = list(range(size))

        def is_anyone_absent() -> bool:
            absent[:] = [peer for peer in absent if not self.store.check([f"present/{peer}"])]
            return bool(absent)

        wait_while(is_anyone_absent, timeout)
        if absent:
            raise call.error(
                CommTimeoutError,
                f"timed out after {timeout:g} s: {name_ranks(absent)} did not start a checked group; "
                "to talk to plain torch.distributed, pass checked=False",
            )

    def leave(self) -> list[str]:
        """Tell the peers to expect nothing new. Returns the receives that this strands."""
        stranded = []
        for link in self.links.values():
            for receive in link.inbox.unmatched():
                receive._observed = True
                stranded.append(str(receive._call))
            link.inbox.refuse("the process group was destroyed")
            link.wire.send(wire.LEAVE)
        return stranded

    def is_busy(self) -> bool:
        return any(link.is_busy() for link in self.links.values())

    def close(self) -> list[str]:
        """End every link and its threads. Returns the messages that this strands."""
        stranded = []
        for link in self.links.values():
            for offer in link.outbox.pending():
                offer._observed = True
                stranded.append(str(offer._call))
            link.outbox.refuse("the process group was destroyed")
            link.wire.send(wire.CLOSE)
        deadline = time.monotonic() + GRACE
        for link in self.links.values():
            link.await_end(max(0.0, deadline - time.monotonic()))
        wire.sever(self._backend, self.links)
        for link in self.links.values():
            link.join(GRACE)
            if tags := link.inbox.unclaimed_tags():
                stranded.append(f"{len(tags)} message(s) from rank {link.peer}, never received (tag {tags[0]})")
        return stranded


def wait_while(condition: Callable[[], bool], seconds: float) -> None:
    """Poll, for the start and the end of a world, where a millisecond does not matter."""
    deadline, pause = time.monotonic() + seconds, 0.0002
    while condition() and time.monotonic() < deadline:
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
