"""Waiting by polling, for the start and the end of a group, where a millisecond does not matter."""

import time
from collections.abc import Callable

GRACE = 2.0  # Seconds that a live peer or a woken thread is given to answer.


def wait_while(condition: Callable[[], object], seconds: float) -> None:
    deadline, pause = time.monotonic() + seconds, 0.0002
    while condition() and time.monotonic() < deadline:
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
