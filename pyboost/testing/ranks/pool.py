"""Ranks that run tests one after another until one leaves them in doubt."""

import codecs
import dataclasses
import json
import os
import selectors
import shlex
import shutil
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Collection
from pathlib import Path

import pytest

from ...devices.distributed.polling import wait_while
from ...dispatcher.signals import suppress, unless_interrupt
from . import protocol
from .console import Console
from .processes import ForkServer, Processes
from .protocol import Message

STARTUP = 180.0  # Seconds to import torch and collect, on a machine that may be busy.
GRACE = 5.0  # Seconds that the other ranks get once one has failed, and that all get to clean up.
TURN = 2.0  # Seconds that the others' debuggers wait for the next prompt of the rank that was answered last.
LONGEST_SOCKET_FOLDER = 64  # A socket's whole path must fit about 100 bytes.
# Plugins that start before a rank could stop them. Its output must go straight to a file, to survive a crash,
# and its pytest-cov would erase the user's data.
_SWITCHES = {"capture": "-s", "pytest_cov": "--no-cov"}


@dataclasses.dataclass
class Rank:
    connection: socket.socket
    number: int = -1
    pid: int = 0
    alive: bool = True
    ready: Message | None = None
    unparsed: bytes = b""
    output_shown: int = 0
    decoder: codecs.IncrementalDecoder = dataclasses.field(
        default_factory=lambda: codecs.getincrementaldecoder("utf-8")("replace")
    )
    wants_input: bool = False
    turn_ends: float = 0.0


@dataclasses.dataclass
class Verdict:
    reports: dict[int, Message] = dataclasses.field(default_factory=dict)  # by rank, in order of arrival
    deaths: list[str] = dataclasses.field(default_factory=list)
    hangs: list[str] = dataclasses.field(default_factory=list)
    reusable: bool = False


