import ast
import copy
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyboost_opencl
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import pyboost as pb
from pyboost.testing import assert_matches_cpu, conformance_tests, shadow

device = pb.enable_device("ocl")

test_conformance = conformance_tests("ocl", strict=True)


class ConvNet(nn.Module):
    """Its padding needs Pad, and its gain Tile and Mul."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(1, 4, 3), nn.Conv2d(4, 8, 3)
        self.norm, self.head = nn.BatchNorm2d(4), nn.Linear(8, 3)
        self.gain = nn.Parameter(torch.ones(2, 1, 1))

    def forward(self, x):
        x = F.max_pool2d(self.norm(self.first(F.pad(x, (1, 1, 1, 1)))).relu(), 2)
        x = self.second(x * self.gain.repeat(2, 1, 1)).relu().mean((2, 3))
        return self.head(F.dropout(x, 0.1))


def train(model, place, steps):
    """Yields each step's loss."""
    torch.manual_seed(1)
    labels = torch.arange(24) % 3
    images = torch.randn(24, 1, 8, 8) + labels.view(-1, 1, 1, 1)
    model = copy.deepcopy(model).to(place)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.03, foreach=False)
    for _ in range(steps):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(images.to(place)), labels.to(place))
        loss.backward()
        optimizer.step()
        yield loss.item()


@pytest.fixture
def model():
    torch.manual_seed(0)
    return ConvNet()


def test_a_conv_net_trains_to_the_cpus_losses_with_memory_flat(model):
    expected = list(train(model, "cpu", 30))
    gc.collect()
    at_rest, losses, in_use = torch.ocl.memory_allocated(), [], []
    with pb.profile() as profile:
        for loss in train(model, device, 30):
            losses.append(loss)
            in_use.append(torch.ocl.memory_allocated())
    assert losses == pytest.approx(expected, rel=1e-4)
    assert losses[-1] < losses[0] / 2
    assert len(set(in_use[1:])) == 1
    gc.collect()
    assert torch.ocl.memory_allocated() == at_rest
    routes = {(row.op, row.route) for row in profile.rows() if row.op in ("Mul", "Pad", "Tile")}
    assert routes == {("Mul", "kernel"), ("Pad", "kernel"), ("Tile", "kernel")}


def test_shadow_mode_agrees_with_every_kernel_in_the_net(model):
    with shadow() as tally:
        list(train(model, device, 2))
    assert tally.compared.keys() == {"Mul", "Pad", "Tile"}


def test_buffers_are_opaque_and_go_with_their_tensors(monkeypatch):
    class Tracked:
        def __init__(self, buffer):
            self.buffer = buffer

    allocate, made = pyboost_opencl.OpenCL.allocate, weakref.WeakSet()

    def tracked(self, nbytes):
        made.add(wrapper := Tracked(allocate(self, nbytes)))
        assert self.host_view(wrapper.buffer) is None
        return wrapper

    monkeypatch.setattr(pyboost_opencl.OpenCL, "allocate", tracked)
    x = torch.empty(8, device=device)
    assert len(made) == 1
    del x
    assert not made


def test_running_out_of_memory_leaves_the_device_usable():
    with pytest.raises(torch.OutOfMemoryError, match="ocl is out of memory"):
        torch.empty(1 << 50, device=device)
    assert (torch.tensor([2.0], device=device) * 3).item() == 6


def test_any_rank_works():
    x = torch.arange(1024.0).reshape([2] * 10).permute(*range(9, -1, -1))
    assert_matches_cpu("ocl", "Mul", x, x[0])
    assert_matches_cpu("ocl", "Pad", x, [(1, 0), (0, -1)] + [(0, 0)] * 8, 5)
    assert_matches_cpu("ocl", "Tile", x, (2, 1, 3))


def test_other_dtypes_fall_back_visibly():
    x = torch.ones(2, dtype=torch.float16, device=device)
    with pb.profile() as profile:
        assert (x * x).tolist() == [1, 1]
    assert [(event.op, event.route) for event in profile.events] == [("Mul", "fallback")]


def test_threads_share_the_kernels():
    def multiply(factor):
        x = torch.arange(100.0).to(device)
        return all(torch.equal((x * factor).cpu(), torch.arange(100.0) * factor) for _ in range(50))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(multiply, range(8)))


def test_it_uses_only_public_names():
    used = set()
    for file in Path(pyboost_opencl.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom):
                assert not (node.module or "").startswith("pyboost")
            elif isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self":
                assert not node.attr.startswith("_")
                used |= {node.attr} if ast.unparse(node.value) == "pb" else set()
    assert used and used <= set(pb.__all__)
