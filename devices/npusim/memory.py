"""The simulated chip's global memory: a budget of bytes, lent out as buffers."""

import threading

import numpy as np


class GlobalMemory:
    """Counts the bytes in use against a capacity. The host backs each buffer only once it is written."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.used = 0
        # Re-entrant, since the collector can drop a buffer on a thread that is allocating another.
        self._lock = threading.RLock()

    def allocate(self, nbytes: int) -> "Buffer":
        with self._lock:
            if nbytes > self.capacity - self.used:
                raise MemoryError(
                    f"npusim cannot allocate {nbytes} bytes: {self.used} of its {self.capacity} are in use"
                )
            buffer = Buffer(self, np.empty(nbytes, np.uint8).data)
            self.used += nbytes
        return buffer

    def release(self, nbytes: int) -> None:
        with self._lock:
            self.used -= nbytes


class Buffer:
    """A run of global memory, which goes back to the pool when this object is dropped."""

    __slots__ = ("_memory", "data")

    def __init__(self, memory: GlobalMemory, data: memoryview) -> None:
        self._memory = memory
        self.data = data

    def __del__(self) -> None:
        self._memory.release(len(self.data))
