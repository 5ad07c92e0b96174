"""Sees that Ctrl-C is neither lost nor fatal while a device is enabled."""

import _thread
import signal
import sys
import threading
import time
from collections.abc import Callable

_GRACE_SECONDS = 0.05

held: list[float] = []
"""When the interrupt that is being held came, if there is one."""


def repeat_lost_ones() -> None:
    """Python drops an exception that is raised in a finaliser, and a plugin's buffers may well have one."""
    report = sys.unraisablehook

    def hook(unraisable: "sys.UnraisableHookArgs") -> None:
        if unraisable.exc_type is KeyboardInterrupt and _can_signal():
            _signal_later()
        else:
            report(unraisable)

    sys.unraisablehook = hook


def hold_until_safe() -> None:
    """For the device guard in Python, which torch calls from C++ that may not throw.

    Python runs signal handlers there too, and a KeyboardInterrupt would abort the process. So the interrupt is held for
    the next op on the device, and is raised wherever the program is only if no op comes soon. A program's own handler
    is left alone.
    """
    if _can_signal() and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _hold)


def has_foreign_handler() -> bool:
    """Jupyter sets its handler anew for each cell."""
    handler = signal.getsignal(signal.SIGINT)
    return "ipykernel" in sys.modules or (callable(handler) and handler is not signal.default_int_handler)


def deliver() -> None:
    if held and threading.current_thread() is threading.main_thread():
        held.clear()
        raise KeyboardInterrupt


def _can_signal() -> bool:
    return threading.current_thread() is threading.main_thread() and hasattr(signal, "pthread_kill")


def _hold(number: int, frame: object) -> None:
    deliver()
    held.append(came := time.monotonic())
    _signal_later(lambda: came in held)


def _signal_later(is_needed: Callable[[], bool] = lambda: True) -> None:
    def wait_and_signal(thread: int) -> None:
        time.sleep(_GRACE_SECONDS)
        if is_needed():
            signal.pthread_kill(thread, signal.SIGINT)

    _thread.start_new_thread(wait_and_signal, (threading.get_ident(),))  # `threading` takes locks; this does not.
