import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest
from testing.fixtures import plant, restored_registry  # noqa: F401

from pyboost.cli import main


class Done(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capfd, tmp_path, monkeypatch):
    """Runs a command line in this process, where npusim is enabled."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])

    def cli(line):
        # `run` hands the process to its script for good.
        with mock.patch.dict(os.environ), mock.patch.multiple(sys, argv=sys.argv, path=sys.path[:]):
            status = main(shlex.split(line))
        return Done(status, *capfd.readouterr())

    return cli


@pytest.fixture(scope="session")
def fork_server():
    command = [sys.executable, Path(__file__).with_name("fork_server.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        yield server
        server.kill()  # It is idle, and torch takes seconds to exit.


class Shell:
    """Runs `pyboost`, `pytest` and `python` in fresh processes, beside plugins that no other test sees."""

    def __init__(self, server, folder):
        self.server, self.folder, self.site = server, folder, folder / "site"
        self.path, self.preload = [str(self.site)], []
        self.site.mkdir()

    def __call__(self, line):
        outputs = [self.site / "out", self.site / "err"]
        job = {"command": shlex.split(line), "cwd": str(self.folder), "outputs": list(map(str, outputs))}
        print(json.dumps(job | {"path": self.path, "preload": self.preload}), file=self.server.stdin, flush=True)
        return Done(int(self.server.stdout.readline()), *(file.read_text() for file in outputs))

    def install(self, project):
        """Leaves what `pip install -e` would, without the network that pip's build needs."""
        text = (self.folder / project / "pyproject.toml").read_text()
        self.path.append(str(self.folder / project))
        name, target = re.search(r'entry-points."pyboost.devices"]\n(\w+) = "(.*)"', text).groups()
        self.declare(re.search(r'^name = "(.*)"', text, re.MULTILINE)[1], name, target)

    def declare(self, package, name, target):
        info = self.site / f"{package.replace('-', '_')}-0.1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 0.1.0\n")
        (info / "entry_points.txt").write_text(f"[pyboost.devices]\n{name} = {target}\n")


@pytest.fixture
def shell(fork_server, tmp_path):
    return Shell(fork_server, tmp_path)
