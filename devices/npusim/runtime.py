"""Launching a kernel: the cores run it in turn, over the tensors' own bytes."""

import inspect
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from ...dispatcher import ArgumentTypeError, ArgumentValueError, OpRunner, PyboostError, TensorSpec, unless_interrupt
from . import shadow
from .chip import current_chip
from .core import Core
from .device import NpuSim, enabled_device
from .operands import as_int
from .sanitizer import SanitizerError, SourceLine, kernel_line, sanitizing
from .scheduler import Meet, run_cores
from .state import Launch
from .tensors import start_histories, view_of
from .tracing import record_if_traced
from .view import View

Kernel = Callable[..., object]
T = TypeVar("T")


def launch(
    op: OpRunner | None,
    kernel: Kernel,
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    *args: object,
    block_dim: int,
    tiling_key: int = 0,
    ub_slack: int = 0,
    pipelined: bool = False,
    inouts: Sequence[Tensor] = (),
    workspace: Sequence[TensorSpec] = (),
) -> None:
    """Call `kernel(core, *inputs, *outputs, *inouts, *workspace, *args)` on `block_dim` cores.

    The tensors must be contiguous, and arrive as 1-d views of global memory. The kernel must write each element of
    each output. It may read and write any part of an inout, and of a scratch tensor for each spec in `workspace`,
    which starts undefined. If `pipelined`, only its flags, queues and barriers order a core's pipes; otherwise each
    operation ends before the next starts. `ub_slack` is the bytes by which its buffers may exceed the UB.
    The launch is added to the profile of `op`, which may be None.
    """
    name = op.name if isinstance(op, OpRunner) else getattr(kernel, "__name__", "kernel")
    try:
        device, chip = _device_of(op, inputs, outputs, inouts), current_chip()
        if not callable(kernel):
            raise ArgumentTypeError(f"launch takes a function as its kernel, got {type(kernel).__name__}")
        if not 1 <= (block_dim := as_int("block_dim", block_dim)) <= chip.core_num:
            raise ArgumentValueError(f"block_dim must be from 1 to the {chip.core_num} cores, got {block_dim}")
        if not isinstance(pipelined, int):
            raise ArgumentTypeError(f"pipelined must be a bool, got {type(pipelined).__name__}")
        ub_capacity = chip.ub_size + as_int("ub_slack", ub_slack)
        state = Launch(name, as_int("tiling_key", tiling_key), block_dim, ub_capacity, pipelined, sanitizing())
        record_if_traced(state)
        scratch = [_scratch(device, spec) for spec in _listed("workspace", workspace)]
        groups = ("input", inputs), ("output", outputs), ("inout", inouts), ("workspace", scratch)
        views = [
            view_of(device, state, role, number, tensor)
            for role, tensors in groups
            for number, tensor in enumerate(_listed(f"{role}s", tensors))
        ]
        if op is None:  # With an op, its caller tells autograd of the write.
            torch.autograd.graph.increment_version([*outputs, *inouts])
        _run(state, kernel, views, args)
    except PyboostError as error:
        error.op = error.op or name
        raise
    if op is not None:
        op.record(
            unit="aicore",
            tiling_key=tiling_key,
            cores=block_dim,
            dma_bytes=state.dma_bytes,
            simt_bytes=state.simt_bytes,
            peak_ub=state.peak_ub,
        )


def _run(state: Launch, kernel: Kernel, views: list[View], args: tuple[object, ...]) -> None:
    arguments = (*views, *args)

    def run_core(index: int, meet: Meet) -> None:
        state.begin_turn(index)
        core = Core(state, index, meet)
        try:
            if (result := kernel(core, *arguments)) is not None:
                _check_has_run(result)
            if core._clocks:
                core._clocks.check_none_left_set()
        except unless_interrupt(Exception) as error:
            # After an early read the other cores finish the round, only to show whether one writes those bytes.
            if state.early_read is None or (isinstance(error, SanitizerError) and error.kind == "race"):
                raise

    if state.sanitized:
        start_histories(views)
    run_cores(state.block_dim, run_core)
    if state.early_read:
        raise state.early_read
    if state.sanitized:
        for view in views:
            if view._region.role == "output":
                shadow.check_all_written(view._region, _definition(kernel))


def _device_of(op: OpRunner | None, *groups: object) -> NpuSim:
    if op is None:
        tensors = (each for group in groups if isinstance(group, (list, tuple)) for each in group)
        return enabled_device(next((t.device for t in tensors if isinstance(t, Tensor) and not t.is_cpu), None))
    if not isinstance(op, OpRunner) or not isinstance(device := op.device, NpuSim):
        raise ArgumentTypeError("launch needs None, or the OpRunner of a function that is registered for npusim")
    return device


def _listed(name: str, items: Sequence[T]) -> Sequence[T]:
    # A tensor is iterable too, and would pass for a list of its rows.
    if not isinstance(items, (list, tuple)) and (isinstance(items, Tensor) or not np.iterable(items)):
        raise ArgumentTypeError(f"launch takes a list as its {name}, got {type(items).__name__}")
    return items


def _scratch(device: NpuSim, spec: TensorSpec) -> Tensor:
    if not isinstance(spec, TensorSpec):
        raise ArgumentTypeError(f"launch takes a TensorSpec for each tensor of workspace, got {type(spec).__name__}")
    if min(spec.shape, default=0) < 0:
        raise ArgumentValueError(f"a workspace must have known extents, got {spec}")
    return torch.empty(spec.shape, dtype=spec.dtype, device=torch.device(device.name, device.index))


def _check_has_run(result: object) -> None:
    """Calling a generator function or an `async def` runs none of its body."""
    if inspect.isgenerator(result) or inspect.iscoroutine(result):
        result.close()  # Or Python warns that it was never awaited.
    elif not inspect.isasyncgen(result):
        return
    cause = "a generator (yield)" if inspect.isgenerator(result) else "a coroutine or async generator (async def)"
    raise ArgumentTypeError(f"a kernel must be a plain function, but this one gives {cause}, whose body never runs")


def _definition(kernel: Kernel) -> SourceLine:
    code = getattr(inspect.unwrap(kernel), "__code__", None)
    return (code.co_filename, code.co_firstlineno) if code else kernel_line()
