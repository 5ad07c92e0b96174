"""A DDP job with a bug, and no import of pyboost. On plain gloo it hangs for 30 minutes; checked, it says why.

PYBOOST_CHECK_GLOO=1 python -m pyboost.torchrun --nproc-per-node 2 examples/deadlock.py
"""

import sys

import torch
import torch.distributed as dist

dist.init_process_group(sys.argv[1] if sys.argv[1:] else "gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))

loss = model(torch.randn(8, 4)).square().mean()
if dist.get_rank() == 0:
    dist.recv(torch.empty(1), src=1)  # The bug: rank 1 sends only after its backward pass, which needs rank 0's.
loss.backward()
if dist.get_rank() == 1:
    dist.send(loss.detach().reshape(1), dst=0)
