"""Makes Ctrl-C safe while a device is enabled.

torch calls the Python device guard from C++ that may not throw, and Python runs signal handlers there too. A
KeyboardInterrupt at that moment would abort the process. So the interrupt is held for the next op on the device,
and is raised wherever the program is only if no op comes soon.
"""

import _thread
import signal
import threading
import time

_GRACE_SECONDS = 0.05

held: list[float] = []
"""When the interrupt that is being held came, if there is one."""


def install() -> None:
    """Leaves a program's own handler alone."""
    on_main = threading.current_thread() is threading.main_thread()
    if on_main and hasattr(signal, "pthread_kill") and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _hold)


def deliver() -> None:
    if held and threading.current_thread() is threading.main_thread():
        held.clear()
        raise KeyboardInterrupt


def _hold(number: int, frame: object) -> None:
    deliver()
    held.append(came := time.monotonic())
    _thread.start_new_thread(_signal_again, (threading.get_ident(), came))  # `threading` takes locks; this does not.


def _signal_again(thread: int, came: float) -> None:
    time.sleep(_GRACE_SECONDS)
    if came in held:
        signal.pthread_kill(thread, signal.SIGINT)
