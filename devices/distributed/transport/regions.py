"""The memory that ranks share, and how two ranks find out that they can.

Each rank has one region, with a ring for the pieces from each peer. It is a file with no name, so it ends with the last
process that maps it, and the size of /dev/shm does not limit it. A page takes memory only once it has been written.
"""

from __future__ import annotations

import ctypes
import json
import mmap
import os
import secrets
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch.distributed as c10d

from ....dispatcher.errors import ArgumentValueError
from ....dispatcher.signals import suppress
from .semaphore import Semaphore

VARIABLE = "PYBOOST_SHARED_MEMORY"
PIECE = 256 << 10  # It is still in the cache when the peer reads it.
SLOT = 64 + PIECE  # A piece and its header.
_LINE = 64  # No two semaphores share a cache line.
_FEWEST_SLOTS, _MOST_SLOTS, _SLOTS_OF_A_RANK = 2, 8, 64
_RING = 3 * _LINE + _MOST_SLOTS * SLOT
# Linux's numbers. A Python that was built for old systems, as conda's are, has neither their names nor memfd_create.
_CLOEXEC_AND_SEALABLE, _ADD_SEALS, _FIXED_SIZE = 3, 1033, 7


def _setting() -> str:
    if (setting := os.environ.get(VARIABLE, "")) not in ("", "0", "1"):
        raise ArgumentValueError(f"{VARIABLE} is {setting!r}, but must be 0 or 1")
    return setting


class Ring(NamedTuple):
    """One direction between two ranks."""

    filled: Semaphore  # The sender posts it for each slot that it has written,
    emptied: Semaphore  # and the receiver for each that it has read.
    closed: memoryview  # One byte, which either may set.
    slots: list[memoryview]


class Region:
    def __init__(self, descriptor: int, size: int) -> None:
        self._memory = memoryview(mmap.mmap(descriptor, _length(size)))
        self._address = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        self.token = self._memory[:32]
        # The owner's poller posts `asleep` before it waits for `bell`. Whoever takes that must ring.
        self.bell, self.asleep = Semaphore(self._address + _LINE), Semaphore(self._address + 2 * _LINE)

    def ring(self, sender: int, depth: int = 0) -> Ring:
        start = _length(sender)
        filled, emptied = Semaphore(self._address + start), Semaphore(self._address + start + _LINE)
        slots = [self._memory[start + 3 * _LINE + index * SLOT :][:SLOT] for index in range(depth)]
        return Ring(filled, emptied, self._memory[start + 2 * _LINE :][:1], slots)

    def wake(self) -> None:
        if not self.asleep.is_empty():
            self.bell.post()


class Pair(NamedTuple):
    """What this rank shares with one peer."""

    own: Region
    theirs: Region
    incoming: Ring
    outgoing: Ring
    opened: set[int]  # The ranks whose memory the peer has opened.
    is_for_gloo: bool  # Whether both want it for groups that are called gloo too.


def share(store: c10d.Store, ranks: Sequence[int], rank: int, in_place_of_gloo: bool) -> dict[int, Pair]:
    """The peers whose memory this rank has opened, and who have opened its. All the ranks ask together."""
    own, address, descriptor = None, "", None
    wanted = _setting() == "1" or not (_setting() or in_place_of_gloo)
    with suppress(OSError):
        if wanted and len(ranks) > 1 and sys.platform == "linux":
            descriptor = _new_file(f"pyboost-{(token := secrets.token_hex(16))}")
            own, address = _create(descriptor, len(ranks), token), f"{os.getpid()} {descriptor} {token}"
    try:
        store.set(f"memory {rank}", address)
        return {} if own is None else _pair_up(store, ranks, rank, own)
    finally:
        if descriptor is not None:
            os.close(descriptor)


def _pair_up(store: c10d.Store, ranks: Sequence[int], rank: int, own: Region) -> dict[int, Pair]:
    addresses = {peer: store.get(f"memory {peer}").decode() for peer in ranks if peer != rank}
    opened = {peer: region for peer, at in addresses.items() if at and (region := _open(at, len(ranks)))}
    for peer in opened:
        ring = own.ring(ranks.index(peer))
        ring.filled.create()
        ring.emptied.create()
    store.set(f"opened {rank}", json.dumps([list(opened), _setting()]))
    pairs = {}
    for peer, theirs in opened.items():
        seen, setting = json.loads(store.get(f"opened {peer}"))
        if rank in seen:
            depth = min(max(_SLOTS_OF_A_RANK // max(len(opened), len(seen)), _FEWEST_SLOTS), _MOST_SLOTS)
            rings = own.ring(ranks.index(peer), depth), theirs.ring(ranks.index(rank), depth)
            pairs[peer] = Pair(own, theirs, *rings, set(seen), setting == _setting() == "1")
    return pairs


def serve_all(pairs: Mapping[int, Pair], peers: Sequence[int], in_place_of_gloo: bool) -> bool:
    """Whether every two members of a group share memory, and want to. Each member comes to the same answer."""
    return bool(peers) and all(
        peer in pairs and {*peers} <= {peer, *pairs[peer].opened} and (pairs[peer].is_for_gloo or not in_place_of_gloo)
        for peer in peers
    )


def _length(rings: int) -> int:
    return 3 * _LINE + rings * _RING


def _new_file(label: str) -> int:
    create = getattr(ctypes.CDLL(None), "memfd_create", None)
    if create is None or (descriptor := int(create(label.encode(), _CLOEXEC_AND_SEALABLE))) < 0:
        raise OSError("memfd_create has failed")
    return descriptor


def _create(descriptor: int, size: int, token: str) -> Region:
    import fcntl  # Not every system has it.

    os.fchmod(descriptor, 0o600)
    os.ftruncate(descriptor, _length(size))
    fcntl.fcntl(descriptor, _ADD_SEALS, _FIXED_SIZE)
    region = Region(descriptor, size)
    region.token[:] = token.encode()
    region.bell.create()
    region.asleep.create()
    return region


def _open(address: str, size: int) -> Region | None:
    """On another machine, or in another container, the same numbers name some other file or none."""
    pid, number, token = address.split()
    path = f"/proc/{int(pid)}/fd/{int(number)}"
    with suppress(OSError, ValueError):
        if token in os.readlink(path):  # Even opening a file that is not ours might disturb its owner.
            with open(path, "r+b", buffering=0) as file:
                region = Region(file.fileno(), size)
            return region if region.token == token.encode() else None
    return None
