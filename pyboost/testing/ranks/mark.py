"""The arguments of the mark."""

import dataclasses
import math
from collections.abc import Collection, Sequence
from typing import Any

import pytest

from ...dispatcher.signals import suppress, unless_interrupt
from .seeds import usual_seeds


@dataclasses.dataclass(frozen=True)
class Mark:
    n: int
    _: dataclasses.KW_ONLY
    timeout: float | None = None
    init: bool = True
    fresh: bool = False
    may_die: Collection[int] = ()
    shake: bool | int | Sequence[int] | None = None

    def __post_init__(self) -> None:
        if type(self.n) is not int or self.n < 1:
            raise TypeError(f"n must be a positive int, not {self.n!r}")
        if self.timeout is not None and not (type(self.timeout) in (int, float) and 0 < self.timeout < math.inf):
            raise TypeError(f"timeout must be a positive number of seconds, not {self.timeout!r}")
        if not isinstance(self.may_die, Collection) or not set(self.may_die) < set(range(self.n)):
            raise TypeError(f"may_die must list some of the {self.n} ranks, but not all, not {self.may_die!r}")
        if not (self.shake is None or isinstance(self.shake, bool) or _are_seeds(self.shake)):
            raise TypeError(f"shake must be a bool, a positive number of seeds or a list of seeds, not {self.shake!r}")

    def seeds(self, config: pytest.Config) -> Sequence[int | None]:
        """One for each run of the test. None is for a run that is not shaken."""
        if self.shake is False:
            return [None]
        if chosen := config.getoption("ranks_seeds"):
            return list(dict.fromkeys(chosen))
        if self.shake is None or self.shake is True:
            return usual_seeds(self.n) if self.shake or config.getoption("ranks_shake") else [None]
        return range(self.shake) if isinstance(self.shake, int) else self.shake


def _are_seeds(value: object) -> bool:
    seeds = range(value) if isinstance(value, int) else value
    return isinstance(seeds, (list, tuple, range)) and bool(seeds) and all(type(s) is int and s >= 0 for s in seeds)


def read_mark(item: pytest.Item) -> Mark:
    marker: Any = item.get_closest_marker("ranks")
    try:
        return Mark(*marker.args, **marker.kwargs)
    except unless_interrupt(TypeError) as error:
        cause = str(error).removeprefix("Mark.__init__() ")
    pytest.fail(f"@pytest.mark.ranks(n, timeout=, init=, fresh=, may_die=, shake=): {cause}", pytrace=False)


def size_of(item: pytest.Item) -> int | None:
    """How many ranks a test will ask for, if it has a valid mark."""
    if item.get_closest_marker("ranks"):
        with suppress(pytest.fail.Exception):
            return read_mark(item).n
    return None


def read_timeout(setting: Any) -> float:
    with suppress(ValueError):
        if (seconds := float(setting)) > 0:
            return seconds
    pytest.fail(f"ranks_timeout must be a positive number of seconds, not {setting!r}", pytrace=False)
