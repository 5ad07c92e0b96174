"""A device that keeps its tensors in the host's memory, as a simulator does."""

import ctypes
from typing import SupportsFloat

import numpy as np
import torch

from .counts import Count, OnDrop
from .device import Device
from .schema.values import wrong_type

_CACHE_LINE = 64


class Buffer(OnDrop):
    """A run of bytes, which counts against its pool until this object is dropped."""

    __slots__ = ("_bytes",)
    _bytes: memoryview | torch.UntypedStorage

    @property
    def data(self) -> memoryview:
        if not isinstance(self._bytes, memoryview):  # Made late, since it costs more than a small op does.
            self._bytes = torch.empty(0, dtype=torch.uint8, device="cpu").set_(self._bytes).numpy().data
        return self._bytes


class Pool:
    """Counts the bytes in use against a capacity. The host backs each buffer only once it is written."""

    def __init__(self, name: str, capacity: int) -> None:
        self.name, self.capacity = name, capacity
        self.in_use = Count()

    @property
    def used(self) -> int:
        return self.in_use.total()

    def take(self, nbytes: int, storage: torch.UntypedStorage | None = None) -> Buffer:
        """A buffer over new bytes, or over those of a CPU storage that it takes over."""
        if nbytes > self.capacity - (used := self.in_use.total()):
            raise MemoryError(f"{self.name} cannot allocate {nbytes} bytes: {used} of its {self.capacity} are in use")
        buffer: Buffer = self.in_use.add(nbytes, Buffer)
        buffer._bytes = _aligned(nbytes) if storage is None else storage
        return buffer

    def take_over(self, storage: torch.UntypedStorage) -> Buffer:
        """The same for a storage for which the compiled core has already found room."""
        buffer: Buffer = self.in_use.add(len(storage), Buffer)
        buffer._bytes = storage
        return buffer


class HostDevice(Device):
    """A `Device` with room for `memory` bytes, which it keeps on the host. A subclass needs only a `name`."""

    # adopted.cpp stands in for `adopt`, unless a subclass has replaced it, so that a fallback runs no Python.

    def __init__(self, memory: int = 32 << 30) -> None:
        if not isinstance(memory, SupportsFloat):
            raise wrong_type(f"{type(self).__name__}: memory", "a number of bytes", memory)
        self.memory = Pool(getattr(self, "name", "the device"), memory)
        self.total_memory = memory

    def allocate(self, nbytes: int) -> Buffer:
        return self.memory.take(nbytes)

    def adopt(self, storage: torch.UntypedStorage) -> Buffer:
        return self.memory.take(len(storage), storage)

    def write(self, buffer: Buffer, offset: int, data: memoryview) -> None:
        buffer.data[offset : offset + data.nbytes] = data.cast("B")

    def read(self, buffer: Buffer, offset: int, out: memoryview) -> None:
        out.cast("B")[:] = buffer.data[offset : offset + out.nbytes]

    def host_view(self, buffer: Buffer) -> memoryview:
        return buffer.data


def _aligned(nbytes: int) -> memoryview:
    """New bytes that start on a cache line, as torch's do. Off one, the CPU's vector loops are a tenth slower."""
    data = np.empty(nbytes + _CACHE_LINE, np.uint8).data
    start = -ctypes.addressof(ctypes.c_char.from_buffer(data)) % _CACHE_LINE
    return data[start : start + nbytes]
