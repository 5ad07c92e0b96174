"""A queue of buffers between two pipes, which sets and waits for the flags that order their use."""

import collections

from ...dispatcher import ArgumentTypeError, ArgumentValueError
from .clocks import Clocks
from .events import Events
from .pipes import Flag, Pipe
from .sanitizer import SanitizerError
from .view import Region, View


class Queue:
    """Buffers that go round between a producer pipe and a consumer pipe. `Core.queue` makes one.

    The producer takes a buffer with `alloc`, fills it and calls `enque`. The consumer takes it with `deque`, uses it
    and calls `free`. With two buffers, the producer can fill one while the consumer uses the other.
    """

    __slots__ = ("_buffers", "_clocks", "_dst", "_events", "_free", "_full", "_held", "_src", "_unused")

    def __init__(self, src: Pipe, dst: Pipe, buffers: list[View], events: Events, clocks: Clocks | None) -> None:
        self._src, self._dst, self._buffers, self._events, self._clocks = src, dst, buffers, events, clocks
        self._free = collections.deque(buffers)
        self._unused = len(buffers)  # The first of the free ones, which no consumer has had.
        self._full: collections.deque[View] = collections.deque()
        self._held: dict[Region, View] = {}  # Those that the kernel has taken.

    def __repr__(self) -> str:
        return f"<{self._name}: {len(self._free)} free, {len(self._full)} queued, {len(self._held)} taken>"

    def alloc(self) -> View:
        """The next free buffer. The producer waits until the consumer has finished with it."""
        if not self._free:
            raise self._deadlock(self._src, "alloc", "no buffer has been freed")
        buffer = self._free.popleft()
        self._held[buffer._region] = buffer
        if self._unused:
            self._unused -= 1
            return buffer
        self._events.release(self._dst, self._src)
        if self._clocks:
            self._clocks.wait(self._freed(buffer))
        return buffer

    def enque(self, view: View) -> None:
        """Passes the buffer that holds `view` to the consumer, once the producer's work so far has ended."""
        self._full.append(buffer := self._give_back("enque", view))
        self._events.take(self._src, self._dst, "enque")
        if self._clocks:
            self._clocks.set(self._filled(buffer))

    def deque(self) -> View:
        """The oldest queued buffer. The consumer waits until the producer has finished with it."""
        if not self._full:
            raise self._deadlock(self._dst, "deque", "it is empty")
        buffer = self._full.popleft()
        self._held[buffer._region] = buffer
        self._events.release(self._src, self._dst)
        if self._clocks:
            self._clocks.wait(self._filled(buffer))
        return buffer

    def free(self, view: View) -> None:
        """Returns the buffer that holds `view` to the producer, once the consumer's work so far has ended."""
        self._free.append(buffer := self._give_back("free", view))
        self._events.take(self._dst, self._src, "free")
        if self._clocks:
            self._clocks.set(self._freed(buffer))

    @property
    def _name(self) -> str:
        return f"the queue from {self._src.name} to {self._dst.name}"

    def _filled(self, buffer: View) -> Flag:
        return Flag(self._src, self._dst, buffer._region.name, "enque", "deque")

    def _freed(self, buffer: View) -> Flag:
        return Flag(self._dst, self._src, buffer._region.name, "free", "alloc", may_stay_set=True)

    def _give_back(self, call: str, view: View) -> View:
        if type(view) is not View:
            raise ArgumentTypeError(f"{call} takes a view, got {type(view).__name__}")
        if (buffer := self._held.pop(view._region, None)) is not None:
            return buffer
        for state, buffers in ("already free", self._free), ("still queued", self._full):
            if any(each._region is view._region for each in buffers):
                raise ArgumentValueError(f"{call}: {view._region.name} is {state} in {self._name}")
        raise ArgumentValueError(f"{call}: {view._region.name} does not belong to {self._name}")

    def _deadlock(self, pipe: Pipe, call: str, cause: str) -> SanitizerError:
        if self._clocks:
            self._clocks.step(pipe, "wait", call)
        return self._buffers[0]._region.launch.deadlock(f"{call}() waits for ever on {self._name}: {cause}")
