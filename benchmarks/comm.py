"""pyboost.distributed beside raw torch.distributed, on two ranks over loopback.

The variants take turns in short, shuffled bursts within one run. Each figure is the median of all its samples.
"""

import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from types import ModuleType

import torch
import torch.distributed as raw

import pyboost.distributed as dist

KIB, MIB = 1024, 1024 * 1024
PHASES = 5  # A process has one pyboost world at a time, so checked and unchecked worlds take turns too.
BURSTS = 6


def ping_pong(api: ModuleType, tensor: torch.Tensor, rank: int) -> None:
    if rank == 0:
        api.isend(tensor, 1).wait()
        api.irecv(tensor, 1).wait()
    else:
        api.irecv(tensor, 0).wait()
        api.isend(tensor, 0).wait()


def barrier(api: ModuleType, tensor: torch.Tensor, rank: int) -> None:
    api.barrier()


def all_reduce(api: ModuleType, tensor: torch.Tensor, rank: int) -> None:
    api.all_reduce(tensor)


# name, step, bytes, steps per burst, and the targets for checked and unchecked
CASES = [
    ("ping-pong, 8 B", ping_pong, 8, 40, 1.7, 1.25),
    ("ping-pong, 64 KiB", ping_pong, 64 * KIB, 40, 1.8, 1.25),
    ("ping-pong, 128 KiB", ping_pong, 128 * KIB, 20, None, 1.25),
    ("ping-pong, 1 MiB", ping_pong, MIB, 10, None, 1.25),
    ("ping-pong, 16 MiB", ping_pong, 16 * MIB, 4, 1.15, 1.25),
    ("barrier", barrier, 0, 20, None, None),
    ("all_reduce, 8 B", all_reduce, 8, 20, None, None),
    ("all_reduce, 16 MiB", all_reduce, 16 * MIB, 4, 1.25, None),
]


def burst(step: Callable[[], None], steps: int) -> list[float]:
    step()  # Untimed: it brings the ranks into step.
    times = []
    for _ in range(steps):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return times


def measure() -> dict[tuple[str, bool, ModuleType], list[float]]:
    rank, order = raw.get_rank(), random.Random(0)
    samples: dict[tuple[str, bool, ModuleType], list[float]] = {}
    for checked in [True, False] * PHASES:
        dist.init_process_group(checked=checked)
        for name, step, nbytes, steps, *_ in CASES:
            tensor = torch.zeros(nbytes // 4)
            for _ in range(BURSTS):
                for api in order.sample([raw, dist], 2):
                    times = burst(partial(step, api, tensor, rank), steps)
                    samples.setdefault((name, checked, api), []).extend(times)
        dist.destroy_process_group()
    return samples


def report(samples: dict[tuple[str, bool, ModuleType], list[float]]) -> None:
    print("| Case | Raw, µs | Checked / raw | Target | Unchecked / raw | Target |")
    print("|---|---:|---:|---:|---:|---:|")
    for name, *_, checked_target, unchecked_target in CASES:
        cells = [name, f"{statistics.median(samples[name, True, raw] + samples[name, False, raw]) * 1e6:,.0f}"]
        for checked, target in [(True, checked_target), (False, unchecked_target)]:
            ours, theirs = (statistics.median(samples[name, checked, api]) for api in (dist, raw))
            verdict = "" if target is None else f"{target}" + " (missed)" * (ours / theirs > target)
            cells += [f"{ours / theirs:.2f}", verdict]
        print(f"| {' | '.join(cells)} |")


def main() -> None:
    if "RANK" not in os.environ:
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
        sys.exit(subprocess.call([*torchrun, "--nproc-per-node=2", __file__], env=environment))
    raw.init_process_group("gloo")
    samples = measure()
    if raw.get_rank() == 0:
        report(samples)
    raw.destroy_process_group()


if __name__ == "__main__":
    main()
