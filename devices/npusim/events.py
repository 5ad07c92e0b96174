"""The events of one core, which its flags and its queues share."""

from collections import defaultdict

from .pipes import EVENTS, Pipe
from .state import Launch


class Events:
    """Counts those in use from each pipe to each other. A queue takes whichever is free, so their numbers are moot."""

    __slots__ = ("_launch", "_used")

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._used: defaultdict[tuple[Pipe, Pipe], int] = defaultdict(int)

    def take(self, src: Pipe, dst: Pipe, call: str) -> None:
        if self._used[src, dst] == EVENTS:
            problem = (
                f"{call}() needs an event from {src.name} to {dst.name}, but all {EVENTS} are in use. A flag holds one "
                "until its wait, a queued buffer until its deque(), and a freed buffer until its alloc()"
            )
            raise self._launch.report("overflow", "", range(0), problem)
        self._used[src, dst] += 1

    def release(self, src: Pipe, dst: Pipe) -> None:
        self._used[src, dst] -= 1
