"""Runs the cores of a launch one at a time, in a fixed order, so that a run repeats exactly.

A core needs a thread only to stop at sync_all. Core 0 runs on the caller's, and so do the rest unless it stops there.
"""

import contextvars
import functools
import threading
from collections.abc import Callable
from queue import SimpleQueue

import torch

Meet = Callable[[int], int | None]
"""Stops a core until all have reached sync_all. Returns None, or a core that has returned instead."""


def run_cores(count: int, run_core: Callable[[int, Meet], None]) -> None:
    _Scheduler(count, run_core).run()


class _Scheduler:
    def __init__(self, count: int, run_core: Callable[[int, Meet], None]) -> None:
        self._count, self._run_core = count, run_core
        self._threads: dict[int, _CoreThread] = {}
        self._first_has_returned = False

    def run(self) -> None:
        meet = self._meet
        try:
            self._run_core(0, meet)
            self._first_has_returned = True
            for index in range(1, self._count):
                if index in self._threads:
                    self._threads[index].resume()
                else:
                    self._run_core(index, meet)
        finally:
            for thread in self._threads.values():
                thread.cancel()
            self._threads.clear()

    def _meet(self, index: int) -> int | None:
        if self._first_has_returned:
            return 0
        if index:
            self._threads[index].pause()
            return None
        for other in range(1, self._count):
            if other not in self._threads:
                self._threads[other] = _CoreThread(other, functools.partial(self._run_core, other, self._meet))
            self._threads[other].resume()
            if self._threads[other].has_returned:
                return other
        return None


class _Cancelled(BaseException):
    """Unwinds a core that waits at sync_all when the launch has failed elsewhere."""


class _CoreThread:
    """Runs `work` only while the thread that made it waits in `resume`."""

    def __init__(self, index: int, work: Callable[[], None]) -> None:
        self.has_returned = self._is_cancelled = False
        self._error: BaseException | None = None
        # Not semaphores: they are written in Python, and Ctrl-C can leave one locked.
        self._may_run, self._has_stopped = SimpleQueue[None](), SimpleQueue[None]()
        arguments = self._run, _in_this_threads_modes(work)
        self._thread = threading.Thread(None, contextvars.copy_context().run, f"core {index}", arguments, daemon=True)

    def resume(self) -> None:
        """Lets the core run until it pauses or returns, and raises what it raised."""
        if self._thread.ident is None:
            self._thread.start()
        if not self.has_returned:
            self._may_run.put(None)
            self._has_stopped.get()
        if self._error is not None:
            raise self._error

    def pause(self) -> None:
        self._has_stopped.put(None)
        self._await_turn()

    def cancel(self) -> None:
        self._is_cancelled = True
        self._may_run.put(None)
        if self._thread.is_alive():
            self._thread.join()

    def _await_turn(self) -> None:
        if not self._is_cancelled:
            self._may_run.get()
        if self._is_cancelled:
            raise _Cancelled

    def _run(self, work: Callable[[], None]) -> None:
        try:
            self._await_turn()
            work()
        except _Cancelled:
            pass
        except BaseException as error:
            self._error = error
        self.has_returned = True
        self._has_stopped.put(None)


def _in_this_threads_modes(work: Callable[[], None]) -> Callable[[], None]:
    """torch keeps these for each thread, but all cores must compute alike."""
    inference, grad = torch.is_inference_mode_enabled(), torch.is_grad_enabled()
    autocast = torch.get_autocast_dtype("cpu"), torch.is_autocast_enabled("cpu")

    def run() -> None:
        with torch.inference_mode(inference), torch.set_grad_enabled(grad), torch.autocast("cpu", *autocast):
            work()

    return run
