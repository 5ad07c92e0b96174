import ast
import copy
import gc
import shutil
import subprocess
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyboost_opencl
import pyopencl as cl
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import pyboost as pb
from pyboost.dispatcher import plugins
from pyboost.testing import conformance_tests, shadow

device = pb.enable_device("ocl")

test_conformance = conformance_tests("ocl", strict=True)


class ConvNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(1, 4, 3), nn.Conv2d(4, 8, 3)
        self.norm, self.head = nn.BatchNorm2d(4), nn.Linear(8, 3)
        self.gain = nn.Parameter(torch.ones(2, 1, 1))

    def forward(self, x):
        x = F.max_pool2d(self.norm(self.first(F.pad(x, (1, 1, 1, 1)))).relu(), 2)
        x = self.second(x * self.gain.repeat(2, 1, 1)).relu().mean((2, 3))
        return self.head(x)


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
    expected = list(train(model, "cpu", 20))
    gc.collect()
    at_rest, losses, in_use = torch.ocl.memory_allocated(), [], []
    with pb.fallback_policy("error"), pb.profile(keep_events=False) as profile:
        for loss in train(model, device, 20):
            losses.append(loss)
            in_use.append(torch.ocl.memory_allocated())
    assert losses == pytest.approx(expected, rel=1e-4)
    assert losses[-1] < losses[0] / 2
    assert len(set(in_use[1:])) == 1
    gc.collect()
    assert torch.ocl.memory_allocated() == at_rest
    assert {row.route for row in profile.rows()} == {"decomposed", "kernel"}


def test_shadow_mode_agrees_with_every_kernel_in_the_net(model):
    with shadow() as tally:
        list(train(model, device, 1))
    assert {"PrimBmm", "PrimCopy", "PrimScatterAdd", "PrimSum"} <= tally.compared.keys() <= set(pb.PRIMITIVES)


def test_dropout_keeps_its_share_and_follows_the_seed():
    def dropped():
        torch.manual_seed(0)
        with pb.fallback_policy("error"):
            return F.dropout(torch.ones(10_000, device=device), 0.25).cpu()

    assert (dropped() == 0).float().mean().item() == pytest.approx(0.25, abs=0.02)
    assert torch.equal(dropped(), dropped())


def test_buffers_are_opaque_and_are_kept_until_the_cache_is_emptied(monkeypatch):
    class Tracked:
        def __init__(self, buffer):
            self.buffer = buffer

    allocate, made = pyboost_opencl.OpenCL.allocate, weakref.WeakSet()

    def tracked(self, nbytes):
        made.add(wrapper := Tracked(allocate(self, nbytes)))
        assert self.host_view(wrapper.buffer) is None
        return wrapper

    monkeypatch.setattr(pyboost_opencl.OpenCL, "allocate", tracked)
    torch.ocl.empty_cache()
    for _ in range(3):
        torch.empty(8, device=device)
    assert len(made) == 1
    torch.ocl.empty_cache()
    assert not made


def test_running_out_of_memory_leaves_the_device_usable():
    with pytest.raises(torch.OutOfMemoryError, match="ocl is out of memory"):
        torch.empty(1 << 50, device=device)
    assert (torch.tensor([2.0], device=device) * 3).item() == 6


def test_any_rank_works():
    def calls(x):
        return pb.mul(x, x[0]), pb.pad(x, [(1, 0), (0, -1)] + [(0, 0)] * 8, 5), pb.tile(x, (2, 1, 3))

    x = torch.arange(1024.0).reshape([2] * 10).permute(*range(9, -1, -1))
    with pb.fallback_policy("error"):
        torch.testing.assert_close(calls(x.to(device)), calls(x), check_device=False)


def test_other_dtypes_fall_back_visibly():
    x = torch.ones(2, dtype=torch.float16, device=device)
    with pb.profile() as profile:
        assert (x * x).tolist() == [1, 1]
    assert [(event.op, event.route) for event in profile.events] == [("aten::mul.Tensor", "fallback")]


def test_threads_share_the_kernels():
    def multiply(factor):
        x = torch.arange(100.0).to(device)
        return all(torch.equal((x * factor).cpu(), torch.arange(100.0) * factor) for _ in range(50))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(multiply, range(8)))


def test_work_and_uploads_are_queued_and_events_time_them():
    x, plugin = torch.ones(64, 64, device=device), plugins.enabled["ocl"]
    start, end = torch.Event(enable_timing=True), torch.Event(enable_timing=True)
    gate = cl.UserEvent(plugin._context)
    cl.enqueue_barrier(plugin._queue, wait_for=[gate])
    try:
        start.record()
        y = x @ x * 2.5 + torch.ones(64).to(device)
        end.record()
        assert not end.query() and not torch.ocl.current_stream().query()
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    end.synchronize()
    assert end.query() and start.elapsed_time(end) > 0 and y[0, 0].item() == 161
    assert torch.ocl.get_device_name() != "ocl" and 0 < torch.ocl.mem_get_info()[0] < torch.ocl.mem_get_info()[1]


def test_a_forked_worker_is_refused():
    loader = torch.utils.data.DataLoader(torch.ones(4, device=device), num_workers=1, multiprocessing_context="fork")
    with pytest.raises(pb.PyboostError, match="fork"):
        list(loader)


def test_a_work_group_is_within_its_kernels_own_limit(monkeypatch):
    groups, call = [], cl.Kernel.__call__

    def launch(kernel, queue, total, group, *args):
        groups.append(group)
        return call(kernel, queue, total, group, *args)

    monkeypatch.setattr(plugins.enabled["ocl"], "_kernels", {})
    monkeypatch.setattr(cl.Kernel, "get_work_group_info", lambda kernel, what, device: 3)
    monkeypatch.setattr(cl.Kernel, "__call__", launch)
    x = torch.arange(100.0)
    assert torch.equal((x.to(device) * x.to(device)).cpu(), x * x) and groups == [(3,)]


@pytest.mark.skipif(not shutil.which("clang"), reason="it needs clang")
@pytest.mark.parametrize("macros", ["T=float U=float IS_FLOAT=1 IS_BOOL=0", "T=long U=ulong IS_FLOAT=0 IS_BOOL=0"])
def test_a_strict_compiler_takes_the_kernels(macros):
    source = Path(pyboost_opencl.__file__).with_name("kernels.cl")
    options = ["-cl-std=CL1.2", "-pedantic-errors", "-fsyntax-only", *(f"-D{macro}" for macro in macros.split())]
    subprocess.run(["clang", *options, source], check=True, timeout=60)


def test_it_is_short():
    files = [file for file in Path(pyboost_opencl.__file__).parent.iterdir() if file.suffix in (".py", ".cl")]
    assert sum(len(file.read_text().splitlines()) for file in files) <= 300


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
