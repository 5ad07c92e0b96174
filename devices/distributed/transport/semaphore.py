"""POSIX semaphores in shared memory. Unlike a flag, one orders the memory around it on every processor.

They hold no lock, so a process may be killed in the middle of any call.
"""

import ctypes
import functools
import time

# The first keeps the GIL, for calls that never block.
_quick, _blocking = ctypes.PyDLL(None), ctypes.CDLL(None)

yield_core = _blocking.sched_yield  # Before Python 3.12, os.sched_yield keeps the GIL.


class Semaphore:
    """`post` adds one. `is_empty` takes one if it can, and says whether it could not."""

    def __init__(self, address: int) -> None:
        self._pointer = ctypes.c_void_p(address)
        self.post = functools.partial(_quick.sem_post, self._pointer)
        self.is_empty = functools.partial(_quick.sem_trywait, self._pointer)

    def create(self) -> None:
        _quick.sem_init(self._pointer, 1, 0)

    def wait(self, seconds: float) -> None:
        """Take one, or give up after at most so long."""
        deadline = divmod(time.time_ns() + int(seconds * 1e9), 10**9)
        _blocking.sem_timedwait(self._pointer, (ctypes.c_long * 2)(*deadline))
