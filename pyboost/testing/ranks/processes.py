"""The fork server and the ranks, as pytest sees them."""

import codecs
import os
import signal
import socket
import subprocess
import sys
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from ...dispatcher.signals import suppress, unless_interrupt
from . import fork_server

_DEFAULTS = {"OMP_NUM_THREADS": "1", "PYBOOST_CHECK_GLOO": "1"}


class ForkServer:
    """One serves a whole run. It ends, and kills its ranks, when its socket closes: so even if pytest is killed."""

    def __init__(self, cwd: Path) -> None:
        self._requests, theirs = socket.socketpair()
        command = [sys.executable, "-uc", f"import runpy; runpy.run_path({fork_server.__file__!r}, None, '__main__')"]
        with theirs:
            self.process = subprocess.Popen(
                command, cwd=cwd, env=_DEFAULTS | os.environ, stdin=theirs.fileno(), start_new_session=True
            )

    def fork(self) -> tuple[Connection, Connection]:
        """The connection to a new rank, and the one that brings its pid and its exit code."""
        (connection, its_end), (status, servers_end) = Pipe(), Pipe()
        with its_end, servers_end, suppress(OSError):  # If the server has ended, its output says why.
            socket.send_fds(self._requests, [b"."], [its_end.fileno(), servers_end.fileno()])
        return connection, status

    def stop(self) -> None:
        self._requests.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(10)
        self.process.kill()
        self.process.wait()


class Rank:
    def __init__(self, server: ForkServer, number: int, folder: Path, variables: dict[str, str], args: list[str]):
        self.number, self.pid = number, 0
        self.death = ""  # how it ended, if it has
        self.is_ready = self.is_clean = self.wants_input = False
        self.turn_ends = 0.0  # Until then, no other rank is given input.
        self.stacks, output = folder / f"stacks-{number}", folder / f"output-{number}"
        self.output = codecs.getreader("utf-8")(output.open("w+b"), "replace")  # It holds back half a character.
        self._connection, self._status = server.fork()
        own = dict.fromkeys(["RANK", "LOCAL_RANK", "ROLE_RANK"], str(number))
        self.tell(_DEFAULTS | os.environ | variables | own, sys.path, args, output, self.stacks)

    def tell(self, *message: object) -> None:
        with suppress(OSError):
            self._connection.send(message)

    def connections(self) -> list[Connection]:
        return [each for each in (self._connection, self._status) if not each.closed]

    def listen(self) -> list[tuple[str, Any]]:
        """What it has said since the last call. Its death is asked about first, so that no last word is missed."""
        for number in _received(self._status):
            if self.pid:
                how = f": {signal.strsignal(-number)} (signal {-number})" if number < 0 else f" with exit code {number}"
                self.death = f"rank {self.number} died{how}"
            self.pid = self.pid or number
        if self._status.closed and not self.death:
            self.kill()
            self.death = f"rank {self.number} lost the process that forks the ranks"
        return _received(self._connection)

    def kill(self) -> None:
        if self.pid and not self.death:
            fork_server.kill(self.pid)

    def close(self) -> None:
        for each in (self._connection, self._status, self.output):
            each.close()


def _received(connection: Connection) -> list[Any]:
    messages = []
    try:
        while not connection.closed and connection.poll():
            messages.append(connection.recv())
    except unless_interrupt(EOFError, OSError):
        connection.close()
    return messages
