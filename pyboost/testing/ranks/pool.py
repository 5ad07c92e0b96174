"""Ranks that run tests one after another until one leaves them in doubt."""

import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Collection
from multiprocessing.connection import wait
from pathlib import Path

import pytest

from ...devices.distributed.errors import name_ranks
from ...devices.distributed.polling import wait_while
from ...devices.distributed.transport import loopback
from ...dispatcher.signals import suppress
from .console import Console
from .fork_server import DUMP_STACKS
from .processes import ForkServer, Rank
from .protocol import Order, Report, Settings, Verdict

STARTUP = 180.0  # Seconds to import torch and collect, on a machine that may be busy.
GRACE = 5.0  # Seconds that the other ranks get once one has failed, and that all get to clean up.


class Pool:
    """Like torchrun's agent, it starts the ranks and serves their stores."""

    def __init__(self, config: pytest.Config, server: ForkServer, size: int, files: list[str]) -> None:
        self.files = files
        self._folder = Path(tempfile.mkdtemp(prefix="ranks-"))
        self._reports: dict[int, Report] = {}
        self._stores = [loopback.serve_store()]  # The first is for a conftest.py that connects.
        variables = _torchruns_variables(size, self._stores[0].port)
        self.ranks = [Rank(server, number, self._folder, variables) for number in range(size)]
        self._tell_all("settings", Settings(self._folder, files, getattr(config, "workerinput", None)))

    def is_idle(self) -> bool:
        self._listen(0)
        return all(rank.is_ready and not rank.death for rank in self.ranks)

    def _becomes_idle(self, seconds: float, console: Console | None = None) -> bool:
        self._until(lambda: self.is_idle() or any(rank.death for rank in self.ranks), seconds, console)
        return self.is_idle()

    def run(self, order: Order, timeout: float, may_die: Collection[int], console: Console) -> Verdict:
        if not self._becomes_idle(STARTUP):
            complaint = "; ".join(["the ranks did not start", *(rank.death for rank in self.ranks if rank.death)])
            return Verdict({}, [], complaint, self.stacks())
        for rank in self.ranks:
            rank.is_ready = False
            rank.output.read()  # What it printed while collecting is of no interest any more.
        reports = self._reports
        reports.clear()
        # A store of its own lets each test start torch.distributed as if it were the first.
        self._stores[1:] = [loopback.serve_store()]
        shared = Path(tempfile.mkdtemp(dir=self._folder))
        self._tell_all("order", order._replace(port=self._stores[1].port, shared_folder=shared))

        def running() -> list[int]:
            return [rank.number for rank in self.ranks if not rank.death and rank.number not in reports]

        def deaths() -> list[str]:
            return [rank.death for rank in self.ranks if rank.death and rank.number not in {*may_die, *reports}]

        def has_failed() -> bool:
            return bool(deaths()) or any(report.outcome in ("failed", "exited") for report in reports.values())

        if self._until(lambda: not running() or has_failed(), timeout, console):
            self._tell_all("release", None)
            self._until(lambda: not running(), GRACE, console)
            complaint = f"{{}} still running {GRACE:g} s after that"
        else:
            complaint = f"timed out: the test still hung after {timeout:g} s on {{}}"
        verdict = Verdict(dict(reports), deaths(), seed=order.seed)
        if running():
            verdict.hang, verdict.stacks = complaint.format(name_ranks(running())), self.stacks()
        else:
            verdict.reusable = self._becomes_idle(GRACE, console) and all(rank.is_clean for rank in self.ranks)
        return verdict

    def stacks(self) -> dict[int, str]:
        """Where each rank is now. faulthandler answers even if a rank is blocked in C++ and holds the GIL."""
        living = [rank for rank in self.ranks if rank.pid and not rank.death and rank.stacks.exists()]
        for rank in living:
            with suppress(ProcessLookupError):
                os.kill(rank.pid, DUMP_STACKS)
        wait_while(lambda: not all(rank.stacks.stat().st_size for rank in living), GRACE)
        time.sleep(0.1)  # A dump is written line by line.
        return {rank.number: rank.stacks.read_text(errors="replace") for rank in living}

    def stop(self) -> None:
        """Let the ranks end their sessions, so that tools such as coverage can save their data."""
        try:
            self._tell_all("order", None)
            self._until(lambda: all(rank.death for rank in self.ranks), GRACE)
        finally:
            self.kill()

    def kill(self) -> None:
        self._listen(0)
        for rank in self.ranks:
            rank.kill()
        self._until(lambda: all(rank.death or not rank.pid for rank in self.ranks), 2 * GRACE)
        for rank in self.ranks:
            rank.close()
        self._stores.clear()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _tell_all(self, kind: str, value: object) -> None:
        for rank in self.ranks:
            rank.tell(kind, value)

    def _until(self, condition: Callable[[], object], seconds: float, console: Console | None = None) -> bool:
        deadline = time.monotonic() + seconds
        while not condition():
            if time.monotonic() > deadline and not (console and console.was_read):
                return False
            self._listen(0.05)
            if console is not None:
                console.serve(self.ranks)
        return True

    def _listen(self, seconds: float) -> None:
        wait([connection for rank in self.ranks for connection in rank.connections()], seconds)
        for rank in self.ranks:
            for kind, value in rank.listen():
                if kind == "ready":
                    rank.is_ready, rank.is_clean = True, value
                elif kind == "input":
                    rank.wants_input = True
                elif kind == "continue":
                    rank.turn_ends = 0.0
                else:
                    self._reports[rank.number], rank.turn_ends = value, 0.0


def _torchruns_variables(size: int, port: int) -> dict[str, str]:
    return {
        **dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"], str(size)),
        **dict.fromkeys(["GROUP_RANK", "TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_MAX_RESTARTS"], "0"),
        "GROUP_WORLD_SIZE": "1",
        "ROLE_NAME": "default",
        "MASTER_ADDR": loopback.ADDRESS,
        "MASTER_PORT": str(port),
        "TORCHELASTIC_RUN_ID": str(uuid.uuid4()),
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        **loopback.VARIABLES,
    }
