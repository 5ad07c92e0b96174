"""A Request as torch.distributed's Work, and as a future."""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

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
        if c10d_private.in_backward():
            c10d_private.after_backward(partial(_expect_wait, self._request))
        elif not c10d_private.shadows_backward():
            return future
        # DDP reads it in C++, which sees only an error that a callback has raised, and crashes on any other.
        return Future.then(future, Future.value)


def conclude(work: c10d.Work | None, async_op: bool = False) -> c10d.Work | None:
    """What a call returns. A blocking one waits, and has no Work. Nor has a rank that is not in the group."""
    if async_op or work is None:
        return work
    if isinstance(work, Work):
        work._request.wait_or_cancel()
    work.wait()
    return None


class _Future(Future[Any]):
    """A future that cannot be done before a request is, and so waits for that first."""

    def __init__(self, request: Request, devices: list[Any]) -> None:
        # With devices, torch orders what the callbacks queue before the stream of whoever waits for their futures.
        super().__init__(devices=devices)
        self.request, self._devices = request, devices

    def wait(self) -> Any:
        try:
            self.request.wait()  # There it hears Ctrl-C, and a deadlock is seen.
        except PyboostError:
            if not self.request.done:  # Otherwise the future gets the error, unless a callback deals with it.
                raise
        return super().wait()

    def then(self, callback: Callable[[Future[Any]], Any]) -> Future[Any]:
        if c10d_private.in_backward():
            return super().then(callback)  # DDP may read it in C++.
        chained = _Future(self.request, self._devices)
        self.add_done_callback(partial(chained._follow, callback))
        return chained

    def _follow(self, callback: Callable[[Future[Any]], Any], done: Future[Any]) -> None:
        try:
            value = callback(done)
        except unless_interrupt(Exception) as error:
            wrapped = RuntimeError(f"a future's callback raised {type(error).__name__}: {error}")  # As torch's does.
            wrapped.__cause__ = error
            self.set_exception(error if isinstance(error, RuntimeError) else wrapped)
        else:
            self.set_result(value)


class _RequestFuture(_Future):
    def __init__(self, request: Request, outputs: list[Tensor]) -> None:
        super().__init__(request, list({output.device for output in outputs if output.is_cuda}))
        self._outputs = outputs
        if request.is_completed():
            self._complete()
        else:
            waits.promised.add(request)
            request.when_done(self._complete_on_a_thread)

    def _complete_on_a_thread(self) -> None:
        """The future's callbacks may wait for more communication, so each future gets a thread of its own."""
        thread = threading.Thread(target=self._complete, name="pyboost future", daemon=True)
        waits.callers.add(thread)
        _callback_threads.add(thread)
        try:
            thread.start()
        except unless_interrupt(RuntimeError):  # Python is shutting down.
            self._complete()
        waits.promised.discard(self.request)

    def _complete(self) -> None:
        try:
            self.request.wait()
        except PyboostError as error:
            self.set_exception(error)
        else:
            self.set_result(self._outputs)


def _expect_wait(request: Request) -> None:
    """The backward pass is over, and what is left of it runs in C++: that is where DDP waits for its futures."""
    if not request.is_completed() and (wait := waits.expect_in_engine(request, sys._getframe().f_back)):
        request.when_done(partial(waits.current.remove, wait))


def join_callbacks() -> None:
    """A thread that is still inside torch when Python shuts down would abort the process."""
    for thread in threading.enumerate():
        if thread in _callback_threads and thread.is_alive() and thread is not threading.current_thread():
            thread.join(GRACE)


torch_private.hide_methods_from_dynamo(Work, _Future, _RequestFuture)
