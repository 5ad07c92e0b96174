"""The processes of the ranks, as pytest sees them: it asks the fork server for them, and reads how they ended."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Mapping
from pathlib import Path

from ...devices.distributed.polling import wait_while
from ...devices.distributed.transport import loopback
from ...dispatcher.signals import suppress, unless_interrupt
from . import fork_server

_DEFAULTS = {"OMP_NUM_THREADS": "1", "PYBOOST_CHECK_GLOO": "1"}


class ForkServer:
    """One serves a whole run. It ends, and kills its ranks, when its socket closes: so even if pytest is killed."""

    def __init__(self, cwd: Path) -> None:
        self.requests, theirs = socket.socketpair()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-uc", f"import runpy; runpy.run_path({fork_server.__file__!r}, run_name='__main__')"],
                cwd=cwd,
                env=_DEFAULTS | os.environ,
                stdin=theirs.fileno(),
                stdout=self._output,
                stderr=self._output,
                start_new_session=True,
            )

    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def output(self) -> str:
        """Its own, and that of ranks that have not reached pytest's plugins."""
        self._output.seek(0)
        return self._output.read().decode(errors="replace")

    def stop(self) -> None:
        self.requests.close()
        try:
            self._process.wait(10)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._output.close()


class Processes:
    """The ranks of one pool."""

    def __init__(self, server: ForkServer, folder: Path, size: int, variables: Mapping[str, str]) -> None:
        self.server, self._folder, self._size = server, folder, size
        with socket.create_server((loopback.ADDRESS, 0)) as listener:
            shared = _DEFAULTS | os.environ | _torchruns_variables(size, listener.getsockname()[1]) | dict(variables)
            ranks = [shared | dict.fromkeys(["RANK", "LOCAL_RANK", "ROLE_RANK"], str(rank)) for rank in range(size)]
            (folder / fork_server.ENVIRONMENTS).write_text(json.dumps(ranks))
            with suppress(OSError):  # If the server has ended, its output says why.
                socket.send_fds(server.requests, [os.fsencode(folder).ljust(fork_server.REQUEST)], [listener.fileno()])

    def _note(self, name: str, rank: int) -> int | None:
        try:
            return int((self._folder / f"{name}-{rank}").read_text())
        except unless_interrupt(OSError, ValueError):
            return None

    def ending(self, rank: int) -> str | None:
        """How a rank ended, if it has."""
        if (code := self._note("exit", rank)) is None:
            return None
        how = f": {signal.strsignal(-code)} (signal {-code})" if code < 0 else f" with exit code {code}"
        return f"rank {rank} died{how}"

    def kill(self) -> None:
        started = {rank: pid for rank in range(self._size) if (pid := self._note("pid", rank))}
        for rank, pid in started.items():
            if not self.ending(rank):
                fork_server.kill(pid)
        wait_while(lambda: not (all(map(self.ending, started)) or self.server.has_ended()), 10)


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
