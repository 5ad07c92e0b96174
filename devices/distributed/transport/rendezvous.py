"""How ranks find one another through a store that may hold the keys of an earlier world, or be about to close."""

# torch's stubs lack some of a store's methods.
# mypy: disable-error-code="attr-defined"

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

import torch.distributed as c10d

from ..checks.signature import hash_of
from ..errors import Call, CommTimeoutError, name_ranks
from ..polling import wait_while

_Result = TypeVar("_Result")

_has_met = False  # Whether this process has been part of a world before.


def meet(call: Call, store: c10d.Store, ranks: Sequence[int], rank: int, timeout: float) -> c10d.Store:
    """Wait for all the ranks, and return a part of the store that nobody has used.

    Each rank counts its visits to the store. Its prefix is a hash of every rank's count, and it signs in under that.
    Only the ranks that are here now can have signed in under a prefix that has this visit in it. All this is done by
    adding, since a store that is written in Python may have no more than gloo needs.
    """
    store.add(f"visits {rank}", 1)
    store.add("visits", 1)
    prefix, visits, absent = "", 0, list(ranks)

    def is_anyone_absent() -> bool:
        nonlocal prefix, visits, absent
        if visits != (visits := store.add("visits", 0)):
            prefix, absent = hash_of(repr([store.add(f"visits {peer}", 0) for peer in ranks])), list(ranks)
            store.add(f"{prefix} {rank}", 1)
        while absent and store.add(f"{prefix} {absent[-1]}", 0):
            absent.pop()
        return bool(absent)

    wait_while(is_anyone_absent, timeout)  # Here, Ctrl-C is heard and the absent are known. Not so in gloo.
    if absent := [peer for peer in absent if not store.add(f"{prefix} {peer}", 0)]:
        cause = f"timed out after {timeout:g} s: {name_ranks(absent)} did not start a checked group"
        raise call.error(CommTimeoutError, f"{cause}; to talk to plain torch.distributed, pass checked=False")
    return c10d.PrefixStore(prefix, store)


def with_second_try(first: Callable[[], _Result], second: Callable[[], _Result]) -> _Result:
    """A rank that starts its next world early reaches the last one's store, which its host then closes."""
    global _has_met
    may_be_early, _has_met = _has_met, True
    try:
        return first()
    except c10d.DistNetworkError:
        if not may_be_early:
            raise
    return second()


def reconnect(store: c10d.Store, size: int) -> c10d.TCPStore | None:
    """A new client of the server behind a store, if there is one."""
    inner = store.underlying_store if isinstance(store, c10d.PrefixStore) else store
    while isinstance(inner, c10d.PrefixStore):
        inner = inner.underlying_store
    return c10d.TCPStore(inner.host, inner.port, size, False, store.timeout) if type(inner) is c10d.TCPStore else None
