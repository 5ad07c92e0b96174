"""The caching allocator: keeps freed buffers for later tensors, if the device asks for that."""

import collections
from collections.abc import Callable
from typing import Any, NamedTuple

from ...dispatcher.counts import Count, OnDrop
from ...dispatcher.signals import unless_interrupt

_SMALLEST = 512
_SIZES_PER_DOUBLING = 8  # So at most a ninth of a large buffer is unused.


def rounded(nbytes: int) -> int:
    """The size of the buffer that serves a request. Few sizes make a match likely, even as a sequence grows."""
    step = max(_SMALLEST, (1 << (nbytes - 1).bit_length()) // (2 * _SIZES_PER_DOUBLING))
    return -(-nbytes // step) * step


class Lease(NamedTuple):
    buffer: Any
    is_new: bool  # Otherwise a queued kernel may still be using it.
    token: object  # The buffer returns to the cache when this is dropped.


class Cache:
    """The buffers that no tensor uses. It takes no lock, since one may return at any moment."""

    def __init__(self) -> None:
        self._free: dict[int, list[tuple[Any, OnDrop]]] = collections.defaultdict(list)
        self.spare = Count()  # the bytes of those, and the unused ends of the buffers that are in use

    def lease(self, nbytes: int, allocate: Callable[[int], Any]) -> Lease:
        size = rounded(nbytes)
        try:
            kept, is_new = self._free[size].pop(), False
        except unless_interrupt(IndexError):
            try:
                buffer = allocate(size)
            except unless_interrupt(MemoryError):
                buffer, size = allocate(nbytes), nbytes  # Rounding up must not be what fills the device.
            kept, is_new = (buffer, self.spare.add(size)), True
        return Lease(kept[0], is_new, (OnDrop(self._free[size].append, kept), self.spare.add(-nbytes)))

    def empty(self) -> None:
        for buffers in list(self._free.values()):
            buffers.clear()
