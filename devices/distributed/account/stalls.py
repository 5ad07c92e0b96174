"""A stall: ranks have waited long for others, which may be only slow. So it is printed, and nothing is raised."""

import functools
import os
from collections.abc import Mapping

from ....dispatcher.signals import suppress
from ..checks import wait_graph
from . import wording

VARIABLE = "PYBOOST_STALL_SECONDS"
DEFAULT = 30.0


def patience() -> float:
    """The seconds after which a wait is a stall."""
    return _parse(os.environ.get(VARIABLE) or str(DEFAULT))


@functools.cache
def _parse(text: str) -> float:
    with suppress(ValueError):
        if (seconds := float(text)) >= 0:
            return seconds or float("inf")
    wording.say(f"{VARIABLE} must be a number of seconds, or 0 for never, not {text!r}; it is taken as {DEFAULT:g}")
    return DEFAULT


def explain(waiting: Mapping[int, wait_graph.Report], whereabouts: Mapping[int, str]) -> str:
    """Who waits where, and what the ranks are doing that are waited for."""
    return (
        f"stall after {patience():g} s: {wait_graph.explain(waiting)}{wording.indented(wording.clauses(whereabouts))}"
    )
