"""Runs a group's collectives on gloo, over connections that carry nothing else."""

import ctypes
from collections.abc import Callable
from datetime import timedelta

import torch.distributed as c10d
from torch import Tensor

from ....dispatcher.signals import unless_interrupt
from ..c10d_private import unprofiled
from ..members import Members
from ..transport import gloo
from ..transport.connections import Transport
from .collective import Executor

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
            for work in executor.steps(self.connect(), staged or executor.staged_inputs(copy=False)):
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
