"""The process that imports torch once, and forks every rank of a run.

It starts pytest with the user's command line, and stops just before the first conftest.py. Each rank goes on from
there, so the ranks share torch, pyboost and the installed plugins. It must start no thread and no device, which a fork
would break. So if a plugin does, or the user has named one that may look at a rank's environment, it stops before
pytest starts. It is run by its path, since pytest wants to be the first to import a package that has a plugin.

A request comes on its standard input, and is two connections to pytest: one for the new rank, and one on which this
process reports the rank's pid and then its exit code.

multiprocessing's fork server will not do. There is one for each process, which the user's tests may need. Its children
outlive a killed parent, and start their own children, such as a DataLoader's, in another way than under torchrun.
"""

import atexit
import contextlib
import faulthandler
import gc
import importlib
import io
import json
import os
import runpy
import signal
import socket
import sys
import threading
from multiprocessing.connection import Connection, wait

import torch

CONNECTION_VARIABLE = "PYBOOST_RANKS_CONNECTION"
EARLY_VARIABLE = "PYBOOST_RANKS_FORK_EARLY"
MODULES_VARIABLE = "PYBOOST_RANKS_MODULES"
DUMP_STACKS = signal.SIGUSR2


def kill(pid: int) -> None:
    """A rank leads a process group, with whatever it has started. Just after the fork it does not yet."""
    for send in (os.killpg, os.kill):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            send(pid, signal.SIGKILL)


def become_rank() -> Connection:
    """Serve, unless this is a rank already. Returns only in a rank, with its connection."""
    if CONNECTION_VARIABLE not in os.environ:
        for name in os.environ[MODULES_VARIABLE].split():
            with contextlib.suppress(ImportError):
                importlib.import_module(name)
        if threading.active_count() > 1 or torch.cuda.is_initialized():
            os.execve(sys.executable, sys.orig_argv, os.environ | {EARLY_VARIABLE: "1"})
        _set_up_rank(_serve())
    return Connection(int(os.environ.pop(CONNECTION_VARIABLE)))


def _serve() -> Connection:
    """Returns only in a rank, with its connection."""
    statuses: dict[int, Connection] = {}  # by pid
    gc.freeze()  # A collection in a rank would write to every object, and so copy the pages that the ranks share.
    with socket.socket(fileno=os.dup(0)) as requests:
        while True:
            while statuses and (ended := os.waitpid(-1, os.WNOHANG))[0]:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(ended[0], signal.SIGKILL)
                with contextlib.suppress(OSError):  # pytest may be done with the rank.
                    statuses.pop(ended[0]).send(os.waitstatus_to_exitcode(ended[1]))
            if not wait([requests], 0.02 if statuses else None):
                continue
            if not (descriptors := socket.recv_fds(requests, 1, 2)[1]):
                break
            connection: Connection = Connection(descriptors[0])
            status: Connection = Connection(descriptors[1])
            if (pid := os.fork()) == 0:
                return connection
            connection.close()
            statuses[pid] = status
            try:
                status.send(pid)
            except OSError:  # pytest was interrupted while torch was being imported.
                kill(pid)
    for pid in statuses:
        kill(pid)
        os.waitpid(pid, 0)
    os._exit(0)  # Unloading torch would keep pytest waiting.


def _set_up_rank(connection: Connection) -> None:
    os.setsid()
    environment, sys.path[:], output, stacks = connection.recv()
    os.environ.clear()
    os.environ.update(environment | {CONNECTION_VARIABLE: str(os.dup(connection.fileno()))})
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(os.open(output, os.O_WRONLY | os.O_APPEND), 1)
    os.dup2(1, 2)
    faulthandler.register(DUMP_STACKS, os.open(stacks, os.O_WRONLY | os.O_CREAT), all_threads=True)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits "ignore".
    # With equal seeds, a test that forgets to broadcast its weights would pass.
    torch.default_generator.seed()
    if (numpy_random := sys.modules.get("numpy.random")) is not None:
        numpy_random.seed()


def _exit_rank() -> None:
    """All of an ordinary exit but the unloading of torch, which would copy every shared page only to free it."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    for each in (*gc.get_objects(), sys.stdout, sys.stderr):
        if type(each) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with contextlib.suppress(OSError, ValueError):
                each.flush()
    os._exit(0)


if __name__ == "__main__":
    sys.path[:] = json.loads(sys.argv.pop(1))
    if EARLY_VARIABLE in os.environ:
        _set_up_rank(_serve())
    try:
        runpy.run_module("pytest", run_name="__main__", alter_sys=True)
    except SystemExit as request:
        if request.code:
            raise
    _exit_rank()
