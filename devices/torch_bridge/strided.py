"""Writes a tensor's elements to the device, and never the gaps between them, which another thread may be writing."""

import itertools
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...dispatcher.call.aten import find_op
from ...dispatcher.call.op import CPU, PLAIN
from ...dispatcher.call.policy import COPY
from ...dispatcher.call.route import route_of
from ...dispatcher.call.steps import thread
from ...dispatcher.errors import OutOfMemoryError, Unsupported
from ...dispatcher.tensors import span
from .memory import Memory

_COPY = find_op(COPY)
_FEW_RUNS = 32  # They cost less to write than a kernel does to launch.


def write(memory: Memory, storage: Any, host: Tensor) -> None:
    """Copies the elements of a CPU tensor to the same positions in a device storage, with lazy bits left unresolved."""
    block, data = memory.block_of(storage), host.untyped_storage()
    if host.is_contiguous() or not host.numel():
        memory.upload(block, data, *span(host))
        return
    shape, strides = _in_runs(host)
    layout = int(host.storage_offset()), shape, strides
    if math.prod(shape[:-1]) > _FEW_RUNS and span(host)[1] <= block.nbytes:
        values = torch.empty(0, dtype=host.dtype, device=CPU).set_(data, *layout)
        if _spread(memory.tensor(storage, host.dtype, *layout), values):
            return
    size = host.element_size()
    steps = [range(0, extent * stride * size, stride * size) for extent, stride in zip(shape, strides, strict=True)]
    *outer, inner = steps[:-1] or [range(1)]
    bases, length = map(sum, itertools.product(*outer)), shape[-1] * size
    runs = ((base + step, base + step + length) for base in bases for step in inner)
    memory.upload(block, data, *span(host), runs=runs)


def snapshot(host: Tensor) -> Tensor:
    """The bytes of a CPU tensor and of its gaps, with a row for each element."""
    start, stop = span(host)
    flat = torch.empty(0, dtype=torch.uint8, device=CPU).set_(host.untyped_storage(), start, (stop - start,), (1,))
    return flat.view(-1, host.element_size()).clone()


def write_changes(memory: Memory, storage: Any, host: Tensor, before: Tensor) -> None:
    """Copies only the elements that differ from a snapshot."""
    changed = (snapshot(host) != before).any(1).numpy()
    edges = (np.flatnonzero(np.diff(changed, prepend=False, append=False)) * host.element_size()).tolist()
    runs = zip(edges[::2], edges[1::2], strict=True)
    memory.upload(memory.block_of(storage), host.untyped_storage(), *span(host), runs=runs)


def _in_runs(tensor: Tensor) -> tuple[list[int], list[int]]:
    """A shape and strides that cover the same elements, and whose last axis is the longest run without a gap."""
    axes = sorted(axis for axis in zip(tensor.stride(), tensor.shape, strict=True) if axis[0] and axis[1] > 1)
    length = 1
    while axes and axes[0][0] <= length:
        stride, extent = axes.pop(0)
        length += stride * (extent - 1)
    axes = [*reversed(axes), (1, length)]
    return [extent for _, extent in axes], [stride for stride, _ in axes]


def _spread(target: Tensor, values: Tensor) -> bool:
    """Uploads the values side by side, for the device's copy kernel to put in place. False if it has none that will."""
    steps = route_of(_COPY, target.device).steps
    if not steps or thread.running:  # That very kernel may be what is writing.
        return False
    try:
        packed = values.contiguous().to(target.device)
    except OutOfMemoryError:
        return False
    for step in steps:
        try:
            step.run((target, packed, False), PLAIN)
        except Unsupported:
            continue
        return True
    return False
