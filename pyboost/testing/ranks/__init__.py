"""`@pytest.mark.ranks`, as the pytest process that the user started sees it.

The test keeps its place in the run, so marks, reports and other plugins work as ever. Only its fixtures and its
body move: each rank is a pytest session of its own (worker.py), which runs the tests it is told to.
"""

import bdb
import builtins
import dataclasses
import math
import warnings
from collections.abc import Collection
from functools import partial
from typing import Any

import pytest

from ...dispatcher.signals import suppress, unless_interrupt
from . import measurement
from .console import Console
from .pool import Pool, Verdict
from .processes import ForkServer
from .protocol import Order, identify


@dataclasses.dataclass(frozen=True)
class Mark:
    n: int
    _: dataclasses.KW_ONLY
    timeout: float | None = None
    init: bool = True
    fresh: bool = False
    may_die: Collection[int] = ()

    def __post_init__(self) -> None:
        if type(self.n) is not int or self.n < 1:
            raise TypeError(f"n must be a positive int, not {self.n!r}")
        if self.timeout is not None and not (type(self.timeout) in (int, float) and 0 < self.timeout < math.inf):
            raise TypeError(f"timeout must be a positive number of seconds, not {self.timeout!r}")
        if not isinstance(self.may_die, Collection) or not set(self.may_die) < set(range(self.n)):
            raise TypeError(f"may_die must list some of the {self.n} ranks, but not all, not {self.may_die!r}")


class _Pools:
    """The idle pools of a run, by size, and the server that forks their ranks."""

    def __init__(self, config: pytest.Config) -> None:
        self.idle: dict[int, Pool] = {}
        self._server = ForkServer(config.invocation_params.dir)
        config.add_cleanup(self._stop)

    def take(self, item: pytest.Item, mark: Mark) -> Pool:
        """A pool is out of the table while it works, and goes back only if it is known to be fit."""
        if not mark.fresh and (pool := self.idle.pop(mark.n, None)):
            if pool.is_idle():
                return pool
            pool.kill()
        if self._server.process.poll() is not None:
            self._server.stop()
            self._server = ForkServer(item.config.invocation_params.dir)
        # It must collect the files of all the tests that it may be given.
        items = [item] if mark.fresh else [item, *item.session.items]
        files = sorted({str(other.path) for other in items if other.get_closest_marker("ranks")})
        return Pool(item.config, self._server, mark.n, files)

    def _stop(self) -> None:
        for pool in self.idle.values():
            pool.stop()
        self._server.stop()


_POOLS = pytest.StashKey[_Pools]()


def delegate(item: pytest.Item, default_timeout: object) -> None:
    """Make an item set up nothing here, and run on the ranks."""
    replacements = {"setup": lambda: None, "teardown": lambda: None, "runtest": partial(_run, item, default_timeout)}
    vars(item).update(replacements)
    vars(item).setdefault("funcargs", {})


def _run(item: pytest.Item, default_timeout: object) -> None:
    mark = _read_mark(item)
    timeout = mark.timeout or _seconds(default_timeout)
    if _POOLS not in item.config.stash:
        item.config.stash[_POOLS] = _Pools(item.config)
    pools, console = item.config.stash[_POOLS], Console(item)
    pool = pools.take(item, mark)
    order = Order(identify(item), mark.init, measurement.settings(item.config), shares_input=console.is_live)
    try:
        verdict = pool.run(order, timeout, mark.may_die, console)
    except BaseException:  # Ctrl-C, or the alarm of pytest-timeout.
        item.add_report_section("call", "stacks of the ranks", pool.stacks())
        console.close(pool.ranks)
        pool.kill()
        raise
    console.close(pool.ranks)
    if not verdict.reusable:
        pool.kill()
    elif mark.fresh:
        pool.stop()
    else:
        pools.idle[mark.n] = pool
    _announce(item, verdict, console.was_read)


def _seconds(setting: Any) -> float:
    with suppress(ValueError):
        if (seconds := float(setting)) > 0:
            return seconds
    pytest.fail(f"ranks_timeout must be a positive number of seconds, not {setting!r}", pytrace=False)


def _read_mark(item: pytest.Item) -> Mark:
    marker: Any = item.get_closest_marker("ranks")
    try:
        return Mark(*marker.args, **marker.kwargs)
    except unless_interrupt(TypeError) as error:
        cause = str(error).removeprefix("Mark.__init__() ")
    pytest.fail(f"@pytest.mark.ranks(n, timeout=, init=, fresh=, may_die=): {cause}", pytrace=False)


class Debugged(pytest.fail.Exception, bdb.BdbQuit):  # type: ignore[misc, name-defined]
    """A failure that has been debugged on its rank. `--pdb` stops at no BdbQuit, and here has nothing to show."""


def _announce(item: pytest.Item, verdict: Verdict, was_debugged: bool) -> None:
    reports = verdict.reports.values()
    for report in reports:
        item.user_properties += [pair for pair in map(tuple, report.properties) if pair not in item.user_properties]
    for warning in dict.fromkeys(warning for report in reports for warning in report.warnings):
        _record_warning(item, *warning)

    def texts(outcome: str) -> dict[int, str]:
        return {rank: report.text for rank, report in verdict.reports.items() if report.outcome == outcome}

    for text in texts("exited").values():
        pytest.exit(text)
    failures = [f"rank {rank} failed{verdict.reports[rank].stage}:\n\n{text}" for rank, text in texts("failed").items()]
    # A crash is the likely cause of other failures, and a hang their likely effect.
    if accounts := [*verdict.deaths, *failures, *verdict.hangs]:
        skips = [f"rank {rank} {how}: {text}" for how in ("skipped", "xfailed") for rank, text in texts(how).items()]
        failure: Any = Debugged if was_debugged else pytest.fail.Exception
        raise failure("\n\n".join(skips + accounts), pytrace=False)
    for outcome, announce in (("xfailed", pytest.xfail), ("skipped", pytest.skip)):
        for text in texts(outcome).values():
            announce(text)


def _record_warning(item: pytest.Item, category: str, text: str, filename: str, line: int) -> None:
    """The rank's filters have had their say, so this goes straight to the summary."""
    kind = getattr(builtins, category, None) or type(category, (Warning,), {})
    message = warnings.WarningMessage(kind(text), kind, filename, line)
    details = {"warning_message": message, "when": "runtest", "nodeid": item.nodeid, "location": None}
    item.ihook.pytest_warning_recorded.call_historic(kwargs=details)