class Pool:
    def __init__(self, config: pytest.Config, server: ForkServer, size: int, files: list[str]) -> None:
        self._size = size
        self._folder = Path(tempfile.mkdtemp(prefix="ranks-"))
        self._ranks: list[Rank] = []
        self._reports: dict[int, Message] = {}
        self._console: Console | None = None
        is_short = len(os.fsencode(self._folder)) <= LONGEST_SOCKET_FOLDER
        self._socket_folder = self._folder if is_short else Path(tempfile.mkdtemp(prefix="ranks-", dir="/tmp"))
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(address := str(self._socket_folder / "socket"))
        self._listener.listen(size)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)

        options = os.environ.get("PYTEST_ADDOPTS", "")
        settings = {"files": files, "sys.path": sys.path, "PYTEST_ADDOPTS": options, "socket": address}
        settings["shares_input"] = config.getoption("capture", None) == "no"
        protocol.settings_path(self._folder).write_text(json.dumps(settings, default=str))
        arguments = [*map(str, config.invocation_params.args)]
        for plugin, switch in _SWITCHES.items():
            if config.pluginmanager.has_plugin(plugin):
                arguments.insert(arguments.index("--") if "--" in arguments else len(arguments), switch)
        variables = {
            protocol.FOLDER_VARIABLE: str(self._folder),
            "PYTEST_ADDOPTS": f"-p {__package__}.worker {options} {shlex.join(arguments)}",
        }
        self._processes = Processes(server, self._folder, size, variables)

    def is_idle(self) -> bool:
        self._listen(0)
        return len(self._ranks) == self._size and all(rank.alive and rank.ready for rank in self._ranks)

    def run(self, order: Message, timeout: float, may_die: Collection[int], console: Console) -> Verdict:
        if not self._until(lambda: self.is_idle() or self._has_crashed(), STARTUP) or not self.is_idle():
            hung_up = {rank.number for rank in self._ranks if not rank.alive}
            ended = [number for number in range(self._size) if number in hung_up or self._processes.ending(number)]
            summary = "; ".join(["the ranks did not start", *map(self._cause_of_death, ended)])
            return Verdict(deaths=[f"{summary}\n\n{self._processes.server.output()}\n{self.stacks()}"])
        self._ranks.sort(key=lambda rank: rank.number)
        self.output()  # What they printed while collecting is of no interest any more.
        self._console = console
        try:
            return self._run(order, timeout, may_die)
        finally:
            self._console = None

    def _run(self, order: Message, timeout: float, may_die: Collection[int]) -> Verdict:
        self._reports = {}
        ready = self._ranks[0].ready or {}
        order = {**order, "port": ready["port"], "shared": tempfile.mkdtemp(dir=self._folder)}
        for rank in self._ranks:
            rank.ready = None
        self._tell_all(order)

        def running() -> list[Rank]:
            return [rank for rank in self._ranks if rank.alive and rank.number not in self._reports]

        def dead() -> list[Rank]:
            expected = {*may_die, *self._reports}
            return [rank for rank in self._ranks if not rank.alive and rank.number not in expected]

        def has_failed() -> bool:
            return bool(dead()) or any(report["outcome"] in ("failed", "exited") for report in self._reports.values())

        if self._until(lambda: not running() or has_failed(), timeout):
            self._tell_all({"release": True})
            self._until(lambda: not running(), GRACE)
            complaint = f"still running {GRACE:g} s after that"
        else:
            complaint = f"timed out: the test still hung after {timeout:g} s"
        verdict = Verdict(dict(self._reports), [self._cause_of_death(rank.number) for rank in dead()])
        if stuck := running():
            names = ", ".join(f"rank {rank.number}" for rank in stuck)
            verdict.hangs.append(f"{names} {complaint}\n\n{self.stacks()}")
        elif all(rank.alive for rank in self._ranks):
            self._until(lambda: self.is_idle() or self._has_crashed(), GRACE)
            verdict.reusable = all(rank.alive and rank.ready and rank.ready["clean"] for rank in self._ranks)
        return verdict

    def stacks(self) -> str:
        """Where each rank is now. faulthandler answers even if a rank is blocked in C++ and holds the GIL."""
        living = [rank for rank in self._ranks if rank.alive and rank.pid]
        paths = [protocol.stacks_path(self._folder, rank.number) for rank in living]
        for rank in living:
            with suppress(ProcessLookupError):
                os.kill(rank.pid, protocol.DUMP_STACKS)
        wait_while(lambda: not all(path.stat().st_size for path in paths), GRACE)
        time.sleep(0.1)  # A dump is written line by line.
        return "\n\n".join(
            f"stack of rank {rank.number}{' (it has finished the test)' * (rank.number in self._reports)}:\n"
            + _trim_stacks(path.read_text(errors="replace"))
            for rank, path in zip(living, paths, strict=True)
        )

    def output(self) -> dict[int, str]:
        """What each rank has printed since the last call."""
        return {rank.number: text for rank in self._ranks if rank.pid and (text := self._output_of(rank))}

    def _output_of(self, rank: Rank) -> str:
        with protocol.output_path(self._folder, rank.number).open("rb") as file:
            file.seek(rank.output_shown)
            text = rank.decoder.decode(file.read())
            rank.output_shown = file.tell()
        return text

    def stop(self) -> None:
        """Let the ranks end their sessions, so that tools such as coverage can save their data."""
        try:
            self._tell_all({})
            self._until(lambda: not any(rank.alive for rank in self._ranks), GRACE)
        finally:
            self.kill()

    def kill(self) -> None:
        self._processes.kill()
        self._selector.close()
        for connection in [self._listener, *(rank.connection for rank in self._ranks)]:
            connection.close()
        for folder in {self._folder, self._socket_folder}:
            shutil.rmtree(folder, ignore_errors=True)

    def _tell_all(self, message: Message) -> None:
        for rank in self._ranks:
            with suppress(OSError):
                protocol.tell(rank.connection, message)

    def _has_crashed(self) -> bool:
        unheard = set(range(self._size)) - {rank.number for rank in self._ranks}
        has_hung_up = not all(rank.alive for rank in self._ranks)
        return has_hung_up or self._processes.server.has_ended() or any(map(self._processes.ending, unheard))

    def _until(self, condition: Callable[[], object], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not condition():
            if time.monotonic() > deadline and not (self._console and self._console.was_read):
                return False
            self._listen(0.05)
            if self._console is not None:
                self._serve(self._console)
        return True

    def _serve(self, console: Console) -> None:
        """Show what the ranks print, and give one of them a line of input. A debugger keeps its turn for a while."""
        has_turn = [rank for rank in self._ranks if rank.turn_ends > time.monotonic()]
        asking = next((rank for rank in has_turn or self._ranks if rank.wants_input), None)
        if asking is not None:
            console.attend()
        if console.is_live:
            # The prompt comes last. A rank that waits for its turn shows its own when that comes.
            for rank in [*(rank for rank in self._ranks if not rank.wants_input), *filter(None, [asking])]:
                console.show(rank.number, self._output_of(rank))
        if asking is not None:
            line = console.read_line()
            asking.wants_input, asking.turn_ends = False, time.monotonic() + TURN
            with suppress(OSError):
                protocol.tell(asking.connection, {"line": line})

    def _listen(self, seconds: float) -> None:
        for key, _ in self._selector.select(seconds):
            if key.data is None:
                self._ranks.append(Rank(self._listener.accept()[0]))
                self._selector.register(self._ranks[-1].connection, selectors.EVENT_READ, self._ranks[-1])
            else:
                self._hear(key.data)

    def _hear(self, rank: Rank) -> None:
        try:
            received = rank.connection.recv(1 << 16)
        except unless_interrupt(ConnectionError):
            received = b""
        if not received:
            rank.alive = False
            self._selector.unregister(rank.connection)
        *lines, rank.unparsed = (rank.unparsed + received).split(b"\n")
        for message in map(json.loads, lines):
            if message["kind"] == "hello":
                rank.number, rank.pid = message["rank"], message["pid"]
            elif message["kind"] == "ready":
                rank.ready = message
            elif message["kind"] == "input":
                rank.wants_input = True
            elif message["kind"] == "continue":
                rank.turn_ends = 0.0
            else:
                self._reports[rank.number], rank.turn_ends = message, 0.0

    def _cause_of_death(self, number: int) -> str:
        wait_while(lambda: not self._processes.ending(number), 1.0)
        return self._processes.ending(number) or f"rank {number} died"


def _trim_stacks(dump: str) -> str:
    """Put the main thread first, and leave out pytest's frames and the threads that only serve."""
    machinery = ("/_pytest/", "/pluggy/", "/pytest/", "<frozen runpy>")
    servants = (" in _listen", " in _serve", " in await_disconnection")
    threads = []
    for thread in reversed(dump.strip().split("\n\n")):
        lines = thread.splitlines() or ["(no answer)"]
        if not any(file in thread for file in ("distributed/job_thread.py", "checks/deadlock.py")) and not any(
            line.endswith(servants) and "pyboost" in line for line in lines
        ):
            threads.append("\n".join(line for line in lines if not any(part in line for part in machinery)))
    return "\n".join(threads)
