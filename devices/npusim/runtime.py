"""Launching a kernel: each core runs it in turn, over the tensors' own bytes."""

import inspect
from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor

from ...dispatcher import ArgumentTypeError, ArgumentValueError, OpRunner
from . import shadow
from .chip import current_chip
from .core import Core
from .device import NpuSim
from .elements import storage_type
from .sanitizer import Launch, SourceLine, kernel_line, sanitizing
from .view import Region, View


def launch(
    op: OpRunner,
    kernel: Callable[..., None],
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    *args: object,
    block_dim: int,
    tiling_key: int = 0,
    ub_slack: int = 0,
) -> None:
    """Call `kernel(core, *inputs, *outputs, *args)` on `block_dim` cores, and add the launch to the profile.

    The tensors must be contiguous, and arrive as 1-d views of global memory. The kernel must write each
    element of each output. `ub_slack` is the bytes by which its buffers may exceed the UB.
    """
    chip, device = current_chip(), op.device
    if not isinstance(device, NpuSim):
        raise ArgumentTypeError("launch needs the OpRunner of a function that is registered for npusim")
    if not 1 <= block_dim <= chip.core_num:
        raise ArgumentValueError(f"block_dim must be from 1 to the {chip.core_num} cores, got {block_dim}")
    state = Launch(op.name, int(tiling_key), chip.ub_size + ub_slack, sanitizing())
    sources = [_map(device, state, number, each, False) for number, each in enumerate(inputs)]
    targets = [_map(device, state, number, each, True) for number, each in enumerate(outputs)]
    arguments = (*sources, *targets, *args)
    for state.core in range(block_dim):
        kernel(Core(state, state.core, block_dim), *arguments)
    if state.sanitized:
        for target in targets:
            shadow.check_all_written(target._region, _definition(kernel))
    op.record(
        unit="aicore",
        tiling_key=tiling_key,
        cores=block_dim,
        dma_bytes=state.dma_bytes,
        simt_bytes=state.simt_bytes,
        peak_ub=state.peak_ub,
    )


def _map(device: NpuSim, state: Launch, number: int, tensor: Tensor, writable: bool) -> View:
    if not isinstance(tensor, Tensor) or tensor.is_cpu:
        got = "a CPU tensor" if isinstance(tensor, Tensor) else type(tensor).__name__
        raise ArgumentTypeError(f"launch takes tensors on npusim, got {got}")
    if not is_plain(tensor):
        raise ArgumentValueError(
            "a launch's tensors must be contiguous, and not lazily conjugated or negated; "
            f"got shape {tuple(tensor.shape)} with strides {tensor.stride()}"
        )
    storage, count = storage_type(tensor.dtype), tensor.numel()
    if count:
        bits = np.frombuffer(device.buffer(tensor).data, storage, count, tensor.storage_offset() * storage.itemsize)
    else:
        bits = np.empty(0, storage)
    marks = np.zeros(count, np.uint8) if writable and state.sanitized else None
    return View(Region(state, number, tensor.dtype, writable=writable, marks=marks), 0, 1, bits, marks)


def is_plain(tensor: Tensor) -> bool:
    """Whether the tensor's bytes, read in order, are its elements."""
    return tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()


def _definition(kernel: Callable[..., None]) -> SourceLine:
    code = getattr(inspect.unwrap(kernel), "__code__", None)
    return (code.co_filename, code.co_firstlineno) if code else kernel_line()
