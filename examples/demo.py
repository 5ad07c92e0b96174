"""Builds a grid, pads and tiles it on the simulated NPU, and swaps it between two ranks.

Run it with `make demo`, or `python -m pyboost.torchrun --nproc-per-node 2 examples/demo.py`.
"""

import numpy as np
import torch

import pyboost as pb
import pyboost.distributed as dist

PADDINGS, COPIES = [(1, 1), (2, 2)], (2, 3)


def build_with_numpy(rank: int) -> np.ndarray:
    grid = np.outer(np.arange(96) + rank, np.arange(64))
    return np.tile(np.pad(grid, PADDINGS, constant_values=-1), COPIES)


def main() -> None:
    npu = pb.enable_device("npusim")
    dist.init_process_group()
    if dist.get_world_size() != 2:
        raise SystemExit("This needs two ranks: python -m pyboost.torchrun --nproc-per-node 2 examples/demo.py")
    rank = dist.get_rank()
    peer = 1 - rank

    rows, columns = pb.meshgrid(torch.arange(96.0) + rank, torch.arange(64.0))
    grid = pb.mul(rows, columns)
    with pb.profile() as profile:
        mine = pb.tile(pb.pad(grid.to(npu), PADDINGS, value=-1), COPIES)
        theirs = pb.empty_like(mine)
        for handle in (dist.isend(mine, peer), dist.irecv(theirs, peer)):
            handle.wait()
    np.testing.assert_array_equal(theirs.cpu().numpy(), build_with_numpy(peer))

    for turn in range(2):
        if turn == rank:
            print(
                f"rank {rank}: the {tuple(theirs.shape)} grid from rank {peer} matches numpy\n{profile}\n", flush=True
            )
        dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
