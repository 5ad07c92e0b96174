"""The simulated chip's global memory: a budget of bytes, lent out as buffers."""

import threading

import numpy as np
import torch


class GlobalMemory:
    """Counts the bytes in use against a capacity. The host backs each buffer only once it is written."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.used = 0
        # Re-entrant, since the collector can drop a buffer on a thread that is allocating another.
        self._lock = threading.RLock()

    def allocate(self, nbytes: int, storage: torch.UntypedStorage | None = None) -> "Buffer":
        """A buffer over new bytes, or over those of a CPU storage that it takes over."""
        with self._lock:
            if nbytes > self.capacity - self.used:
                raise MemoryError(
                    f"npusim cannot allocate {nbytes} bytes: {self.used} of its {self.capacity} are in use"
                )
            buffer = Buffer(self, nbytes, np.empty(nbytes, np.uint8).data if storage is None else storage)
            self.used += nbytes
        return buffer

    def release(self, nbytes: int) -> None:
        with self._lock:
            self.used -= nbytes


class Buffer:
    """A run of global memory, which goes back to the pool when this object is dropped."""

    __slots__ = ("_bytes", "_memory", "_nbytes")

    def __init__(self, memory: GlobalMemory, nbytes: int, backing: memoryview | torch.UntypedStorage) -> None:
        self._memory, self._nbytes, self._bytes = memory, nbytes, backing

    @property
    def data(self) -> memoryview:
        if not isinstance(self._bytes, memoryview):  # Made late, since it costs more than a small op does.
            self._bytes = torch.empty(0, dtype=torch.uint8, device="cpu").set_(self._bytes).numpy().data
        return self._bytes

    def __del__(self) -> None:
        self._memory.release(self._nbytes)
