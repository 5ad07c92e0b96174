"""pyboost beside raw gloo, on two ranks over loopback. Arguments choose cases, by a part of their name.

The variants take turns in short, shuffled bursts within one run. Each figure is the median of all its samples.
On a busy machine medians show little but the scheduler, so `--busy` takes the 5th percentile instead.
"""

import os
import random
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from types import ModuleType

import torch
import torch.distributed as c10d
from timing import print_table

import pyboost.distributed as dist
from pyboost.devices.distributed import c10d_ops, lifecycle

KIB, MIB = 1024, 1024 * 1024
BURSTS = 32

Step = Callable[[], None]


def ping_pong(nbytes: int, api: ModuleType, group: c10d.ProcessGroup | None) -> Step:
    tensor, rank = torch.zeros(nbytes // 4), c10d.get_rank()
    calls = (api.irecv, api.isend) if rank else (api.isend, api.irecv)

    def step() -> None:
        for call in calls:
            call(tensor, 1 - rank, group).wait()

    return step


def barrier(api: ModuleType, group: c10d.ProcessGroup | None) -> Step:
    return partial(api.barrier, group)


def all_reduce(nbytes: int, api: ModuleType, group: c10d.ProcessGroup | None) -> Step:
    return partial(api.all_reduce, torch.zeros(nbytes // 4), group=group)


def ddp_step(width: int, api: ModuleType, group: c10d.ProcessGroup | None) -> Step | None:
    if api is dist:
        return None
    layers = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(10)))
    model = torch.nn.parallel.DistributedDataParallel(layers, process_group=group)
    optimizer, batch = torch.optim.SGD(model.parameters(), lr=1e-3), torch.randn(16, width)

    def step() -> None:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    return step


CASES = {  # name: what makes a step, and the steps in a burst
    "ping-pong, 8 B": (partial(ping_pong, 8), 40),
    "ping-pong, 64 KiB": (partial(ping_pong, 64 * KIB), 40),
    "ping-pong, 128 KiB": (partial(ping_pong, 128 * KIB), 20),
    "ping-pong, 512 KiB": (partial(ping_pong, 512 * KIB), 10),
    "ping-pong, 1 MiB": (partial(ping_pong, MIB), 10),
    "ping-pong, 1.1 MiB": (partial(ping_pong, 1126 * KIB), 10),
    "ping-pong, 16 MiB": (partial(ping_pong, 16 * MIB), 3),
    "barrier": (barrier, 20),
    "all_reduce, 8 B": (partial(all_reduce, 8), 20),
    "all_reduce, 128 KiB": (partial(all_reduce, 128 * KIB), 10),
    "all_reduce, 512 KiB": (partial(all_reduce, 512 * KIB), 10),
    "all_reduce, 16 MiB": (partial(all_reduce, 16 * MIB), 3),
    "DDP step, 10 million parameters": (partial(ddp_step, 1000), 2),
}


def burst(step: Step, steps: int) -> list[float]:
    step()  # Untimed: it brings the ranks into step.
    times = []
    for _ in range(steps):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return times


def measure(name: str, backend: c10d.ProcessGroup) -> dict[str, float]:
    (make, count), order = CASES[name], random.Random(0)
    samples: dict[str, list[float]] = defaultdict(list)
    steps = {"raw": make(c10d, None), "backend": make(c10d, backend), "module": make(dist, backend)}
    variants = [(variant, step) for variant, step in steps.items() if step]
    for _ in range(BURSTS):
        for variant, step in order.sample(variants, len(variants)):
            samples[variant] += burst(step, count)
    cut = 0 if "--busy" in sys.argv else 9
    return {variant: statistics.quantiles(times, n=20, method="inclusive")[cut] for variant, times in samples.items()}


def row(name: str, medians: dict[str, float]) -> list[str]:
    ratios = [f"{medians[key] / medians['raw']:.2f}" if key in medians else "" for key in ("backend", "module")]
    return [name, f"{medians['raw'] * 1e6:,.0f}", *ratios]


def main() -> None:
    if "RANK" not in os.environ:
        torchrun = [sys.executable, "-m", "pyboost.torchrun"]
        environment = os.environ | {"OMP_NUM_THREADS": "1", "PYBOOST_CHECK_GLOO": "0"}
        sys.exit(subprocess.call([*torchrun, "--nproc-per-node=2", *sys.argv], env=environment))
    c10d.init_process_group("gloo")
    backend = c10d.new_group(backend="pyboost")
    c10d_ops.remove(lifecycle.__name__)  # They would slow raw gloo. The checked calls below never reach them.
    words = [word for word in sys.argv[1:] if word != "--busy"] or [""]
    names = [name for name in CASES if any(word in name for word in words)]
    rows = [row(name, measure(name, backend)) for name in names]
    if c10d.get_rank() == 0:
        print_table(("Case", "Raw gloo, µs", "Backend / raw", "pyboost.distributed / raw"), rows)
    c10d.destroy_process_group()


if __name__ == "__main__":
    main()
