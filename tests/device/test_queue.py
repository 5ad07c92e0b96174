"""What waits for a queued device, and what does not."""

import time
from pathlib import Path

import pytest
import torch
from cores import needs_core
from processes import python
from queued_device import KERNEL_SECONDS, Event, WithEvents, enable

import pyboost as pb
from pyboost.dispatcher import plugins
from pyboost.testing.conformance import memory_checks

DEVICE = enable()
MODULE, PLUGIN = getattr(torch, DEVICE.type), plugins.enabled[DEVICE.type]
with_events = pytest.mark.skipif(DEVICE.type != "with_events", reason="the device has no events")


@pytest.mark.skipif(DEVICE.type != "npusim", reason="this is that run")
@pytest.mark.parametrize("name", ["queued", "with_events"])
@pytest.mark.sweep
def test_on_a_queued_device(name):
    files = [Path(__file__).with_name(f"test_{topic}.py") for topic in ("queue", "accelerator", "software")]
    files += [Path(__file__).with_name("test_torch_device.py")] * (name == "with_events")
    options = ["-q", "--noconftest", "-p", "no:cacheprovider"]
    assert " passed" in python("-m", "pytest", *options, *files, DEVICE_UNDER_TEST=name)


@pytest.fixture
def x():
    if DEVICE.type == "npusim":
        pytest.skip("test_on_a_queued_device runs it")
    x = torch.arange(3.0, device=DEVICE)
    MODULE.synchronize()
    PLUGIN.seconds = 0
    return x


def kernels_done():
    return PLUGIN.seconds / KERNEL_SECONDS


def recorded(event):
    event.record()
    return event


@pytest.mark.parametrize(
    "subject",
    [
        torch.accelerator.current_stream,
        MODULE.current_stream,
        lambda: torch.Stream(DEVICE),
        lambda: recorded(torch.Event()),
        lambda: recorded(MODULE.Event()),
        lambda: torch.accelerator.current_stream().record_event(),
    ],
)
def test_streams_and_events_are_done_only_when_the_work_is(x, subject):
    x * x
    assert subject().query() == (kernels_done() == 1)
    x * x
    subject().synchronize()
    assert kernels_done() == 2


@pytest.mark.parametrize("owner", [torch.accelerator, MODULE])
def test_synchronize_waits(x, owner):
    x * x
    owner.synchronize()
    assert kernels_done() == 1


def test_the_check_of_a_device_finds_events_that_do_not_wait(monkeypatch):
    memory_checks.events(WithEvents())
    monkeypatch.setattr(Event, "synchronize", lambda self: None)
    with pytest.raises(AssertionError, match="must be done"):
        memory_checks.events(WithEvents())


@needs_core
def test_an_event_does_not_wait_again_for_later_work(x):
    x * x
    (event := recorded(torch.Event())).synchronize()
    x * x
    event.synchronize()
    assert event.query() and kernels_done() == 1
    event.record(), event.synchronize()
    assert kernels_done() == 2


@needs_core
def test_the_time_between_events_is_that_of_the_work_between_them(x, monkeypatch):
    monkeypatch.setattr(time, "perf_counter", lambda: PLUGIN.seconds)
    x * x
    start = recorded(torch.Event(enable_timing=True))
    x * x, x * x
    end = recorded(MODULE.Event(True))
    x * x
    MODULE.synchronize()
    assert start.elapsed_time(end) == 2 * KERNEL_SECONDS * 1000


@needs_core
@with_events
def test_the_devices_own_events_wait_for_nothing_more(x):
    x * x
    start, end = recorded(MODULE.Event(True)), recorded(MODULE.Event(True))
    x * x
    assert not end.query() and not MODULE.current_stream().query() and kernels_done() == 0
    with pytest.raises(RuntimeError, match="completed"):
        start.elapsed_time(end)
    end.synchronize()
    assert kernels_done() == 1


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x * 2,
        lambda x: pb.mul(x, torch.tensor(2.0)),
        lambda x: x * torch.tensor([1.0, 2, 3], device=x.device),
        lambda x: x * torch.arange(3).to(x.device, torch.float32),
        lambda x: x * torch.empty_like(x).copy_(torch.ones(3)),
        lambda x: x * torch.full_like(x, 3) * torch.zeros(3, device=x.device),
        lambda x: x[1:].view(2, 1) * x,
    ],
)
def test_new_buffers_and_views_need_no_wait(x, call):
    result = call(x * x)
    assert kernels_done() == 0
    assert torch.equal(result.cpu(), call(torch.arange(3.0).square()))


def test_ordering_streams_needs_no_wait(x):
    x * x
    side = MODULE.Stream()
    side.wait_stream(MODULE.current_stream()), side.wait_event(recorded(torch.Event()))
    with side:
        x * x
    assert kernels_done() == 0


@pytest.mark.parametrize("overwrite", [lambda t: t.copy_(torch.full((3,), 7.0)), lambda t: t.fill_(7)])
def test_a_write_comes_after_the_kernels_that_use_the_buffer(x, overwrite):
    operand = torch.ones(3, device=DEVICE)
    product = x * operand
    overwrite(operand)
    assert product.tolist() == [0, 1, 2]
    assert overwrite(x * x).tolist() == [7, 7, 7]


def test_a_buffer_from_the_cache_is_not_new(x, monkeypatch):
    monkeypatch.setattr(PLUGIN, "caches_memory", True)
    product = x * torch.ones(3).to(DEVICE)
    torch.zeros(3).to(DEVICE)
    assert product.tolist() == [0, 1, 2]


def test_a_profile_charges_each_op_for_its_own_work(x, monkeypatch):
    monkeypatch.setattr(time, "perf_counter", lambda: PLUGIN.seconds)
    x * x
    with pb.profile() as profile:
        (x * x).relu()
    assert [(event.op, event.seconds) for event in profile.events] == [("Mul", KERNEL_SECONDS), ("aten::relu", 0)]
