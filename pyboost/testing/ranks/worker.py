"""The plugin that turns a pytest session into one rank. It collects as the user's did, and takes orders."""

import contextlib
import faulthandler
import functools
import io
import json
import os
import queue
import signal
import socket
import sys
import threading
import warnings
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any, cast

import pytest
import torch.distributed as c10d

import torch_pyboost

from ... import distributed
from ...devices.distributed import c10d_private
from ...devices.distributed.checks import waits
from ...devices.distributed.transport import loopback
from . import fork_server, measurement, protocol
from .protocol import Message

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
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.rank, self.size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        self.settings = json.loads(protocol.settings_path(folder).read_text())
        self.shared = folder
        self._lines: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._orders: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._items: dict[str, pytest.Item] = {}
        self._collection_errors: list[str] = []
        self._report: Message = {}

        if (listener := os.environ.pop(fork_server.STORE_VARIABLE, None)) is not None:
            self._store = loopback.serve_store(socket.socket(fileno=int(listener)))  # For a conftest.py that connects.
        os.environ["PYTEST_ADDOPTS"] = self.settings["PYTEST_ADDOPTS"]
        sys.path[:] = self.settings["sys.path"]
        output = os.open(protocol.output_path(folder, self.rank), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.dup2(output, 1)
        os.dup2(output, 2)
        stacks = os.open(protocol.stacks_path(folder, self.rank), os.O_WRONLY | os.O_CREAT)
        faulthandler.register(protocol.DUMP_STACKS, stacks, all_threads=True)
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits "ignore".

        self._connection = socket.socket(socket.AF_UNIX)
        try:
            self._connection.connect(self.settings["socket"])
        except OSError:
            self._end_everything()
        protocol.tell(self._connection, {"kind": "hello", "rank": self.rank, "pid": os.getpid()})
        os.register_at_fork(after_in_child=self._hang_up)  # Or a child would hide this rank's death.
        threading.Thread(target=self._listen, name="pyboost ranks", daemon=True).start()

    def _listen(self) -> None:
        with contextlib.suppress(OSError):
            for line in self._connection.makefile("rb"):
                if "line" in (message := json.loads(line)):
                    self._lines.put(message["line"])
                else:
                    self._orders.put(message)
        self._end_everything()

    def _hang_up(self) -> None:
        if self._connection.fileno() >= 0:
            os.close(self._connection.detach())

    def _end_everything(self) -> None:
        """The user's pytest has died, so nobody else will."""
        os.killpg(os.getpid(), signal.SIGKILL)

    def _read_line(self) -> str:
        sys.stdout.flush()
        protocol.tell(self._connection, {"kind": "input"})
        return self._lines.get()

    def pytest_enter_pdb(self) -> None:
        if self._report:  # Until the first test, nobody would answer.
            sys.stdin = _Input(self._read_line)

    def pytest_leave_pdb(self) -> None:
        protocol.tell(self._connection, {"kind": "continue"})

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, Any]:
        vars(config.option).update({key: value for key, value in _OVERRIDES.items() if key in config.option})
        config.option.basetemp = str(self.folder / f"tmp-{self.rank}")
        config.args = self.settings["files"]
        return (yield)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._items[protocol.identify(item)] = item

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._collection_errors.append(report.longreprtext)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        # The user's session reports; all that this one would add to a rank's output is noise.
        plugins = session.config.pluginmanager
        if (reporter := plugins.unregister(name="terminalreporter")) is not None:
            plugins.register(_WithoutHooks(reporter), "terminalreporter")
        clean = True
        while True:
            store = loopback.serve_store() if self.rank == 0 else None
            protocol.tell(self._connection, {"kind": "ready", "clean": clean, "port": store and store.port})
            if not (order := self._orders.get()):
                return True
            self.shared = Path(order["shared"])
            threads = set(threading.enumerate())
            with _process_state_restored():
                # A store of its own lets each test start torch.distributed as if it were the first.
                os.environ["MASTER_PORT"] = str(order["port"])
                if self.settings["shares_input"]:
                    sys.stdin = _Input(self._read_line)
                with _world(order["init"]):
                    self._run(order)
                    # A rank that passed stays until the others are done, or its leaving could fail them.
                    # One that did not leaves at once, which ends their waits for it.
                    if passed := self._report["outcome"] == "passed":
                        with waits.blocked(waits.Finished()):
                            self._orders.get()
            if not passed:
                self._orders.get()
            clean = set(threading.enumerate()) <= threads and not _has_children()

    def _run(self, order: Message) -> None:
        self._report = {
            "kind": "report",
            "outcome": "passed",
            "text": "",
            "stage": "",
            "properties": [],
            "warnings": [],
        }
        if (item := self._items.get(test := order["test"])) is None:
            advice = f"this rank did not collect {test}; are the ids of its parameters the same in every process?"
            self._report |= {"outcome": "failed", "text": "\n\n".join([advice, *self._collection_errors])}
        else:
            try:
                with measurement.measured(order["coverage"]):
                    # With no next item, fixtures of every scope are torn down, so none outlives its process group.
                    item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
            except pytest.exit.Exception as request:  # This is how a debugger quits.
                self._report |= {"outcome": "exited", "text": request.msg}
            self._report["properties"] = item.user_properties
        sys.stdout.flush()
        sys.stderr.flush()
        protocol.tell(self._connection, self._report)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self,
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when == "teardown" and report.caplog:
            print(report.caplog)
        # A strict xfail that passes here may yet fail on another rank, so the user's session judges that.
        if report.passed or str(report.longrepr).startswith("[XPASS(strict)]"):
            return report
        if self._report["outcome"] == "failed":
            self._report["text"] += f"\n\nand then in {report.when}:\n\n{report.longreprtext}"
        elif report.failed:
            stage = "" if report.when == "call" else f" in {report.when}"
            self._report |= {"outcome": "failed", "text": report.longreprtext, "stage": stage}
        elif hasattr(report, "wasxfail"):
            self._report |= {"outcome": "xfailed", "text": report.wasxfail.removeprefix("reason: ")}
        elif isinstance(report.longrepr, tuple):
            self._report |= {"outcome": "skipped", "text": report.longrepr[2].removeprefix("Skipped: ")}
        return report

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage, when: str) -> None:
        if when == "runtest":
            category, location = warning_message.category.__name__, (warning_message.filename, warning_message.lineno)
            self._report["warnings"].append([category, str(warning_message.message), *location])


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
    return cast(RankSession, pytestconfig.pluginmanager.get_plugin("pyboost-rank")).shared


