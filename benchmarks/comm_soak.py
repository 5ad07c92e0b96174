"""Four ranks exchange 100,000 checked messages of random sizes, dtypes and tags, and verify every byte.

It fails unless memory and thread count stay flat. An argument gives another number of messages, and with
`--backend` the calls are torch.distributed's, on the backend "pyboost".
"""

import itertools
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import torch

if "--backend" in sys.argv:
    import torch.distributed as dist
else:
    import pyboost.distributed as dist

RANKS, PER_ROUND, CHECKPOINTS = 4, 200, 10
LARGEST = 1280 << 10  # Some messages are too large to travel with their offers.
MEMORY_SLACK = 24  # MiB that a rank may grow after the first fifth of the run; malloc keeps some for itself.
DTYPES = [
    *(torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.uint32, torch.float8_e5m2),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.complex128),
]


def draw_message(chance: random.Random, noise: torch.Tensor) -> tuple[int, int, int, torch.Tensor]:
    """Source, destination, tag and content. Every rank draws the same, so the receiver knows what to expect."""
    source, destination = chance.sample(range(RANKS), 2)
    # Few tags, so that messages queue on one; and fresh ones, so that nothing may be kept for each.
    tag = chance.randrange(4) if chance.random() < 0.5 else chance.randrange(2**31)
    dtype = chance.choice(DTYPES)
    nbytes = int(LARGEST ** chance.random()) // dtype.itemsize * dtype.itemsize
    start = chance.randrange(LARGEST // 16) * 16
    return source, destination, tag, noise[start : start + nbytes].view(dtype)


def exchange(rank: int, chance: random.Random, noise: torch.Tensor) -> int:
    """One round. Returns the number of messages that this rank has verified."""
    sends, receives = [], []
    for _ in range(PER_ROUND):
        source, destination, tag, content = draw_message(chance, noise)
        keeps_handle = chance.random() < 0.8
        if rank == source:
            handle = dist.isend(content.clone(), destination, tag=tag)
            sends += [handle] * keeps_handle
        elif rank == destination:
            buffer = torch.zeros(content.shape, dtype=content.dtype)
            receives.append((dist.irecv(buffer, source, tag=tag), buffer, content))
    for handle, buffer, content in receives:
        handle.wait()
        if not torch.equal(buffer.view(torch.uint8), content.view(torch.uint8)):
            raise SystemExit(f"wrong data from {handle}")
    for handle in sends:
        handle.wait()
    return len(receives)


def fill_buffers(rank: int, noise: torch.Tensor) -> None:
    """Each link's buffers take their memory as frames reach them, which would look like a slow leak."""
    content = noise[: 1 << 20].clone()
    for source, destination in itertools.permutations(range(RANKS), 2):
        for _ in range(16):  # One at a time, or malloc would keep spare memory in which a leak could hide.
            if rank == source:
                dist.send(content, destination)
            elif rank == destination:
                dist.recv(content, source)


def usage() -> list[int]:
    """This process's resident MiB and threads, native ones included."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return [int(status["VmRSS"].split()[0]) // 1024, int(status["Threads"])]


def soak(messages: int) -> None:
    dist.init_process_group("pyboost")
    torch.manual_seed(0)
    rank, chance = dist.get_rank(), random.Random(0)
    noise = torch.randint(256, (2 * LARGEST,), dtype=torch.uint8)
    dist.broadcast(noise, 0, async_op=True).wait()  # So it starts the thread of the collectives, before any is counted.
    fill_buffers(rank, noise)
    rounds = max(messages // PER_ROUND // CHECKPOINTS, 1)
    verified, history, start = 0, [], time.perf_counter()
    if rank == 0:
        print("| Messages verified | Seconds | Resident MiB, by rank | Threads, by rank |\n|---:|---:|---|---|")
    for _ in range(CHECKPOINTS):
        verified += sum(exchange(rank, chance, noise) for _ in range(rounds))
        rows = [torch.empty(3, dtype=torch.int64) for _ in range(RANKS)]
        dist.all_gather(rows, torch.tensor([verified, *usage()]))
        history.append(torch.stack(rows).t())
        counts, memory, threads = history[-1].tolist()
        if rank == 0:
            print(f"| {sum(counts):,} | {time.perf_counter() - start:.0f} | {memory} | {threads} |", flush=True)
    dist.destroy_process_group()

    _, more_memory, more_threads = (torch.stack(history[1:]) - history[1]).amax(dim=(0, 2)).tolist()
    if rank == 0:
        print(f"\nLargest growth after the first fifth: {more_memory} MiB and {more_threads} threads.")
        if sum(counts) != rounds * PER_ROUND * CHECKPOINTS or more_memory > MEMORY_SLACK or more_threads:
            raise SystemExit("the soak failed")


if __name__ == "__main__":
    if "RANK" in os.environ:
        soak(next((int(word) for word in sys.argv if word.isdigit()), 100_000))
    else:
        torchrun = [sys.executable, "-m", "pyboost.torchrun"]
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        sys.exit(subprocess.call([*torchrun, f"--nproc-per-node={RANKS}", *sys.argv], env=environment))
