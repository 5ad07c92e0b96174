"""Carries batches to rank 0 through the job's own store, so the watcher opens no port and needs no backend.

Each rank has a fixed number of requests for the store at each tick, however many ranks there are.
"""

from __future__ import annotations

import json
import os
import secrets
from collections.abc import Iterator

import torch.distributed as c10d

from ....dispatcher.signals import suppress

# Rank 0 adds 1 to the pulse at each tick, and these when they become true.
HAS_LEFT = 1 << 40
ABORT = 1 << 41
_WORD = secrets.token_hex(8)


def _for_this_world(store: c10d.Store) -> c10d.Store:
    """One store may serve several worlds of the same processes, one after another."""
    with suppress(RuntimeError):  # A client of its own, as the program may be waiting in the other. Not all have one.
        store = store.clone()  # type: ignore[attr-defined]
    return c10d.PrefixStore(f"pyboost watch {store.add(f'pyboost watch {_WORD} {os.getpid()}', 1)}", store)


class Inbox:
    """Rank 0's end. It starts a session, since the store may also hold those of a job's earlier attempts."""

    def __init__(self, store: c10d.Store) -> None:
        store = _for_this_world(store)
        self._store = c10d.PrefixStore(str(store.add("session", 1)), store)
        self._count = 0
        self._unread: list[str] = []

    def collect(self) -> Iterator[bytes]:
        """A rank takes a number and then writes under it. It may be killed in between, so that is not waited for."""
        self._store.add("pulse", 1)
        known, self._count = self._count, self._store.add("count", 0)
        keys, self._unread = [*self._unread, *(f"batch {number + 1}" for number in range(known, self._count))], []
        for key in keys:
            if self._store.check([key]):
                yield self._store.get(key)
                with suppress(RuntimeError):  # Not every store can.
                    self._store.delete_key(key)
            else:
                self._unread.append(key)

    def abort(self) -> None:
        self._store.add("pulse", ABORT)

    def leave(self, whereabouts: str, counts: dict[str, int]) -> None:
        self._store.set("farewell", json.dumps([whereabouts, counts]))
        self._store.add("pulse", HAS_LEFT)

    def hung_up(self) -> int:
        """How many ranks have finished with the store. It may be rank 0's own, and close when that leaves."""
        return self._store.add("hung up", 0)


class Outbox:
    """The end of any other rank."""

    def __init__(self, store: c10d.Store) -> None:
        self._world = _for_this_world(store)
        self._session, self._store = 0, self._world
        self._first_pulse = 0
        self.is_connected = False

    def pulse(self) -> int:
        """Until a session's pulse has been seen to change, it may be that of an earlier attempt."""
        if not self.is_connected and self._session != (session := self._world.add("session", 0)):
            self._session, self._store = session, c10d.PrefixStore(str(session), self._world)
            self._first_pulse = self._store.add("pulse", 0)
        pulse = self._store.add("pulse", 0)
        self.is_connected |= pulse != self._first_pulse
        return pulse if self.is_connected else 0

    def post(self, batch: bytes) -> None:
        self._store.set(f"batch {self._store.add('count', 1)}", batch)  # type: ignore[arg-type]

    def farewell(self) -> tuple[str, dict[str, int]]:
        whereabouts, counts = json.loads(self._store.get("farewell"))
        return whereabouts, counts

    def hang_up(self) -> None:
        self._store.add("hung up", 1)
