"""A Request as torch.distributed's Work, and as a future."""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Sequence
from datetime import timedelta
from functools import partial

import torch.distributed as c10d
from torch import Tensor
from torch.futures import Future

from ...dispatcher import PyboostError, torch_private
from ...dispatcher.signals import unless_interrupt
from . import c10d_private
from .checks import waits
from .polling import GRACE
from .request import Request
from .staging import share_storage

_callback_threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
_shown_to_graphs: dict[Work, list[Tensor]] = {}


class Work(c10d.Work):
    """torch's Work, for a checked call in flight. It goes on when it is dropped, and any thread may wait for it."""

    def __init__(self, request: Request, ranks: Sequence[int], outputs: Sequence[Tensor]) -> None:
        super().__init__()
        self._request, self._ranks, self._outputs = request, ranks, outputs
        if c10d_private.graphs_may_wait():
            self._show_to_graphs()

    def wait(self, timeout: timedelta | float | None = None) -> bool:
        """Block until the operation ends, and raise its error if it failed. It may be called again.

        When `timeout` expires, this raises CommTimeoutError and the operation stays pending. With none (or
        zero, as in torch) the group's timeout applies, and its expiry calls the operation off.
        """
        self._request.wait(timeout)
        if _shown_to_graphs:
            self._hide_from_graphs()
        return True

    def _show_to_graphs(self) -> None:
        """A compiled graph is given only the tensors, and looks up the Works of their storages."""
        _shown_to_graphs[self] = [tensor for tensor in self._outputs if not tensor.is_sparse]
        for tensor in _shown_to_graphs[self]:
            c10d_private.register_work(tensor, self)

    def _hide_from_graphs(self) -> None:
        """torch drops a storage's Works only by waiting for them all, so that is left to the last."""
        for tensor in _shown_to_graphs.pop(self, ()):
            if not any(share_storage([tensor], others) for others in _shown_to_graphs.copy().values()):
                c10d_private.wait_tensor(tensor)

    def is_completed(self) -> bool:
        """Whether the operation has ended, well or badly, so that `wait()` would not block."""
        return self._request.is_completed()

    def __repr__(self) -> str:
        return repr(self._request)

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> PyboostError | None:
        return self._request.error

    def result(self) -> list[Tensor]:
        self._request.wait()
        return list(self._outputs)

    def source_rank(self) -> int:
        return self._ranks.index(self._request.sender())

    def get_future(self) -> Future[list[Tensor]]:
        future = _RequestFuture(self._request, list(self._outputs))
        if not c10d_private.in_backward():
            return future
        c10d_private.after_backward(partial(_expect_wait, self._request))
        # DDP reads it in C++, which sees only an error that a callback has raised, and crashes on any other.
        return future.then(Future.value)


def conclude(work: c10d.Work | None, async_op: bool = False) -> c10d.Work | None:
    """What a call returns. A blocking one waits, and has no Work. Nor has a rank that is not in the group."""
    if async_op or work is None:
        return work
    if isinstance(work, Work):
        work._request.wait_or_cancel()
    work.wait()
    return None


class _RequestFuture(Future[list[Tensor]]):
    def __init__(self, request: Request, outputs: list[Tensor]) -> None:
        # With these, torch orders what the callbacks queue before the stream of whoever waits for their futures.
        super().__init__(devices=list({output.device for output in outputs if output.is_cuda}))
        self._request, self._outputs = request, outputs
        if request.is_completed():
            self._complete()
        else:
            waits.promised.add(request)
            request.when_done(self._complete_on_a_thread)

    def wait(self) -> list[Tensor]:
        self._request.wait()  # There it hears Ctrl-C, and a deadlock is seen.
        return super().wait()

    def _complete_on_a_thread(self) -> None:
        """The future's callbacks may wait for more communication, so each future gets a thread of its own."""
        thread = threading.Thread(target=self._complete, name="pyboost future", daemon=True)
        waits.callers.add(thread)
        _callback_threads.add(thread)
        try:
            thread.start()
        except unless_interrupt(RuntimeError):  # Python is shutting down.
            self._complete()
        waits.promised.discard(self._request)

    def _complete(self) -> None:
        try:
            self._request.wait()
        except PyboostError as error:
            self.set_exception(error)  # type: ignore[arg-type]
        else:
            self.set_result(self._outputs)


def _expect_wait(request: Request) -> None:
    """The backward pass is over, and what is left of it runs in C++: that is where DDP waits for its futures."""
    if not request.is_completed() and (engine := sys._getframe().f_back) is not None:
        waits.current.append(wait := waits.Wait(request, engine))
        request.when_done(partial(waits.current.remove, wait))


def join_callbacks() -> None:
    """A thread that is still inside torch when Python shuts down would abort the process."""
    for thread in threading.enumerate():
        if thread in _callback_threads and thread.is_alive() and thread is not threading.current_thread():
            thread.join(GRACE)


torch_private.hide_methods_from_dynamo(Work, _RequestFuture)
