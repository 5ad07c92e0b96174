"""The simulated chip's global memory: a budget of bytes, handed out as buffers."""

from functools import partial

import numpy as np
import torch


class GlobalMemory:
    """Counts the bytes in use against a capacity. The host backs each buffer only once it is written."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.taken = 0
        self.freed: list[int] = []  # not yet subtracted

    @property
    def used(self) -> int:
        while True:  # Python changes threads only at a call or at the end of a loop's body, so this needs no lock.
            if not self.freed:
                return self.taken
            self.taken -= self.freed[-1]
            del self.freed[-1]


class Buffer:
    """A run of global memory, which goes back to the pool when this object is dropped."""

    __slots__ = ("__del__", "_bytes")

    def __init__(self, memory: GlobalMemory, nbytes: int, storage: torch.UntypedStorage | None = None) -> None:
        """A buffer over new bytes, or over those of a CPU storage that it takes over."""
        if nbytes > memory.capacity - memory.used:
            raise MemoryError(
                f"npusim cannot allocate {nbytes} bytes: {memory.used} of its {memory.capacity} are in use"
            )
        self.__del__ = partial(memory.freed.append, nbytes)  # A finaliser in Python could swallow a Ctrl-C.
        memory.taken += nbytes  # With no call since the line above, Ctrl-C finds both done or neither.
        self._bytes = np.empty(nbytes, np.uint8).data if storage is None else storage

    @property
    def data(self) -> memoryview:
        if not isinstance(self._bytes, memoryview):  # Made late, since it costs more than a small op does.
            self._bytes = torch.empty(0, dtype=torch.uint8, device="cpu").set_(self._bytes).numpy().data
        return self._bytes
