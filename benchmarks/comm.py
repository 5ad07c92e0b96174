"""Checked calls beside raw gloo and MPICH, on one machine. Words among the arguments choose cases by their names.

The variants take turns in short, shuffled bursts within one run. Each figure is the median of all its samples.
MPICH has a run of its own just before, if mpi4py is installed and each rank has a core: its waits never yield one.
"""

import argparse
import contextlib
import importlib.util
import json
import os
import random
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import torch.distributed as c10d
from timing import print_table

from pyboost.devices.distributed import c10d_ops, lifecycle

SIZES = {"8 B": 8, "8 KiB": 8 << 10, "128 KiB": 128 << 10, "1 MiB": 1 << 20, "16 MiB": 16 << 20}
BURSTS = 7

Step = Callable[[], object]


def tensors(nbytes: int, size: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Two of about so many bytes, and one rank's part of them."""
    part = max(nbytes // 4 // size, 1)
    return torch.zeros(part * size), torch.zeros(part * size), torch.zeros(part)


def torch_steps(nbytes: int, group: c10d.ProcessGroup) -> dict[str, Step]:
    whole, other, part = tensors(nbytes, group.size())
    rank = group.rank()
    calls = (c10d.irecv, c10d.isend) if rank % 2 else (c10d.isend, c10d.irecv)
    return {
        "barrier": partial(c10d.barrier, group),
        "ping-pong": lambda: [call(whole, rank ^ 1, group).wait() for call in calls],
        "all_reduce": partial(c10d.all_reduce, whole, group=group),
        "broadcast": partial(c10d.broadcast, whole, 0, group),
        "all_gather": partial(c10d.all_gather_single, whole, part, group),
        "reduce_scatter": partial(c10d.reduce_scatter_single, part, whole, group=group),
        "all_to_all": partial(c10d.all_to_all_single, other, whole, group=group),
    }


def mpi_steps(nbytes: int, mpi: Any) -> dict[str, Step]:
    world = mpi.COMM_WORLD
    whole, other, part = (tensor.numpy() for tensor in tensors(nbytes, world.size))
    calls = (world.Irecv, world.Isend) if world.rank % 2 else (world.Isend, world.Irecv)
    return {
        "barrier": world.Barrier,
        "ping-pong": lambda: [call(whole, world.rank ^ 1).Wait() for call in calls],
        "all_reduce": partial(world.Allreduce, mpi.IN_PLACE, whole),
        "broadcast": partial(world.Bcast, whole),
        "all_gather": partial(world.Allgather, part, whole),
        "reduce_scatter": partial(world.Reduce_scatter_block, whole, part),
        "all_to_all": partial(world.Alltoall, whole, other),
    }


def ddp_step(group: c10d.ProcessGroup) -> Step:
    layers = torch.nn.Sequential(*(torch.nn.Linear(1000, 1000) for _ in range(10)))
    model = torch.nn.parallel.DistributedDataParallel(layers, process_group=group)
    optimizer, batch = torch.optim.SGD(model.parameters(), lr=1e-3), torch.randn(16, 1000)
    return lambda: (optimizer.zero_grad(), model(batch).square().mean().backward(), optimizer.step())


def decoding(group: c10d.ProcessGroup) -> Step:
    """One token through the MLPs of twelve layers of width 256, split over the ranks."""
    hidden = 1024 // group.size()
    layers = [(torch.randn(256, hidden) / 16, torch.randn(hidden, 256) / 32) for _ in range(12)]

    def step() -> None:
        x = torch.ones(1, 256)
        for up, down in layers:
            c10d.all_reduce(y := (x @ up).relu() @ down, group=group)
            x = x + y

    return step


PROGRAMS = {"DDP step, 10 million parameters": ddp_step, "tensor-parallel token": decoding}


def cases(words: list[str]) -> list[tuple[str, str, int]]:
    """Each one's name, call and bytes."""
    calls = ("ping-pong", "all_reduce", "broadcast", "all_gather", "reduce_scatter", "all_to_all")
    every = [("barrier", "barrier", 8), *((f"{call}, {size}", call, n) for call in calls for size, n in SIZES.items())]
    every += [(name, name, 16 << 20) for name in PROGRAMS]
    return [case for case in every if not words or any(word in case[0] for word in words)]


def medians(steps: dict[str, Step], nbytes: int) -> dict[str, float]:
    samples, order = defaultdict(list), random.Random(0)
    for _ in range(BURSTS):
        for variant in order.sample(list(steps), len(steps)):
            steps[variant]()  # Untimed: it brings the ranks into step.
            count, start = max(4, min(100, (16 << 20) // nbytes)), time.perf_counter()
            for _ in range(count):
                steps[variant]()
            samples[variant].append((time.perf_counter() - start) / count)
    return {variant: statistics.median(times) for variant, times in samples.items()}


def run_mpi_rank(words: list[str]) -> None:
    from mpi4py import MPI

    calls = [case for case in cases(words) if case[0] not in PROGRAMS]
    times = {name: medians({"": mpi_steps(nbytes, MPI)[call]}, nbytes)[""] for name, call, nbytes in calls}
    if MPI.COMM_WORLD.rank == 0:
        print(json.dumps(times))


def run_torch_rank(words: list[str], mpich: dict[str, float]) -> None:
    c10d.init_process_group("gloo")
    groups = {"raw": c10d.group.WORLD, "shared": c10d.new_group(backend="pyboost")}
    with mock.patch.dict(os.environ, PYBOOST_SHARED_MEMORY="0"):
        groups["on gloo"] = c10d.new_group(backend="pyboost")
    c10d_ops.remove(lifecycle.__name__)  # They would slow raw gloo. The checked calls below never reach them.
    rows, gains = [], []
    for name, call, nbytes in cases(words):
        make = PROGRAMS.get(call) or (lambda group, call=call, nbytes=nbytes: torch_steps(nbytes, group)[call])
        times = medians({variant: make(group) for variant, group in groups.items()}, nbytes)
        gain, on_gloo = times["raw"] / times["shared"], times["raw"] / times["on gloo"]
        over_mpich = f"{mpich[name] / times['shared']:.2f}" if name in mpich else ""
        rows.append([name, f"{times['raw'] * 1e6:,.0f}", f"{gain:.1f}", f"{on_gloo:.2f}", over_mpich])
        gains += [gain] * (name not in PROGRAMS)
    if c10d.get_rank() == 0:
        print_table(("Case", "Raw gloo, µs", "Shared memory", "Checked on gloo", "Shared memory over MPICH"), rows)
        if gains:
            print(f"The calls' geometric mean: {statistics.geometric_mean(gains):.1f}, and the worst: {min(gains):.1f}")
    c10d.destroy_process_group()


@contextlib.contextmanager
def busy_processes(count: int) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"])).kill)
        yield


def launch(options: argparse.Namespace) -> None:
    os.environ |= {"OMP_NUM_THREADS": "1", "PYBOOST_CHECK_GLOO": "0", "MPICH_TIMES": "{}"}
    if importlib.util.find_spec("mpi4py") and options.ranks + options.busy <= (os.cpu_count() or 1):
        mpiexec = [str(Path(sys.executable).with_name("mpiexec")), "-iface", "lo", "-n", str(options.ranks)]
        os.environ["MPICH_TIMES"] = subprocess.check_output([*mpiexec, sys.executable, *sys.argv], text=True)
    torchrun = [sys.executable, "-m", "pyboost.torchrun", f"--nproc-per-node={options.ranks}"]
    with busy_processes(options.busy):
        subprocess.check_call([*torchrun, *sys.argv])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--ranks", type=int, default=2, help="an even number")
    parser.add_argument("--busy", type=int, default=0, help="how many processes keep a core busy meanwhile")
    options = parser.parse_args()
    if "PMI_RANK" in os.environ:
        run_mpi_rank(options.words)
    elif "RANK" in os.environ:
        run_torch_rank(options.words, json.loads(os.environ["MPICH_TIMES"]))
    else:
        launch(options)


if __name__ == "__main__":
    main()
