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
from .protocol import identify

_POOLS = pytest.StashKey[dict[int, Pool]]()
_SERVER = pytest.StashKey[ForkServer]()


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


def delegate(item: pytest.Item, default_timeout: object) -> None:
    """Make an item set up nothing here, and run on the ranks."""
    replacements = {"setup": lambda: None, "teardown": lambda: None, "runtest": partial(_run, item, default_timeout)}
    vars(item).update(replacements)
    vars(item).setdefault("funcargs", {})


def _run(item: pytest.Item, default_timeout: object) -> None:
    mark = _read_mark(item)
    timeout = mark.timeout or _seconds(default_timeout)
    pools = _pools(item.config)
    # A pool is out of the table while it works, and goes back only if it is known to be fit.
    pool = None if mark.fresh else pools.pop(mark.n, None)
    if pool is not None and not pool.is_idle():
        pool.kill()
        pool = None
    pool = pool or Pool(item.config, _server(item.config), mark.n, _files(item, mark))
    order = {"test": identify(item), "init": mark.init, "coverage": measurement.settings(item.config)}
    console = Console(item.config)
    try:
        verdict = pool.run(order, timeout, mark.may_die, console)
    except BaseException:  # Ctrl-C, or the alarm of pytest-timeout.
        item.add_report_section("call", "stacks of the ranks", pool.stacks())
        _attach_output(item, pool, console)
        pool.kill()
        raise
    _attach_output(item, pool, console)
    if not verdict.reusable:
        pool.kill()
    elif mark.fresh:
        pool.stop()
    else:
        pools[mark.n] = pool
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


def _pools(config: pytest.Config) -> dict[int, Pool]:
    if _POOLS not in config.stash:
        pools = config.stash[_POOLS] = {}

        def stop_all() -> None:
            for pool in pools.values():
                pool.stop()
            if _SERVER in config.stash:
                config.stash[_SERVER].stop()

        config.add_cleanup(stop_all)
    return config.stash[_POOLS]


def _server(config: pytest.Config) -> ForkServer:
    if (server := config.stash.get(_SERVER, None)) is None or server.has_ended():
        if server is not None:
            server.stop()
        server = config.stash[_SERVER] = ForkServer(config.invocation_params.dir)
    return server


def _files(item: pytest.Item, mark: Mark) -> list[str]:
    """What a new pool must collect: the files of all the tests that it may be given."""
    items = [item] if mark.fresh else [item, *item.session.items]
    return sorted({str(other.path) for other in items if other.get_closest_marker("ranks")})


def _attach_output(item: pytest.Item, pool: Pool, console: Console) -> None:
    for rank, text in pool.output().items():
        if console.is_live:
            console.show(rank, text)
        elif text.strip():
            item.add_report_section("call", f"output of rank {rank}", text)
    console.close()


class Debugged(pytest.fail.Exception, bdb.BdbQuit):  # type: ignore[misc, name-defined]
    """A failure that has been debugged on its rank. `--pdb` stops at no BdbQuit, and here has nothing to show."""


def _announce(item: pytest.Item, verdict: Verdict, was_debugged: bool) -> None:
    reports = verdict.reports.values()
    for report in reports:
        item.user_properties += [pair for pair in map(tuple, report["properties"]) if pair not in item.user_properties]
    for warning in dict.fromkeys(tuple(warning) for report in reports for warning in report["warnings"]):
        _record_warning(item, *warning)

    def texts(outcome: str) -> dict[int, str]:
        return {rank: report["text"] for rank, report in verdict.reports.items() if report["outcome"] == outcome}

    for text in texts("exited").values():
        pytest.exit(text)
    failures = [
        f"rank {rank} failed{verdict.reports[rank]['stage']}:\n\n{text}" for rank, text in texts("failed").items()
    ]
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
