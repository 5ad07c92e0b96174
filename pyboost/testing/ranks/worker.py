"""The plugin that turns a pytest session into one rank. It collects as the user's did, and takes orders."""

import contextlib
import functools
import io
import json
import os
import sys
import threading
import warnings
from collections.abc import Callable, Generator, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any
from unittest import mock

import pytest
import torch.distributed as c10d

import torch_pyboost

from ... import distributed
from ...devices.distributed import c10d_private
from ...devices.distributed.checks import waits
from . import fork_server, measurement
from .protocol import Order, Report, identify

# Options that belong to the user's session alone: its files, its terminal, and its choice of tests.
_OVERRIDES: dict[str, object] = {
    **dict.fromkeys(["xmlpath", "report_log", "htmlpath", "log_file", "pastebin", "numprocesses", "debug"]),
    **dict.fromkeys(["lf", "failedfirst", "newfirst", "cacheclear", "pyargs"], False),
    **dict.fromkeys(["stepwise", "stepwise_skip", "stepwise_reset", "looponfail", "distload"], False),
    "maxfail": 0,
    "reruns": 0,
    "timeout": 0,
    "dist": "no",
    "tx": [],
}


class RankSession:
    def __init__(self, connection: Connection) -> None:
        self.order: Order | None = None
        self._connection = connection
        self._unread: dict[str, Any] = {}
        self._items: dict[str, pytest.Item] = {}
        self._collection_errors: list[str] = []
        self._report = Report()

    def _receive(self, kind: str) -> Any:
        while kind not in self._unread:  # The release may come while a debugger waits for its line.
            self._unread.update([self._connection.recv()])
        return self._unread.pop(kind)

    def _read_line(self) -> str:
        sys.stdout.flush()
        self._connection.send(("input", None))
        return str(self._receive("line"))

    def pytest_enter_pdb(self) -> None:
        if self.order:  # Until the first test, nobody would answer.
            sys.stdin = _Input(self._read_line)

    def pytest_leave_pdb(self) -> None:
        self._connection.send(("continue", None))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, Any]:
        vars(config.option).update({key: value for key, value in _OVERRIDES.items() if key in config.option})
        folder, config.args = self._receive("settings")
        config.option.basetemp = str(folder / f"tmp-{os.environ['RANK']}")
        return (yield)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._items[identify(item)] = item

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._collection_errors.append(report.longreprtext)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        # The user's session reports; all that this one would add to a rank's output is noise.
        plugins = session.config.pluginmanager
        if (reporter := plugins.unregister(name="terminalreporter")) is not None:
            plugins.register(_WithoutHooks(reporter), "terminalreporter")
        self._connection.send(("ready", True))
        while order := self._receive("order"):
            self.order, threads = order, set(threading.enumerate())
            with _process_state_restored():
                os.environ["MASTER_PORT"] = str(order.port)
                if order.shares_input:
                    sys.stdin = _Input(self._read_line)
                with _world(order.init):
                    self._run(order)
                    # A rank that passed stays until the others are done, or its leaving could fail them.
                    # One that did not leaves at once, which ends their waits for it.
                    if passed := self._report.outcome == "passed":
                        with waits.blocked(waits.Finished()):
                            self._receive("release")
            if not passed:
                self._receive("release")
            is_clean = set(threading.enumerate()) <= threads and not _has_children()
            self._connection.send(("ready", is_clean))
        return True

    def _run(self, order: Order) -> None:
        self._report = report = Report()
        if (item := self._items.get(test := order.test)) is None:
            advice = f"this rank did not collect {test}; are the ids of its parameters the same in every process?"
            report.outcome, report.text = "failed", "\n\n".join([advice, *self._collection_errors])
        else:
            try:
                with measurement.measured(order.coverage):
                    # With no next item, fixtures of every scope are torn down, so none outlives its process group.
                    item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
            except pytest.exit.Exception as request:  # This is how a debugger quits.
                report.outcome, report.text = "exited", request.msg
            report.properties = json.loads(json.dumps(item.user_properties, default=str))  # Not all can be pickled.
        sys.stdout.flush()
        sys.stderr.flush()
        self._connection.send(("report", report))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report, ours = (yield), self._report
        if report.when == "teardown" and report.caplog:
            print(report.caplog)
        # A strict xfail that passes here may yet fail on another rank, so the user's session judges that.
        if report.passed or str(report.longrepr).startswith("[XPASS(strict)]"):
            return report
        if ours.outcome == "failed":
            ours.text += f"\n\nand then in {report.when}:\n\n{report.longreprtext}"
        elif report.failed:
            ours.outcome, ours.text = "failed", report.longreprtext
            ours.stage = "" if report.when == "call" else f" in {report.when}"
        elif hasattr(report, "wasxfail"):
            ours.outcome, ours.text = "xfailed", report.wasxfail.removeprefix("reason: ")
        elif isinstance(report.longrepr, tuple):
            ours.outcome, ours.text = "skipped", report.longrepr[2].removeprefix("Skipped: ")
        return report

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage, when: str) -> None:
        if when == "runtest":
            category, location = warning_message.category.__name__, (warning_message.filename, warning_message.lineno)
            self._report.warnings.append((category, str(warning_message.message), *location))


