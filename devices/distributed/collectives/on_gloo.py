"""Runs a group's collectives on gloo, over connections that carry nothing else."""

import ctypes
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as c10d
from torch import Tensor

from ....dispatcher.signals import unless_interrupt
from ..c10d_private import unprofiled
from ..members import Members
from ..staging import as_bytes, host_copy, memory_of
from ..transport import gloo
from ..transport.connections import Transport
from .collective import Executor, Steps
from .reduction import OPS

_POLL = timedelta(seconds=0.5)


class GlooRunner:
    def __init__(self, group: Members, transport: Transport, key: str) -> None:
        self._group, self._transport, self._key = group, transport, key
        self._backend: c10d.ProcessGroup | None = None
        self.is_running = False

    def connect(self) -> c10d.ProcessGroup:
        """The first call blocks in gloo, so every member must be known to be coming."""
        if self._backend is None:
            self._backend = self._transport.connect(self._key, self._group.rank, self._group.size, self._group.timeout)
        return self._backend

    def run(self, executor: Executor, staged: list[Tensor] | None, is_hopeless: Callable[[], bool]) -> None:
        def run_steps() -> None:
            for work in executor.steps(_Mover(self.connect()), staged or executor.staged_inputs(copy=False)):
                self._wait(work, is_hopeless)

        self.is_running = True
        try:
            unprofiled(run_steps)
        finally:
            self.is_running = False

    def _wait(self, work: c10d.Work, is_hopeless: Callable[[], bool]) -> None:
        is_last_chance = False
        while True:
            try:
                work.wait(_POLL)  # Unlike a send's, a collective's wait may expire and do no harm.
                return
            except unless_interrupt(RuntimeError):
                if work.is_completed():
                    work.wait()
                    return
            if is_last_chance:
                # Gloo never wakes a receive that was half done when its peer died, and freeing the backend
                # would wait for that thread. So it must not be freed, not even at exit.
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._backend))
                raise RuntimeError("the collective has stalled")
            is_last_chance = is_hopeless()

    def sever(self) -> None:
        """Wake the ranks that are waiting for this one."""
        if self._backend is not None:
            for index in set(range(self._group.size)) - {self._group.rank}:
                gloo.sever(self._backend, index)

    def close(self) -> None:
        self._backend = None


class _Mover:
    """Data that is not reduced moves as bytes, so every dtype does."""

    def __init__(self, backend: c10d.ProcessGroup) -> None:
        self._gloo = backend

    def broadcast(self, buffer: Tensor, root: int) -> Steps:
        yield self._gloo.broadcast([as_bytes(buffer)], _rooted(c10d.BroadcastOptions(), root))

    def scatter(self, output: Tensor, parts: list[Tensor], root: int) -> Steps:
        inputs = [[*map(as_bytes, parts)]] if parts else []
        yield self._gloo.scatter([as_bytes(output)], inputs, _rooted(c10d.ScatterOptions(), root))

    def gather(self, parts: list[Tensor], input: Tensor, root: int | None) -> Steps:
        parts, inputs = [*map(as_bytes, parts)], [as_bytes(input)]
        if len(parts) == 1:
            parts = list(parts[0].view(self._gloo.size(), input.nbytes))
        if root is None:
            yield self._gloo.allgather([parts], inputs)
        else:
            yield self._gloo.gather([parts] if parts else [], inputs, _rooted(c10d.GatherOptions(), root))

    def all_to_all(self, outputs: list[Tensor], inputs: list[Tensor], expected: list[int], sent: list[int]) -> Steps:
        outputs, inputs = [*map(as_bytes, outputs)], [*map(as_bytes, inputs)]
        if len(outputs) == 1:
            yield self._gloo.alltoall_base(outputs[0], inputs[0], expected, sent, c10d.AllToAllOptions())
        else:  # Not every release of gloo takes lists.
            whole = outputs[0].new_empty(sum(expected))
            yield from self.all_to_all([whole], [torch.cat(inputs)], expected, sent)
            torch.split_with_sizes_copy(whole, expected, out=outputs)

    def reduce(self, buffers: list[Tensor], op_type: str, root: int | None) -> Steps:
        def start(buffer: Tensor, op_type: str) -> c10d.Work:
            op = getattr(c10d.ReduceOp, OPS[op_type][0])
            return self._gloo.allreduce([buffer], op) if root is None else self._gloo.reduce(buffer, root, op)

        # Gloo's minimum and maximum keep a NaN or drop it, by which rank has it.
        nans = [buffer.isnan() for buffer in buffers if buffer.is_floating_point() and op_type in ("min", "max")]
        yield from [start(buffer, op_type) for buffer in buffers] + [start(mask, "max") for mask in nans]
        for buffer, mask in zip(buffers, nans, strict=False):
            with torch.inference_mode(buffer.is_inference()):
                buffer.masked_fill_(mask, torch.nan)

    def reduce_scatter(self, output: Tensor, parts: list[Tensor], op_type: str, are_copies: bool) -> Steps:
        """Gloo gets the buffers that torch's own would give it, so that floats are summed in the same order."""
        copies = parts if are_copies else [*map(host_copy, parts)]
        yield from self.reduce(copies, op_type, None)
        reduced = copies if len(copies) > 1 else copies[0].view(self._gloo.size(), output.numel())
        memory_of(output)[:] = memory_of(reduced[self._gloo.rank()])

    def sum_sparse(self, buffer: Tensor) -> Steps:
        yield self._gloo.allreduce([buffer])


def _rooted(options: Any, root: int) -> Any:
    options.rootRank = root
    return options
