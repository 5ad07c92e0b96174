"""The simulated chip's global memory: a budget of bytes, handed out as buffers."""

import ctypes
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

_CACHE_LINE = 64


class Buffer:
    """A run of global memory, which goes back to the pool when this object is dropped."""

    __slots__ = ("__del__", "_bytes")
    __del__: Callable[[], None]  # A built-in function, since a finaliser in Python could swallow a Ctrl-C.
    _bytes: memoryview | torch.UntypedStorage

    @property
    def data(self) -> memoryview:
        if not isinstance(self._bytes, memoryview):  # Made late, since it costs more than a small op does.
            self._bytes = torch.empty(0, dtype=torch.uint8, device="cpu").set_(self._bytes).numpy().data
        return self._bytes


class GlobalMemory:
    """Counts the bytes in use against a capacity. The host backs each buffer only once it is written."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._taken = 0
        self._freed: list[int] = []  # not yet subtracted
        self._finalisers: dict[int, Callable[[], None]] = {}  # by size. A fallback would notice an lru_cache's cost.

    @property
    def used(self) -> int:
        while True:  # Python changes threads only at a call or at the end of a loop's body, so this needs no lock.
            if not self._freed:
                return self._taken
            self._taken -= self._freed[-1]
            del self._freed[-1]

    def take(self, nbytes: int, storage: torch.UntypedStorage | None = None) -> Buffer:
        """A buffer over new bytes, or over those of a CPU storage that it takes over."""
        must_settle = nbytes > self.capacity - self._taken or len(self._freed) > 64
        if must_settle and nbytes > self.capacity - self.used:
            raise MemoryError(f"npusim cannot allocate {nbytes} bytes: {self.used} of its {self.capacity} are in use")
        buffer = Buffer()
        buffer.__del__ = self._finalisers.get(nbytes) or self._new_finaliser(nbytes)
        self._taken += nbytes  # With no call since the line above, Ctrl-C finds both done or neither.
        buffer._bytes = _aligned(nbytes) if storage is None else storage
        return buffer

    def _new_finaliser(self, nbytes: int) -> Callable[[], None]:
        if len(self._finalisers) >= 256:
            self._finalisers.clear()
        return self._finalisers.setdefault(nbytes, partial(self._freed.append, nbytes))


def _aligned(nbytes: int) -> memoryview:
    """New bytes that start on a cache line, as torch's do. Off one, the CPU's vector loops are a tenth slower."""
    data = np.empty(nbytes + _CACHE_LINE, np.uint8).data
    start = -ctypes.addressof(ctypes.c_char.from_buffer(data)) % _CACHE_LINE
    return data[start : start + nbytes]
