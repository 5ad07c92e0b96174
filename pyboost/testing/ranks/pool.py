"""Ranks under one torchrun, which run tests one after another until one leaves them in doubt."""

import contextlib
import dataclasses
import json
import os
import selectors
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection
from pathlib import Path

import pytest

from . import protocol
from .protocol import Message

STARTUP = 180.0  # Seconds to import torch and collect, on a machine that may be busy.
GRACE = 5.0  # Seconds that the other ranks get once one has failed, and that all get to clean up.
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


@dataclasses.dataclass
class Verdict:
    reports: dict[int, Message] = dataclasses.field(default_factory=dict)  # by rank, in order of arrival
    deaths: list[str] = dataclasses.field(default_factory=list)
    hangs: list[str] = dataclasses.field(default_factory=list)
    reusable: bool = False


class Pool:
    def __init__(self, config: pytest.Config, size: int, files: list[str]) -> None:
        self._size = size
        self._folder = Path(tempfile.mkdtemp(prefix="ranks-"))
        self._ranks: list[Rank] = []
        self._reports: dict[int, Message] = {}
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(protocol.socket_path(self._folder))
        self._listener.listen(size)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)

        options = os.environ.get("PYTEST_ADDOPTS", "")
        settings = {"files": files, "sys.path": sys.path, "PYTEST_ADDOPTS": options}
        protocol.settings_path(self._folder).write_text(json.dumps(settings, default=str))
        # The user's command line goes by the environment, where torchrun cannot take it for its own.
        arguments = [*map(str, config.invocation_params.args)]
        for plugin, switch in _SWITCHES.items():
            if config.pluginmanager.has_plugin(plugin):
                arguments.insert(arguments.index("--") if "--" in arguments else len(arguments), switch)
        environment = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "OMP_NUM_THREADS": "1"}
        environment |= os.environ
        environment[protocol.FOLDER_VARIABLE] = str(self._folder)
        environment["PYTEST_ADDOPTS"] = f"-p {__package__}.worker {options} {shlex.join(arguments)}"
        torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={size}"]
        torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        # Left to itself, torchrun would end all ranks when one dies, before they could report.
        torchrun += ["--monitor-interval=86400", f"--log-dir={self._folder / 'torchrun'}"]
        with (self._folder / "output-torchrun").open("wb") as output:
            self._torchrun = subprocess.Popen(
                [*torchrun, "-m", "pytest"],
                cwd=config.invocation_params.dir,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def is_idle(self) -> bool:
        self._listen(0)
        return len(self._ranks) == self._size and all(rank.alive and rank.ready for rank in self._ranks)

    def run(self, order: Message, timeout: float, may_die: Collection[int]) -> Verdict:
        if not self._until(lambda: self.is_idle() or self._has_crashed(), STARTUP) or not self.is_idle():
            log = (self._folder / "output-torchrun").read_text(errors="replace")
            return Verdict(deaths=[f"the ranks did not start\n\n{log}\n{self.stacks()}"])
        self._ranks.sort(key=lambda rank: rank.number)
        self.output()  # What they printed while collecting is of no interest any more.
        self._reports = {}
        ready = self._ranks[0].ready or {}
        order = {**order, "port": ready["port"], "shared": tempfile.mkdtemp(dir=self._folder)}
        for rank in self._ranks:
            rank.ready = None
        self._tell_all(order)

        def running() -> list[Rank]:
            return [rank for rank in self._ranks if rank.alive and rank.number not in self._reports]

        def dead() -> list[Rank]:
            excused = {*may_die, *self._reports}
            return [rank for rank in self._ranks if not rank.alive and rank.number not in excused]

        def has_failed() -> bool:
            return bool(dead()) or any(report["outcome"] == "failed" for report in self._reports.values())

        if self._until(lambda: not running() or has_failed(), timeout):
            self._tell_all({"release": True})
            self._until(lambda: not running(), GRACE)
            complaint = f"still running {GRACE:g} s after that"
        else:
            complaint = f"timed out: the test still hung after {timeout:g} s"
        verdict = Verdict(dict(self._reports), [self._obituary(rank) for rank in dead()])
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
            with contextlib.suppress(ProcessLookupError):
                os.kill(rank.pid, protocol.DUMP_STACKS)
        self._until(lambda: all(path.stat().st_size for path in paths), GRACE)
        time.sleep(0.1)  # A dump is written line by line.
        return "\n\n".join(
            f"stack of rank {rank.number}{' (it has finished the test)' * (rank.number in self._reports)}:\n"
            + _trim_stacks(path.read_text(errors="replace"))
            for rank, path in zip(living, paths, strict=True)
        )

    def output(self) -> dict[int, str]:
        """What each rank has printed since the last call."""
        texts = {}
        for rank in self._ranks:
            if rank.pid:
                with protocol.output_path(self._folder, rank.number).open("rb") as file:
                    file.seek(rank.output_shown)
                    texts[rank.number] = file.read().decode(errors="replace")
                    rank.output_shown = file.tell()
        return {number: text for number, text in texts.items() if text.strip()}

    def stop(self) -> None:
        """Let the ranks end their sessions, so that tools such as coverage can save their data."""
        try:
            self._tell_all({})
            self._until(lambda: not any(rank.alive for rank in self._ranks), GRACE)
        finally:
            self.kill()

    def kill(self) -> None:
        pids = {rank.pid for rank in self._ranks if rank.pid}
        for pid in pids:  # Each rank leads a process group, which holds whatever it has started.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, signal.SIGKILL)
        self._torchrun.terminate()  # It reaps the ranks, and ends those that have not said hello.
        try:
            self._torchrun.wait(2 * GRACE)
        except subprocess.TimeoutExpired:
            self._torchrun.kill()
            self._torchrun.wait()
        self._selector.close()
        for connection in [self._listener, *(rank.connection for rank in self._ranks)]:
            connection.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _tell_all(self, message: Message) -> None:
        for rank in self._ranks:
            with contextlib.suppress(OSError):
                protocol.tell(rank.connection, message)

    def _has_crashed(self) -> bool:
        return self._torchrun.poll() is not None or not all(rank.alive for rank in self._ranks)

    def _until(self, condition: Callable[[], object], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not condition():
            if time.monotonic() > deadline:
                return False
            self._listen(0.05)
        return True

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
        except ConnectionError:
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
            else:
                self._reports[rank.number] = message

    def _obituary(self, rank: Rank) -> str:
        self._until(lambda: _exit_code(rank.pid) is not None, 1.0)
        code, how = _exit_code(rank.pid), ""
        if code is not None:
            how = f": {signal.strsignal(-code)} (signal {-code})" if code < 0 else f" with exit code {code}"
        return f"rank {rank.number} died{how}"


def _exit_code(pid: int) -> int | None:
    """How a rank ended. It is torchrun's child, not ours, but Linux shows the status until it is reaped."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None
    return os.waitstatus_to_exitcode(int(fields[-1])) if fields[0] == "Z" else None


def _trim_stacks(dump: str) -> str:
    """Put the main thread first, and leave out pytest's frames and the threads that only serve."""
    machinery = ("/_pytest/", "/pluggy/", "/pytest/", "<frozen runpy>")
    servants = (" in _listen", " in frames", " in await_disconnection")
    threads = []
    for thread in reversed(dump.strip().split("\n\n")):
        lines = thread.splitlines() or ["(no answer)"]
        if "gloo/job_thread.py" not in thread and not any(
            line.endswith(servants) and "pyboost" in line for line in lines
        ):
            threads.append("\n".join(line for line in lines if not any(part in line for part in machinery)))
    return "\n".join(threads)
