"""The process that imports torch once, and forks every rank of a run.

It starts no thread and no device, which a fork would break. It is run by its path and imports nothing of pyboost's,
so a rank loads that as any pytest does. A request comes on its standard input, and is two connections to pytest: one
for the new rank, and one on which this process reports the rank's pid and then its exit code.

multiprocessing's fork server will not do. There is one for each process, which the user's tests may need. Its children
outlive a killed parent, and start their own children, such as a DataLoader's, in another way than under torchrun.
"""

import contextlib
import faulthandler
import os
import runpy
import signal
import socket
import sys
from multiprocessing.connection import Connection, wait

import torch

CONNECTION_VARIABLE = "PYBOOST_RANKS_CONNECTION"
DUMP_STACKS = signal.SIGUSR2


def kill(pid: int) -> None:
    """A rank leads a process group, with whatever it has started. Just after the fork it does not yet."""
    for send in (os.killpg, os.kill):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            send(pid, signal.SIGKILL)


def _serve() -> Connection:
    """Returns only in a rank, with its connection."""
    statuses: dict[int, Connection] = {}  # by pid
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


def _become_rank(connection: Connection) -> None:
    os.setsid()
    environment, sys.path[:], sys.argv[1:], output, stacks = connection.recv()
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


if __name__ == "__main__":
    _become_rank(_serve())
    runpy.run_module("pytest", run_name="__main__", alter_sys=True)
