"""Sends a signal to one of three ranks at a random moment, in job after job. test_shared_memory.py runs this file.

Whatever a call delivers must be whole, and the other ranks must end with an error that names the one that was struck.
"""

import itertools
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
import warnings
from datetime import timedelta

import torch
import torch.distributed as c10d

import pyboost.distributed as dist

RANKS, VICTIM = 3, 1
SIZES = (1, 30_000, 200_000, 1_500_000)


def exchange(rank, step, chance):
    count, kind = chance.choice(SIZES), chance.randrange(4)
    own, received = torch.full((RANKS, count // RANKS + 1), step + rank), torch.full((RANKS, count // RANKS + 1), -1)
    if kind == 0:
        dist.all_reduce(received := own)
        return (received == RANKS * step + sum(range(RANKS))).all()
    if kind == 1:
        dist.all_to_all_single(received, own, async_op=True).wait()
        return (received == step + torch.arange(RANKS)[:, None]).all()
    if kind == 2:
        dist.broadcast(own, VICTIM)
        return (own == step + VICTIM).all()
    if rank != VICTIM:
        dist.recv(received, VICTIM)
        dist.send(own, VICTIM)
        return (received == step + VICTIM).all()
    for peer in (0, 2):
        dist.send(own, peer)
        dist.recv(received, peer)
    return (received == step + 2).all()


def run_rank(rank, seed, folder, how, has_begun, have_failed):
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGINT, signal.default_int_handler)
    dist.init_process_group(store=c10d.FileStore(f"{folder}/store", RANKS), rank=rank, world_size=RANKS)
    assert set(dist.get_channels().values()) == {"shared memory"}
    dist.barrier()
    dist.set_timeout(timedelta(seconds=60 if how == signal.SIGKILL else 1))
    chance = random.Random(seed)
    try:
        has_begun.release()
        for step in itertools.count():
            assert exchange(rank, step, chance), "a call has delivered wrong data"
    except KeyboardInterrupt:
        pass
    except dist.CommError as error:
        # After Ctrl-C the rank lives on, and may have left a call half issued. That ends in a timeout.
        assert how == signal.SIGINT or f"rank {VICTIM}" in str(error).splitlines()[0].partition(": ")[2], error
    if rank != VICTIM:
        have_failed.wait(30)  # Or the other rank might see this one go, and name it first.
    os._exit(0)


def run_job(seed, how):
    context = multiprocessing.get_context("fork")
    has_begun = context.Semaphore(0)
    with tempfile.TemporaryDirectory() as folder:
        common = seed, folder, how, has_begun, context.Barrier(RANKS - 1)
        ranks = [context.Process(target=run_rank, args=(rank, *common)) for rank in range(RANKS)]
        try:
            for rank in ranks:
                rank.start()
            assert all(has_begun.acquire(timeout=60) for _ in ranks)
            time.sleep(random.Random(seed).uniform(0, 0.05))
            os.kill(ranks[VICTIM].pid, how)
            for rank in ranks[::2]:
                rank.join(40)
                assert rank.exitcode == 0, f"with seed {seed}, a rank's exit status is {rank.exitcode}"
        finally:
            for rank in ranks:
                rank.kill()
                rank.join()


if __name__ == "__main__":
    os.environ["PYBOOST_SHARED_MEMORY"] = "1"
    for seed in range(int(sys.argv[2])):
        run_job(seed, signal.Signals[sys.argv[1]])
    print(f"{seed + 1} jobs ended well")
