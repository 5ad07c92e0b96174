"""The simulated chip's global memory: a budget of bytes, lent out as buffers."""

import numpy as np
import torch


class GlobalMemory:
    """Counts the bytes in use against a capacity. The host backs each buffer only once it is written."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.used = 0


class Buffer:
    """A run of global memory, which goes back to the pool when this object is dropped."""

    __slots__ = ("_bytes", "_memory", "_nbytes")

    def __init__(self, memory: GlobalMemory, nbytes: int, storage: torch.UntypedStorage | None = None) -> None:
        """A buffer over new bytes, or over those of a CPU storage that it takes over."""
        self._memory, self._nbytes = memory, 0
        # Python changes threads only at a call or a loop, so the test and the count need no lock.
        if nbytes > memory.capacity - memory.used:
            raise MemoryError(
                f"npusim cannot allocate {nbytes} bytes: {memory.used} of its {memory.capacity} are in use"
            )
        memory.used += nbytes
        self._nbytes = nbytes
        self._bytes = np.empty(nbytes, np.uint8).data if storage is None else storage

    @property
    def data(self) -> memoryview:
        if not isinstance(self._bytes, memoryview):  # Made late, since it costs more than a small op does.
            self._bytes = torch.empty(0, dtype=torch.uint8, device="cpu").set_(self._bytes).numpy().data
        return self._bytes

    def __del__(self) -> None:
        self._memory.used -= self._nbytes
