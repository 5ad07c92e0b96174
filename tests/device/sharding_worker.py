"""One rank of a job that trains on a device in each of torch's ways, checked against a single process on the CPU."""

import copy
import sys
import time
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from cores import core
from queued_device import enable
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard

import pyboost as pb
from pyboost.dispatcher.torch_private import CAN_REPOINT

device, folder = enable(sys.argv[1]), Path(sys.argv[2])
dist.init_process_group()
torch.manual_seed(0)
start = nn.Sequential(nn.Linear(4, 7), nn.Tanh(), nn.Linear(7, 1))
data = torch.randn(dist.get_world_size(), 6, 4)
mine = data[dist.get_rank()].to(device)


def trained(model, batch):
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        output = model(batch)
        (output * output).mean().backward()
        optimizer.step()
    return model


def agrees(model):
    with torch.no_grad():
        torch.testing.assert_close(model(data.to(device)).cpu(), expected, rtol=1e-4, atol=1e-4)


def sharded():
    model = copy.deepcopy(start).to(device)
    fully_shard(model[0])
    return fully_shard(model)


expected = trained(copy.deepcopy(start), data)(data)

for number, place in enumerate(["cpu", device]):
    dcp.save({"a": torch.arange(3.0, device=place)}, checkpoint_id=folder / str(number))
    for target in torch.zeros(3), torch.zeros(3, device=device):
        dcp.load({"a": target}, checkpoint_id=folder / str(number))
        assert target.tolist() == [0, 1, 2]

if CAN_REPOINT:  # FSDP frees a parameter by resizing its storage.
    agrees(trained(FullyShardedDataParallel(copy.deepcopy(start), device_id=device), mine))
    model = trained(sharded(), mine)
    dcp.save(model.state_dict(), checkpoint_id=folder / "sharded")
    agrees(model)
    restored = sharded()
    dcp.load(restored.state_dict(), checkpoint_id=folder / "sharded")
    agrees(restored)
    with pytest.raises(pb.Unsupported, match="cannot draw"):
        sharded()[0].reset_parameters()

model = copy.deepcopy(start)
model.register_parameter("unused", nn.Parameter(torch.ones(1)))
model = nn.parallel.DistributedDataParallel(model.to(device), find_unused_parameters=True)
if core is None:
    with pytest.raises(pb.Unsupported, match="pyboost build"):
        trained(model, mine)
else:
    agrees(trained(model, mine))

if device.type != "npusim":
    with pytest.raises(pb.Unsupported, match="opaque memory"):
        dist.recv(mine, 1 - dist.get_rank())

dist.barrier()
dist.destroy_process_group()
time.sleep(0.2)  # Plain gloo can abort an exit that follows a collective at once.
print("agreed")
