"""One rank of a DDP job on a device, checked against a single process on the CPU."""

import copy
import os
import sys
import time

import torch
import torch.distributed as dist
from opaque_device import enable
from torch import nn

import pyboost as pb
from pyboost.npusim import NpuSim

options = {}
if sys.argv[1] == "two chips":
    pb.enable_device(NpuSim(count=2))
    torch.accelerator.set_device_index(index := int(os.environ["LOCAL_RANK"]))
    device, options = torch.device("npusim"), {"device_ids": [index]}
    assert torch.ones(1, device=device).device.index == index
else:
    device = enable(sys.argv[1])
dist.init_process_group()
rank, size = dist.get_rank(), dist.get_world_size()

torch.manual_seed(0)
alone = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
data = torch.randn(size, 6, 4)
shared = nn.parallel.DistributedDataParallel(copy.deepcopy(alone).to(device), **options)
for model, batch in ((alone, data), (shared, data[rank].to(device))):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(4):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
torch.testing.assert_close(list(shared.parameters()), list(alone.parameters()), check_device=False)

mine = torch.full((2,), rank + 1.0, device=device)
gathered = [torch.empty_like(mine) for _ in range(size)]
dist.all_gather(gathered, mine)
assert [part[0].item() for part in gathered] == [1, 2]
dist.all_reduce(mine, async_op=True).wait()
assert mine.tolist() == [3, 3]
names = [None] * size
dist.all_gather_object(names, f"rank {rank}")
assert names == ["rank 0", "rank 1"]
dist.barrier()
dist.destroy_process_group()
time.sleep(0.2)  # Plain gloo can abort an exit that follows a collective at once.
print("agreed")
