"""The caching allocator: keeps freed buffers for later tensors, if the device asks for that."""

import collections
from collections.abc import Callable
from typing import Any

_SMALLEST = 512
_SIZES_PER_DOUBLING = 8  # So at most a ninth of a large buffer is unused.


def rounded(nbytes: int) -> int:
    """The size of the buffer that serves a request. Few sizes make a match likely, even as a sequence grows."""
    step = max(_SMALLEST, (1 << (nbytes - 1).bit_length()) // (2 * _SIZES_PER_DOUBLING))
    return -(-nbytes // step) * step


class Cache:
    """The buffers that no tensor uses. It takes no lock, since a finaliser may call it at any moment."""

    def __init__(self) -> None:
        self._free: dict[int, list[Any]] = collections.defaultdict(list)
        self.spare = 0  # the bytes of those, and the unused ends of the buffers that are in use

    def lease(self, nbytes: int, allocate: Callable[[int], Any]) -> "Lease":
        size = rounded(nbytes)
        try:
            buffer = self._free[size].pop()
        except IndexError:
            try:
                buffer = allocate(size)
            except MemoryError:
                buffer, size = allocate(nbytes), nbytes  # Rounding up must not be what fills the device.
            self.spare += size
        self.spare -= nbytes
        return Lease(self, buffer, size, nbytes)

    def give_back(self, lease: "Lease") -> None:
        self.spare += lease.used
        self._free[lease.size].append(lease.buffer)

    def empty(self) -> None:
        free, self._free = self._free, collections.defaultdict(list)
        self.spare -= sum(size * len(buffers) for size, buffers in list(free.items()))


class Lease:
    """A buffer from the cache, to which it returns when this is dropped."""

    __slots__ = ("buffer", "cache", "size", "used")

    def __init__(self, cache: Cache, buffer: Any, size: int, used: int) -> None:
        self.cache, self.buffer, self.size, self.used = cache, buffer, size, used

    def __del__(self) -> None:
        self.cache.give_back(self)