_is_given = False


@contextlib.contextmanager
def _world(init: bool) -> Iterator[None]:
    """Give a test a checked world. If it initializes its own, pyboost's or torch's, this one gives way."""
    global _is_given
    if init and not c10d.is_initialized():
        store, rank, size = next(c10d.rendezvous("env://"))
        address: Any = {"store": c10d.PrefixStore("given", store), "rank": rank, "world_size": size}
        # Either way torch's group is called gloo, as code under test expects, and the variable says if it is checked.
        if torch_pyboost.is_switched_on():
            distributed.init_process_group(checked=False, **address)
        else:
            c10d.init_process_group("gloo", **address)
            distributed.init_process_group()
        _is_given = True
    try:
        yield
    finally:
        _is_given = False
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
        global _is_given
        if _is_given:
            _is_given = False
            _end_world()
        initialize(*args, **kwargs)

    return wrapper


@contextlib.contextmanager
def _process_state_restored() -> Iterator[None]:
    environment, folder, stdin, excepthook = dict(os.environ), os.getcwd(), sys.stdin, sys.excepthook
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(environment)
        os.chdir(folder)
        sys.stdin = stdin
        sys.excepthook = excepthook  # torch wraps it once more with each world.


def _has_children() -> bool:
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    """The first hook to run: from here on, whatever goes wrong reaches the user."""
    session = RankSession(Path(os.environ.pop(protocol.FOLDER_VARIABLE)))
    pluginmanager.register(session, "pyboost-rank")
    torch_pyboost.register()  # Importing torch does not, if the user has turned its entry points off.
    for module in (distributed, c10d):
        module.init_process_group = _giving_way(module.init_process_group)  # type: ignore[attr-defined]
