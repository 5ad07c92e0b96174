"""A table that is filled in two stages, so that importing pays only for the first."""

import threading
from collections.abc import Callable, Iterator, MutableMapping
from typing import TypeVar

T = TypeVar("T")


def untraced(function: Callable[[], None]) -> Callable[[], None]:
    """Has torch.compile run `function` while it traces, instead of tracing it.

    This is the mark that `torch.compiler.assume_constant_result` sets, without its import of the whole compiler.
    """
    vars(function)["_dynamo_marked_constant"] = True
    return function


class LazyTable(MutableMapping[str, T]):
    """After `defer(fill)`, any use that goes beyond the entries already there first runs `fill`, once."""

    def __init__(self) -> None:
        self._entries: dict[str, T] = {}
        self._early: frozenset[str] = frozenset()
        self._pending: Callable[[], None] | None = None

    def defer(self, fill: Callable[[], None]) -> None:
        lock, filling = threading.RLock(), False

        @untraced
        def fill_once() -> None:
            nonlocal filling
            # Other threads wait here. The one that is filling comes back in, and sees what there is so far.
            with lock:
                if self._pending is not None and not filling:
                    filling = True
                    try:
                        fill()
                    finally:
                        filling = False
                    self._pending = None

        self._early, self._pending = frozenset(self._entries), fill_once

    def complete(self) -> dict[str, T]:
        if self._pending is not None:
            self._pending()
        return self._entries

    def __getitem__(self, name: str) -> T:
        return (self._entries if name in self._early else self.complete())[name]

    def __contains__(self, name: object) -> bool:
        return name in self._early or name in self.complete()

    def __setitem__(self, name: str, entry: T) -> None:
        self.complete()[name] = entry

    def __delitem__(self, name: str) -> None:
        del self.complete()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.complete())

    def __len__(self) -> int:
        return len(self.complete())