class _WithoutHooks:
    """The terminal reporter for those who write through it, such as assertions and the debugger."""

    def __init__(self, plugin: object) -> None:
        self._plugin = plugin

    def __getattr__(self, name: str) -> object:
        return getattr(self._plugin, name)


class _Input(io.TextIOBase):
    """The standard input of the user's pytest."""

    def __init__(self, read_line: Callable[[], str]) -> None:
        self._read_line = read_line

    def readline(self, size: int = -1) -> str:  # type: ignore[override]
        return self._read_line()

    def read(self, size: int | None = -1) -> str:
        return "".join(iter(self._read_line, ""))


# These fixtures exist only on the ranks, so they take no name from a run without the mark.


@pytest.fixture(scope="session")
def rank() -> int:
    return int(os.environ["RANK"])


@pytest.fixture(scope="session")
def world_size() -> int:
    return int(os.environ["WORLD_SIZE"])


@pytest.fixture
def shared_tmp_path(pytestconfig: pytest.Config) -> Path:
    """An empty folder that all ranks of the test see. `tmp_path` is each rank's own."""
    session: Any = pytestconfig.pluginmanager.get_plugin("pyboost-rank")
    return Path(session.order.shared_folder)


_given_world = contextlib.ExitStack()  # To close it ends the world that the test started in, if that is still there.


@contextlib.contextmanager
def _world(init: bool) -> Iterator[None]:
    """Give a test a checked world. If it initializes its own, pyboost's or torch's, this one gives way."""
    if init and not c10d.is_initialized():
        store, rank, size = next(c10d.rendezvous("env://"))
        address: Any = {"store": c10d.PrefixStore("given", store), "rank": rank, "world_size": size}
        # Either way torch's group is called gloo, as code under test expects, and the variable says if it is checked.
        if torch_pyboost.is_switched_on():
            distributed.init_process_group(checked=False, **address)
        else:
            c10d.init_process_group("gloo", **address)
            distributed.init_process_group()
        _given_world.callback(_end_world)
    try:
        yield
    finally:
        _given_world.pop_all()
        with warnings.catch_warnings():
            warnings.simplefilter("always")  # The test has been judged, so no filter may raise any more.
            _end_world()
        c10d_private.clear_dtensor_caches()


def _end_world() -> None:
    if c10d.is_initialized():
        c10d.destroy_process_group()


def _giving_way(initialize: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(initialize)
    def wrapper(*args: Any, **kwargs: Any) -> None:
        _given_world.close()
        initialize(*args, **kwargs)

    return wrapper


@contextlib.contextmanager
def _process_state_restored() -> Iterator[None]:
    folder = os.getcwd()
    # torch wraps the excepthook once more with each world.
    with mock.patch.dict(os.environ), mock.patch.multiple(sys, stdin=sys.stdin, excepthook=sys.excepthook):
        yield
    os.chdir(folder)


def _has_children() -> bool:
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    """The first hook to run, before any conftest.py."""
    session = RankSession(Connection(int(os.environ.pop(fork_server.CONNECTION_VARIABLE))))
    pluginmanager.register(session, "pyboost-rank")
    torch_pyboost.register_backend()  # Importing torch does not, if the user has turned its entry points off.
    for module in (distributed, c10d):
        module.init_process_group = _giving_way(module.init_process_group)  # type: ignore[attr-defined]
