"""The device guard of a process that has no core: the little of one that torch lets Python give.

torch calls its methods from C++ that may not throw, where an exception aborts the process. Two can come there. One is a
signal handler's, which interrupts.py holds back while `is_open()`. The other is that of a backward hook: C++ calls the
guard as it unwinds, with the exception still set. That one is put aside, and raised once the engine has returned.
"""

import ctypes
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from ...dispatcher import torch_private
from ...dispatcher.signals import is_running
from .without_core import refuse

_raise_pending = ctypes.pythonapi.PyErr_Occurred  # ctypes raises what is set after such a call.


class _Thread(threading.local):
    error: BaseException  # that of a hook
    calls: tuple[()] | list[object] = ()  # an answer for each method that has been looked up and not called


_thread = _Thread()


def register() -> None:
    for function in _look_up, _put_error_aside, is_open:
        torch_private.hide_from_dynamo(function)
    torch_private.register_python_guard(lambda answer: property(partial(_look_up, answer)))


def is_open() -> bool:
    _put_error_aside()
    return bool(_thread.calls) or is_running(_look_up)


def run_backward(run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    try:
        return run(*args, **kwargs)
    except RuntimeError as error:
        if "getPinnedMemoryAllocator" in str(error):
            refuse("allocating pinned memory, as DDP does to find unused parameters,")
        raise
    except SystemError:
        if "error" not in vars(_thread):
            raise
    raise vars(_thread).pop("error")


def _look_up(answer: object, owner: object) -> Callable[..., object]:
    """Gives a method that ignores its argument, if any, and returns `answer`.

    C++ runs signal handlers between the lookup and the call. So the lookup notes that a call is open, and the call,
    which removes the note, is made of built-ins alone.
    """
    _put_error_aside()
    calls: list[object] = vars(_thread).setdefault("calls", [])
    method = partial(next, iter(calls.pop, None))
    calls.append(answer)
    return method


def _put_error_aside() -> None:
    try:
        _raise_pending()
    except BaseException as error:
        if not is_running(_look_up):
            raise
        _thread.error = error
