"""Lets a signal handler communicate, or raise, at any moment.

Python runs a handler on the main thread, between any two bytecodes. If that thread held one of our locks, a call that
the handler makes would wait for it for ever, and an exception would leave a frame half sent. Python cannot put its
handlers off, and swapping them for a while would lose their flags and any handler in C on top of them. So in a program
that has a handler of its own, the main thread gives each short step that takes a lock to another thread, and waits.
"""

import _signal  # type: ignore[import-not-found]  # The public getsignal takes ten times as long.
import functools
import os
import queue
import signal
import threading
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from ...dispatcher.signals import unless_interrupt
from .job_thread import JobThread
from .polling import GRACE

_Args = ParamSpec("_Args")
_Result = TypeVar("_Result")

_SIGNALS = tuple(map(int, signal.valid_signals()))
_HARMLESS = ("_signal", "asyncio.", "torch.utils.data.")  # The modules of handlers that never communicate.

_handlers: list[object] = []  # As they were last seen.
_has_own_handler = False
_thread: JobThread | None = None


def uninterrupted(step: Callable[_Args, _Result]) -> Callable[_Args, _Result]:
    """No handler of the program's runs in the middle of this function. It must not wait for long."""

    @functools.wraps(step)
    def run(*args: _Args.args, **kwargs: _Args.kwargs) -> _Result:
        if may_be_interrupted():
            return _run_elsewhere(functools.partial(step, *args, **kwargs))
        return step(*args, **kwargs)

    return run


def may_be_interrupted() -> bool:
    global _handlers, _has_own_handler
    if threading.get_ident() != threading.main_thread().ident:
        return False
    if (handlers := [*map(_signal.getsignal, _SIGNALS)]) != _handlers:
        modules = [str(getattr(handler, "__module__", "")) for handler in handlers if callable(handler)]
        _has_own_handler = not all(module.startswith(_HARMLESS) for module in modules)
        _handlers = handlers
    return _has_own_handler


def _run_elsewhere(step: Callable[[], _Result]) -> _Result:
    global _thread
    outcome: queue.SimpleQueue[tuple[Any, Exception | None]] = queue.SimpleQueue()

    def job() -> None:
        try:
            outcome.put((step(), None))
        except unless_interrupt(Exception) as error:
            outcome.put((None, error))

    try:
        _thread = _thread or JobThread("steps of the main thread")
        _thread.submit(job)
    except unless_interrupt(RuntimeError):  # Python is shutting down.
        return step()
    result: _Result
    result, error = outcome.get()
    if error is not None:
        raise error
    return result


def stop() -> None:
    global _thread
    thread, _thread = _thread, None
    if thread is not None:
        thread.close(GRACE)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=stop)
