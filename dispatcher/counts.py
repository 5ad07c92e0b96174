"""Counts of bytes that go down when a tensor dies.

No Python code may run at that moment: a Ctrl-C that lands in a finaliser is lost, and leaves its work half done.
"""

import ctypes
from collections.abc import Callable
from functools import partial
from typing import Any


class OnDrop:
    """Calls `method(argument)` when it is dropped. The method must be a built-in one."""

    __slots__ = ("__del__",)

    def __init__(self, method: Callable[[Any], object], argument: object) -> None:
        self.__del__: Callable[[], object] = partial(method, argument)


class Count:
    """A sum that any thread or finaliser may change, with no lock. adopted.cpp changes it too."""

    def __init__(self) -> None:
        self.settled, self.peak = ctypes.c_int64(), ctypes.c_int64()  # where C++ reaches them with no lookup
        self.pending: list[int] = []

    def add(self, amount: int, kind: type[OnDrop] = OnDrop) -> Any:
        """The amount counts for as long as the result lives, which is a `kind` with no other attribute set."""
        undo = kind.__new__(kind)
        undo.__del__ = partial(self.pending.append, -amount)
        self.settled.value += amount  # With no call since `undo` was armed, Ctrl-C finds both done or neither.
        return undo

    def total(self) -> int:
        while True:  # Python changes threads, and handles signals, only at a call or at the end of a loop's body.
            if not self.pending:
                return self.settled.value
            self.settled.value += self.pending[-1]
            del self.pending[-1]
