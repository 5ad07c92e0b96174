"""Communication keeps its place among a stream's work. npusim is given streams here that behave as CUDA's do."""

import contextlib
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import pyboost.distributed as dist

pytestmark = pytest.mark.ranks(2)
SMALL, MEDIUM, LARGE = 2, 1 << 15, 1 << 19
copy_now = torch.Tensor.copy_


class Stream:
    """Runs what is queued in order, and in no order with other streams."""

    def __init__(self):
        self.worker = ThreadPoolExecutor(1)
        self.queue = self.worker.submit

    def record_event(self):
        return types.SimpleNamespace(synchronize=self.queue(int).result)

    def synchronize(self):
        self.record_event().synchronize()

    def fill_late(self, tensor, value):
        self.queue(time.sleep, 0.04)
        self.queue(copy_now, tensor, torch.full(tensor.shape, value))

    def read(self, tensor):
        return set(self.queue(copy_now, torch.empty(tensor.shape), tensor).result().unique().tolist())


@pytest.fixture
def side(monkeypatch):
    """The test's current stream. All other threads have the default one."""
    default, side, caller = Stream(), Stream(), threading.current_thread()

    def current_stream(device=None):
        return side if threading.current_thread() is caller else default

    def copy(target, source):
        if target.is_cpu and source.is_cpu:
            return copy_now(target, source)
        if target.is_cpu:
            return current_stream().queue(copy_now, target, source).result()
        current_stream().queue(time.sleep, 0.01)  # A copy to the device may return before it has run.
        current_stream().queue(copy_now, target.detach(), source.clone())
        return target

    monkeypatch.setattr(torch.npusim, "current_stream", current_stream, raising=False)
    monkeypatch.setattr(torch.Tensor, "copy_", copy)
    with default.worker, side.worker:
        yield side


def box(n=SMALL):
    return torch.zeros(n, device="npusim")


def test_a_message_comes_after_the_earlier_work_of_both_streams(rank, api, side):
    for n in (SMALL, MEDIUM, LARGE):
        tensor = box(n)
        if rank == 0:
            api.barrier()
            api.send(torch.full((n,), 7.0), 1)
            side.fill_late(tensor, 5.0)
            api.send(tensor, 1)
            continue
        side.fill_late(tensor, -1.0)
        handle = api.irecv(tensor, 0)
        api.barrier()
        handle.wait()
        assert side.read(tensor) == {7}
        api.recv(tensor, 0)
        assert side.read(tensor) == {5}


@pytest.mark.parametrize("async_op", [False, True])
def test_a_collective_comes_after_the_streams_earlier_work(rank, api, side, async_op):
    def finish(handle):
        if async_op:
            handle.wait()

    for n in (SMALL, LARGE):
        side.fill_late(total := box(n), rank + 1.0)
        finish(api.all_reduce(total, async_op=async_op))
        assert side.read(total) == {3}

    side.fill_late(part := box(), rank + 1.0)
    finish(api.all_gather_single(whole := box(2 * SMALL), part, async_op=async_op))
    assert side.read(whole) == {1, 2}

    if rank == 1:
        side.fill_late(part, -1.0)
    finish(api.broadcast(part, 0, async_op=async_op))
    assert side.read(part) == {1}


def test_a_busy_stream_holds_up_only_its_own_message(rank, side):
    if rank == 0:
        dist.recv(torch.empty(1), 1)  # A barrier would wait for a message that came just before it ended.
        for tag in range(2):
            dist.send(torch.ones(SMALL), 1, tag=tag)
        dist.barrier()
        return
    with contextlib.ExitStack() as stack:
        stack.callback((gate := threading.Event()).set)
        side.queue(gate.wait)
        handle = dist.irecv(tensor := box(), 0)
        dist.send(torch.empty(1), 0)
        dist.irecv(torch.empty(SMALL), 0, tag=1).wait(10)
        with pytest.raises(dist.CommTimeoutError, match="has come, but the stream's earlier work is still running"):
            handle.wait(0.01)
    dist.barrier()
    assert handle.is_completed() and side.read(tensor) == {1}
