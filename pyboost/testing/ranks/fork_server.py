"""The process that imports torch once, and forks every rank of a run.

It starts no thread and no device, which a fork would break. It is run by its path and imports nothing of pyboost's,
so a rank loads that as any pytest does. A request comes on its standard input: the folder of a pool, with a listening
socket for the pool's store. In that folder it notes each rank's pid, and then its exit code.
"""

import contextlib
import json
import os
import runpy
import select
import signal
import socket
import sys
from pathlib import Path

import torch

REQUEST = 4096  # Bytes. A path is padded to this.
ENVIRONMENTS = "environments.json"
STORE_VARIABLE = "PYBOOST_RANKS_STORE"  # Rank 0's descriptor of the listening socket.


def kill(pid: int) -> None:
    """A rank leads a process group, with whatever it has started. Just after the fork it does not yet."""
    for send in (os.killpg, os.kill):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            send(pid, signal.SIGKILL)


def _note(path: Path, number: int) -> None:
    with contextlib.suppress(OSError):  # pytest may be done with the pool.
        path.write_text(str(number))


def _serve() -> dict[str, str] | None:
    """Returns in each rank with its environment, and here with None once pytest has gone."""
    exit_notes: dict[int, Path] = {}
    with socket.socket(fileno=os.dup(0)) as requests:
        while True:
            while exit_notes and (ended := os.waitpid(-1, os.WNOHANG))[0]:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(ended[0], signal.SIGKILL)
                _note(exit_notes.pop(ended[0]), os.waitstatus_to_exitcode(ended[1]))
            if not select.select([requests], [], [], 0.02 if exit_notes else None)[0]:
                continue
            request, descriptors, _, _ = socket.recv_fds(requests, REQUEST, 1)
            if not request:
                break
            folder = Path(os.fsdecode(request.rstrip()))
            with socket.socket(fileno=descriptors[0]) as listener:
                for rank, environment in enumerate(_environments(folder)):
                    if (pid := os.fork()) == 0:
                        return dict(environment, **({} if rank else {STORE_VARIABLE: str(listener.detach())}))
                    exit_notes[pid] = folder / f"exit-{rank}"
                    _note(folder / f"pid-{rank}", pid)
    for pid in exit_notes:
        kill(pid)
        os.waitpid(pid, 0)
    return None


def _environments(folder: Path) -> list[dict[str, str]]:
    try:
        return list(json.loads((folder / ENVIRONMENTS).read_text()))
    except FileNotFoundError:  # pytest was interrupted while torch was being imported.
        return []


def _become_rank(environment: dict[str, str]) -> None:
    os.setsid()
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.environ.clear()
    os.environ.update(environment)
    # With equal seeds, a test that forgets to broadcast its weights would pass.
    torch.default_generator.seed()
    if (numpy_random := sys.modules.get("numpy.random")) is not None:
        numpy_random.seed()
    runpy.run_module("pytest", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    if (environment := _serve()) is None:
        os._exit(0)  # Unloading torch would keep pytest waiting.
    _become_rank(environment)
