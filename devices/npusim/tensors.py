"""Turns the tensors of a launch into views of global memory."""

import math
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from ...dispatcher import ArgumentTypeError, ArgumentValueError
from .device import NpuSim
from .elements import storage_type
from .history import History
from .state import Launch
from .view import Region, View


def is_plain(tensor: Tensor) -> bool:
    """Whether the tensor's bytes, read in order, are its elements."""
    return tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()


def view_of(device: NpuSim, launch: Launch, role: str, number: int, tensor: Tensor) -> View:
    if not isinstance(tensor, Tensor) or tensor.is_cpu:
        got = "a CPU tensor" if isinstance(tensor, Tensor) else type(tensor).__name__
        raise ArgumentTypeError(f"launch takes tensors on npusim, got {got} as {role} {number}")
    if not is_plain(tensor):
        raise ArgumentValueError(
            "a launch's tensors must be contiguous, and not lazily conjugated or negated; "
            f"{role} {number} has shape {tuple(tensor.shape)} with strides {tensor.stride()}"
        )
    storage, count = storage_type(tensor.dtype), tensor.numel()
    if count:
        bits = np.frombuffer(device.buffer(tensor).data, storage, count, tensor.storage_offset() * storage.itemsize)
    else:
        bits = np.empty(0, storage)
    # Not np.zeros: its pages are mapped on first use, and at far more cost if that use is a read.
    marks = np.full(count, 0, np.uint8) if launch.sanitized and role in ("output", "workspace") else None
    return View(Region(launch, "GM", role, number, tensor.dtype, marks=marks), 0, 1, bits, marks)


def start_histories(views: Sequence[View]) -> None:
    """Gives each group of overlapping tensors one history, unless the kernel can only read them."""
    groups: list[list[tuple[int, View]]] = []
    stops: list[int] = []
    placed = [(view._bits.ctypes.data, view) for view in views if len(view)]
    for address, view in sorted(placed, key=lambda pair: pair[0]):
        if not groups or address >= stops[-1]:
            groups.append([])
            stops.append(address)
        groups[-1].append((address, view))
        stops[-1] = max(stops[-1], address + view._bits.nbytes)

    for group, stop in zip(groups, stops, strict=True):
        if any(view._region.role != "input" for _, view in group):
            origin = group[0][0]
            unit = math.gcd(*(math.gcd(address - origin, view._bits.itemsize) for address, view in group))
            history = History(stop - origin, unit, aliased=len(group) > 1)
            for address, view in group:
                view._region.history, view._region.start = history, address - origin
