"""The plugin that turns a pytest session into one rank. It collects as the user's did, and takes orders."""

import contextlib
import functools
import io
import logging
import os
import sys
import threading
import warnings
from collections.abc import Callable, Generator, Iterator
from multiprocessing.connection import Connection
from typing import Any
from unittest import mock

import pytest
import torch.distributed as c10d

import torch_pyboost

from ... import distributed
from ...devices.distributed import c10d_private
from ...devices.distributed.checks import waits
from . import fixtures, fork_server, measurement
from .protocol import Failure, Order, Report, identify
from .recorder import Recorder
from .shaker import shaken

# Options that belong to the user's session alone: its files, its terminal, and its choice of tests.
_OVERRIDES: dict[str, object] = {
    **dict.fromkeys(["xmlpath", "report_log", "htmlpath", "pastebin", "numprocesses", "debug"]),
    **dict.fromkeys(["lf", "failedfirst", "newfirst", "cacheclear", "pyargs", "json_report"], False),
    **dict.fromkeys(["stepwise", "stepwise_skip", "stepwise_reset", "looponfail", "distload"], False),
    "maxfail": 0,
    "reruns": 0,
    "timeout": 0,
    "dist": "no",
    "tx": [],
}


class RankSession:
    def __init__(self, connection: Connection, recorder: Recorder) -> None:
        self.order: Order | None = None
        self._connection, self._recorder = connection, recorder
        self._unread: dict[str, Any] = {}
        self._items: dict[str, pytest.Item] = {}
        self._collection_errors: list[str] = []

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
        folder, config.args, xdist_input = self._receive("settings")
        config.option.basetemp = str(folder / f"tmp-{os.environ['RANK']}")
        if config.getoption("log_file", None) or ("log_file" in config.option and config.getini("log_file")):
            config.option.log_file = str(folder / f"log-{os.environ['RANK']}")
        if xdist_input is not None:
            vars(config).update(workerinput=xdist_input, workeroutput={})
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        """This is when plugins save what they know of the run, as for `--lf`. A rank has seen only part of it."""
        if (cache := getattr(session.config, "cache", None)) is not None:
            cache.set = lambda key, value: None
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
                    report = self._run(order)
                    self._connection.send(("report", report))
                    # A rank that passed stays until the others are done, or its leaving could fail them.
                    # One that did not leaves at once, which ends their waits for it.
                    if passed := report.has_passed:
                        with waits.blocked(waits.Finished()):
                            self._receive("release")
            if not passed:
                self._receive("release")
            is_clean = set(threading.enumerate()) <= threads and not _has_children()
            self._connection.send(("ready", is_clean))
        return True

    def _run(self, order: Order) -> Report:
        if (item := self._items.get(order.test)) is None:
            advice = f"this rank did not collect {order.test}; are the ids of its parameters the same in every process?"
            return Report("failed", failures=[Failure("\n\n".join([advice, *self._collection_errors]), advice)])
        report, rank, size = Report(), int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        with (
            shaken(order.seed, rank, size, report),
            self._recorder.recording(item, report),
            measurement.measured(order.coverage),
        ):
            # With no next item, fixtures of every scope are torn down, so none outlives its process group.
            item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
        sys.stdout.flush()
        sys.stderr.flush()
        return report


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


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    """The fork server gets this far, and each rank goes on."""
    torch_pyboost.register_backend()  # Importing torch does not, if the user has turned its entry points off.
    # torch logs each error of a call once more, which pytest would show for every rank.
    logging.getLogger("c10d-NullHandler-default").setLevel(logging.INFO)
    for module in (distributed, c10d):
        module.init_process_group = _giving_way(module.init_process_group)  # type: ignore[attr-defined]
    connection, recorder = fork_server.become_rank(), Recorder(early_config)
    early_config.pluginmanager.register(fixtures)
    early_config.pluginmanager.register(recorder)
    early_config.pluginmanager.register(RankSession(connection, recorder), "pyboost-rank")
    return (yield)
