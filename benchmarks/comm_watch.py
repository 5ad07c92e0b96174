"""What it costs to keep an account of calls: the watcher's cost for each, and the lines of a checked one.

Two ranks run over loopback. The cost of a call is rank 0's processor time, on a backend that does nothing.
"""

import os
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from functools import partial

import torch
import torch.distributed as c10d
from comm import ddp_step
from timing import print_table

from pyboost.devices.distributed import c10d_ops
from pyboost.devices.distributed.account import calls
from pyboost.devices.distributed.account.lines import LineHistory
from pyboost.devices.distributed.checks.signature import Signature
from pyboost.devices.distributed.watch import watcher

CALLS, ROUNDS = 1000, 15


def instant(store: c10d.Store, rank: int, size: int, timeout: object) -> object:
    fake = torch._C._distributed_c10d.FakeProcessGroup
    return getattr(fake, "_create_internal", fake)(rank, size)


def set_watching(is_on: bool) -> None:
    """Both ranks pass the same calls by, so they stay in step."""
    (c10d_ops.install if is_on else c10d_ops.remove)(watcher.__name__)


def processor_time(call: Callable[[], object]) -> tuple[float, float]:
    """Microseconds for each call: of the caller's thread, and of the whole process."""
    call()
    process, thread = time.process_time(), time.thread_time()
    for _ in range(CALLS):
        call()
    thread = time.thread_time() - thread
    time.sleep(3 * watcher.TICK)
    return thread / CALLS * 1e6, (time.process_time() - process) / CALLS * 1e6


def added(measure: Callable[[], tuple[float, ...]], rounds: int) -> list[list[float]]:
    """The medians without the watcher and with it, which take turns."""
    samples: list[list[tuple[float, ...]]] = [[], []]
    for turn in range(2 * rounds):
        set_watching(is_on := turn % 4 in (1, 2))
        samples[is_on].append(measure())
    return [[statistics.median(column) for column in zip(*rows, strict=True)] for rows in samples]


def account_of_a_checked_call(history: LineHistory) -> None:
    """The part of a checked call that finds its line, records it and adds it to the group's history."""
    history.add_shared(calls.issue(Signature("barrier"), "0", (0, 1)).site.key)


def main() -> None:
    if "RANK" not in os.environ:
        torchrun = [sys.executable, "-m", "pyboost.torchrun"]
        environment = os.environ | {"OMP_NUM_THREADS": "1", "PYBOOST_CHECK_GLOO": "0", "PYBOOST_WATCH": "1"}
        sys.exit(subprocess.call([*torchrun, "--nproc-per-node=2", *sys.argv], env=environment))
    c10d.Backend.register_backend("instant", instant, devices=["cpu"])
    c10d.init_process_group("gloo")
    call = partial(c10d.all_reduce, torch.zeros(2), group=c10d.new_group(backend="instant"))
    (thread, process), (watched_thread, watched_process) = added(partial(processor_time, call), ROUNDS)
    step = ddp_step(c10d.group.WORLD)
    (plain,), (watched,) = added(lambda: (statistics.median(timeit.repeat(step, number=1, repeat=3)),), 4 * ROUNDS)
    lines = statistics.median(processor_time(partial(account_of_a_checked_call, LineHistory()))[0] for _ in range(5))
    if c10d.get_rank() == 0:
        rows = [
            ["Watching, on the caller's thread", f"{watched_thread - thread:.1f} µs a call"],
            ["Watching, with rank 0's judging of two ranks", f"{watched_process - process:.1f} µs a call"],
            ["Watching a DDP step, 10 million parameters", f"{watched / plain - 1:+.1%}"],
            ["The record and history of a checked call", f"{lines:.1f} µs a call"],
        ]
        print_table(("What", "Adds"), rows)
    c10d.destroy_process_group()


if __name__ == "__main__":
    main()
