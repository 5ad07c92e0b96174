"""What the pytest process and its ranks share: a private folder, and lines of JSON over a socket.

A rank says `hello`, and then `ready` whenever it can take a test. It answers each test with a `report`, and
is released from it once all have reported or one has failed. An empty order ends its session. To read from pytest's
standard input a rank asks for `input`, which a `line` answers, and it says `continue` when its debugger is done.
"""

import json
import signal
import socket
from pathlib import Path
from typing import Any

import pytest

FOLDER_VARIABLE = "PYBOOST_RANKS_FOLDER"
DUMP_STACKS = signal.SIGUSR2

Message = dict[str, Any]


def settings_path(folder: Path) -> Path:
    return folder / "settings.json"


def output_path(folder: Path, rank: int) -> Path:
    return folder / f"output-{rank}"


def stacks_path(folder: Path, rank: int) -> Path:
    return folder / f"stacks-{rank}"


def tell(connection: socket.socket, message: Message) -> None:
    connection.sendall(json.dumps(message, default=str).encode() + b"\n")


def identify(item: pytest.Item) -> str:
    """A test's name in every process. Its node id may depend on the command line and on other plugins."""
    chain = item.listchain()
    inner = [node.name for node in chain if node.path == item.path and not isinstance(node, pytest.File)]
    return "::".join([str(item.path), *inner])
