"""Sees that what a signal handler raises is neither lost nor fatal while a device is enabled.

A handler may run at two points where it must not raise. Python drops an exception that leaves a finaliser,
and a plugin's buffers may well have one. And without the core, torch calls the device guard in Python from C++ that
may not throw, where an exception aborts the process. From both, the work is put off to the first moment outside, as
one of the interpreter's pending calls. To send the signal again would run the handler twice, or find it gone.
"""

import ctypes
import signal
import sys
import threading
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any, NoReturn

from ...dispatcher import torch_private
from ...dispatcher.signals import is_interrupt, is_running
from . import python_guard

_add_pending_call = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.py_object)(
    ("Py_AddPendingCall", ctypes.pythonapi)
)


def wrap_handlers() -> None:
    """Sets each handler again, now that `set_handler` is what `signal.signal` ends in, however it was imported."""
    if threading.current_thread() is not threading.main_thread():
        _later.add(wrap_handlers)  # No other thread may set a handler.
        return
    for number in signal.valid_signals():
        if callable(handler := signal.getsignal(number)):
            signal.signal(number, handler)


def set_handler(original: Any, number: int, handler: Any) -> Any:
    return _unwrapped(original(number, partial(_handle, handler) if callable(handler) else handler))


def get_handler(original: Any, number: int) -> Any:
    return _unwrapped(original(number))


def hide_from_dynamo() -> None:
    torch_private.hide_methods_from_dynamo(_Later)
    torch_private.hide_from_dynamo(_handle)


def _unwrapped(handler: Any) -> Any:
    return handler.args[0] if isinstance(handler, partial) and handler.func is _handle else handler


def _handle(handler: Callable[..., Any], number: int, frame: FrameType | None) -> None:
    if python_guard.is_open():
        _later.add(partial(_handle, handler, number, frame))
    else:
        handler(number, frame)


def on_unraisable(report: Callable[[Any], object], unraisable: "sys.UnraisableHookArgs") -> None:
    error = unraisable.exc_value
    if error is not None and is_interrupt(error) and threading.current_thread() is threading.main_thread():
        _later.add(partial(_raise, error))
    else:
        report(unraisable)


def _raise(error: BaseException) -> NoReturn:
    raise error


class _Later:
    """Calls that the main thread is to make between two of its steps, as soon as they are free to raise.

    A pending call is a C function that takes a pointer, and returns -1 to raise. One that ctypes made could not do
    that, but `PyObject_IsTrue` can: hence `__bool__`.
    """

    def __init__(self) -> None:
        self._calls: list[Callable[[], None]] = []

    def add(self, call: Callable[[], None]) -> None:
        self._calls.append(call)
        _add_pending_call(ctypes.pythonapi.PyObject_IsTrue, self)

    def __bool__(self) -> bool:
        is_free = not python_guard.is_open() and not is_running(on_unraisable)
        call = self._calls.pop(0) if is_free and self._calls else None
        if self._calls:
            _add_pending_call(ctypes.pythonapi.PyObject_IsTrue, self)
        if call is not None:
            call()
        return False


_later = _Later()
