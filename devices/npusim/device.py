"""The `npusim` device."""

import functools
import weakref
from contextlib import AbstractContextManager, suppress

import torch

from ...dispatcher import ArgumentValueError, HostDevice, PyboostError
from .sanitizer import sanitize


class NpuSim(HostDevice):
    """A simulated Ascend 950, with `memory` bytes of global memory. `count` of them are `npusim:0` and on."""

    name = "npusim"
    product_name = "Simulated Ascend 950"

    def __init__(self, memory: int = 32 << 30, count: int = 1) -> None:
        super().__init__(memory)
        self.count = count
        self.float_status, self.exact_float_status = 0, False  # Most programs never clear the register.
        _devices[id(self)] = self

    def checking(self) -> AbstractContextManager[object]:
        return sanitize()


_devices: weakref.WeakValueDictionary[int, NpuSim] = weakref.WeakValueDictionary()


@functools.cache  # A device stays enabled for the life of the process.
def enabled_device(place: torch.device | None = None) -> NpuSim:
    """The simulator that holds the tensors there, for a launch with no op to name it."""
    for device in list(_devices.values()):
        with suppress(PyboostError, RuntimeError):
            device.buffer(torch.empty(0, device=place or f"{device.name}:0"))
            return device
    raise ArgumentValueError("launch needs the device; call pb.enable_device('npusim') first")
