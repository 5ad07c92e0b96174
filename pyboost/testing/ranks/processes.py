"""The fork server and the ranks, as pytest sees them."""

import codecs
import json
import os
import signal
import socket
import subprocess
import sys
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

import pytest

from ...dispatcher.signals import suppress, unless_interrupt
from . import fork_server

_DEFAULTS = {"OMP_NUM_THREADS": "1", "PYBOOST_CHECK_GLOO": "1"}
# Plugins that start before a rank could stop them. Its output must go straight to a file, to survive a crash,
# and its pytest-cov would erase the user's data.
_SWITCHES = {"capture": "-s", "pytest_cov": "--no-cov"}


class ForkServer:
    """One serves a whole run. It ends, and kills its ranks, when its socket closes: so even if pytest is killed."""

    def __init__(self, config: pytest.Config) -> None:
        self._requests, theirs = socket.socketpair()
        program = f"import runpy; runpy.run_path({fork_server.__file__!r}, None, '__main__')"
        command = [sys.executable, "-uc", program, json.dumps(sys.path, default=str), *_arguments(config)]
        with theirs:
            self.process = subprocess.Popen(
                command,
                cwd=config.invocation_params.dir,
                env=_DEFAULTS | os.environ | _servers_variables(config),
                stdin=theirs.fileno(),
                start_new_session=True,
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


def _arguments(config: pytest.Config) -> list[str]:
    args = ["-p", f"{__package__}.worker", *map(str, config.invocation_params.args)]
    for plugin, switch in _SWITCHES.items():
        if config.pluginmanager.has_plugin(plugin):
            args.insert(args.index("--") if "--" in args else len(args), switch)
    return args


def _servers_variables(config: pytest.Config) -> dict[str, str]:
    # The tests have imported these here, so every rank would. DTensor and FSDP take as long as torch itself.
    modules = [name for name in sys.modules.copy() if name.startswith("torch.distributed.") and name.count(".") == 2]
    variables = {
        fork_server.MODULES_VARIABLE: " ".join(modules),
        "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # With this, to ask whether there is a GPU does not start it.
    }
    if os.environ.get("PYTEST_PLUGINS") or not all(name.startswith("no:") for name in config.option.plugins):
        variables[fork_server.EARLY_VARIABLE] = "1"
    return variables


class Rank:
    def __init__(self, server: ForkServer, number: int, folder: Path, variables: dict[str, str]) -> None:
        self.number, self.pid = number, 0
        self.death = ""  # how it ended, if it has
        self.is_ready = self.is_clean = self.wants_input = False
        self.turn_ends = 0.0  # Until then, no other rank is given input.
        self.stacks, output = folder / f"stacks-{number}", folder / f"output-{number}"
        self.output = codecs.getreader("utf-8")(output.open("w+b"), "replace")  # It holds back half a character.
        self.log = (folder / f"log-{number}").open("w+", encoding="utf-8", errors="replace")
        self._connection, self._status = server.fork()
        own = dict.fromkeys(["RANK", "LOCAL_RANK", "ROLE_RANK"], str(number))
        self.tell(_DEFAULTS | os.environ | variables | own, sys.path, output, self.stacks)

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
        for each in (self._connection, self._status, self.output, self.log):
            each.close()


def _received(connection: Connection) -> list[Any]:
    messages = []
    try:
        while not connection.closed and connection.poll():
            messages.append(connection.recv())
    except unless_interrupt(EOFError, OSError):
        connection.close()
    return messages
