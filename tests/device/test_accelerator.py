"""Streams, events, generators, pinned memory and `torch.accelerator`. test_queue.py runs these on other devices."""

import copy
import pickle
import threading

import pytest
import torch
from cores import core, needs_core
from queued_device import enable
from torch import nn
from torch.accelerator import memory_allocated
from torch.utils.data import DataLoader

import pyboost as pb

DEVICE = enable()
MODULE = getattr(torch, DEVICE.type)


def current_ids():
    return {torch.accelerator.current_stream().stream_id, MODULE.current_stream().stream_id}


@needs_core
def test_each_stream_has_an_id_of_its_own():
    streams = [torch.Stream(DEVICE), torch.Stream(), torch.Stream(0, priority=-1), MODULE.Stream(DEVICE, -1)]
    streams += [MODULE.Stream(), MODULE.default_stream()]
    assert len({stream.stream_id for stream in streams}) == len(set(streams)) == 6
    assert all(isinstance(stream, torch.Stream) and stream.device == DEVICE for stream in streams)
    assert isinstance(MODULE.current_stream(), MODULE.Stream) and MODULE.current_stream() == MODULE.default_stream()


@needs_core
@pytest.mark.parametrize("use", [lambda stream: stream, lambda stream: MODULE.stream(stream)])
def test_the_current_stream_follows_blocks_on_this_thread(use):
    outer, inner, elsewhere = torch.Stream(DEVICE), MODULE.Stream(), []
    with use(outer), MODULE.stream(None):
        with pytest.raises(KeyError), use(inner):
            assert current_ids() == {inner.stream_id}
            raise KeyError
        assert current_ids() == {outer.stream_id}
        thread = threading.Thread(target=lambda: elsewhere.extend(current_ids()))
        thread.start(), thread.join()
    assert current_ids() == {0} and elsewhere == [0]


@pytest.mark.parametrize("owner", [torch.accelerator, MODULE])
def test_set_stream(owner):
    owner.set_stream(stream := torch.Stream(DEVICE))
    assert owner.current_stream() == stream
    owner.set_stream(MODULE.default_stream())
    assert current_ids() == {0}


@pytest.mark.filterwarnings("ignore:The AccumulateGrad")  # as on CUDA
def test_gradients_across_streams():
    x, side = torch.arange(3.0, device=DEVICE, requires_grad=True), MODULE.Stream()
    side.wait_stream(MODULE.current_stream())
    with side:
        y = x * x
    MODULE.current_stream().wait_event(side.record_event())
    y.record_stream(MODULE.current_stream())
    (y * x).sum().backward()
    assert x.grad.tolist() == [0, 3, 12]


@pytest.mark.skipif(core is not None, reason="the compiled core is in use")
def test_without_the_core_events_refuse_to_time():
    start, end = torch.Event(enable_timing=True), MODULE.Event(True)
    start.record(), end.record(), end.synchronize()
    with pytest.raises(pb.Unsupported, match="compiled core: install"):
        start.elapsed_time(end)


@needs_core
@pytest.mark.parametrize("owner", [torch, MODULE])
def test_events_time_only_when_they_were_made_and_recorded_for_it(owner):
    start, end, untimed = owner.Event(enable_timing=True), owner.Event(enable_timing=True), owner.Event()
    assert isinstance(start, torch.Event) and start.query() and start.synchronize() is None
    with pytest.raises(ValueError, match="recorded"):
        start.elapsed_time(end)
    start.record(), untimed.record(), end.record(MODULE.Stream()), start.wait()
    end.synchronize()
    assert start.elapsed_time(end) == -end.elapsed_time(start) >= 0
    with pytest.raises(ValueError, match="enable_timing"):
        start.elapsed_time(untimed)


def test_the_cpus_streams_and_generators_are_as_before():
    assert torch.Stream("cpu").device.type == "cpu" and isinstance(torch.Stream("cpu"), torch.Stream)
    assert type(torch.Generator()) is type(torch.default_generator)
    assert isinstance(torch.default_generator, torch.Generator) and not isinstance(3, torch.Generator)


@pytest.mark.parametrize(
    "draw",
    [
        lambda x, g: torch.randn(5, device=x.device, generator=g),
        lambda x, g: torch.randint(9, (5,), device=x.device, generator=g),
        lambda x, g: torch.randperm(9, device=x.device, generator=g),
        lambda x, g: torch.rand(5, generator=g, out=x.new_empty(0)),
        lambda x, g: torch.multinomial(x, 3, generator=g),
        lambda x, g: torch.bernoulli(x, generator=g),
        lambda x, g: torch.poisson(x, g),
        lambda x, g: torch.normal(x, x, generator=g),
        lambda x, g: x.clone().exponential_(generator=g),
        lambda x, g: nn.init.trunc_normal_(x.clone(), generator=g),
    ],
)
@needs_core
def test_a_generator_draws_the_cpus_numbers_and_leaves_the_default_alone(draw):
    x, before = torch.linspace(0.1, 0.9, 9), torch.get_rng_state()
    ours, theirs = torch.Generator(DEVICE).manual_seed(7), torch.Generator().manual_seed(7)
    for generator in ours, ours:
        torch.testing.assert_close(draw(x.to(DEVICE), generator), draw(x, theirs).to(DEVICE))
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    "duplicate",
    [
        copy.deepcopy,
        lambda g: pickle.loads(pickle.dumps(g)),
        lambda g: g.clone_state(),
        lambda g: torch.Generator(device=DEVICE.type).set_state(g.get_state()),
    ],
)
@needs_core
def test_a_generators_state_can_be_copied(duplicate):
    first = torch.Generator(DEVICE).manual_seed(7)
    torch.rand(3, device=DEVICE, generator=first)
    second = duplicate(first)
    assert isinstance(second, torch.Generator) and (second.device, second.initial_seed()) == (DEVICE, 7)
    assert torch.equal(*(torch.rand(3, device=DEVICE, generator=each) for each in (first, second)))


@pytest.mark.skipif(core is not None, reason="the compiled core is in use")
def test_without_the_core_a_generator_is_the_cpus():
    with pytest.raises(pb.Unsupported, match="compiled core: install"):
        torch.Generator(DEVICE)
    draws = [torch.rand(3, device=each, generator=torch.Generator().manual_seed(7)) for each in (DEVICE, "cpu")]
    assert torch.equal(draws[0].cpu(), draws[1])


def test_the_default_generators_state():
    MODULE.manual_seed_all(5)
    states, first = MODULE.get_rng_state_all(), torch.rand(3, device=DEVICE)
    MODULE.set_rng_state_all(states)
    with torch.random.fork_rng(device_type=DEVICE.type):
        torch.rand(3, device=DEVICE)
    assert torch.equal(torch.rand(3, device=DEVICE), first) and MODULE.initial_seed() == 5


def test_pinning():
    plain = torch.arange(6.0).reshape(2, 3).t()
    pinned = plain.pin_memory()
    assert pinned.is_pinned() and pinned[1:].is_pinned()
    assert torch.equal(pinned, plain) and pinned.stride() == plain.stride()
    assert pinned.pin_memory().data_ptr() == pinned.data_ptr()
    assert not (plain.is_pinned() or pinned.clone().is_pinned() or pinned.to(DEVICE, non_blocking=True).is_pinned())
    assert [batch.is_pinned() for batch in DataLoader(plain, batch_size=2, pin_memory=True)] == [True, True]


@pytest.mark.parametrize(
    "make",
    [
        lambda **options: torch.empty(0, **options),
        lambda **options: torch.zeros(3, **options),
        lambda **options: torch.randn(3, **options),
        lambda **options: torch.arange(3, **options),
        lambda **options: torch.empty_strided((2,), (2,), **options),
        lambda **options: torch.ones_like(torch.ones(3), **options),
        lambda **options: pb.empty(3, **options),
    ],
)
@needs_core
def test_factories_pin(make):
    assert make(pin_memory=True).is_pinned() and not make().is_pinned()


@pytest.mark.skipif(core is not None, reason="the compiled core is in use")
def test_without_the_core_factories_refuse_to_pin():
    with pytest.raises(NotImplementedError, match="PrivateUse1HooksInterface"):
        torch.empty(3, pin_memory=True)


def test_a_storage_comes_to_the_host_without_blocking():
    storage = torch.tensor([1, 2], dtype=torch.uint8, device=DEVICE).untyped_storage()
    assert storage.to(device="cpu", non_blocking=True).tolist() == [1, 2]


def test_every_way_to_ask_about_memory_agrees():
    x = torch.ones(100, device=DEVICE)
    if hasattr(torch.accelerator, "empty_host_cache"):
        torch.accelerator.empty_host_cache()
    for name in {*torch.accelerator.memory.__all__} - {"empty_host_cache", "get_memory_info"}:
        answers = [getattr(owner, name)() for owner in (torch.accelerator.memory, torch.accelerator, MODULE)]
        assert answers[0] == answers[1] == answers[2], name
    assert memory_allocated() == MODULE.memory_allocated(device=DEVICE) >= x.nbytes


def test_properties():
    assert {torch.float32, torch.bool} <= torch.accelerator.get_device_capability()["supported_dtypes"]
    properties = MODULE.get_device_properties(0)
    if DEVICE.type == "npusim":
        assert (properties.name, properties.total_memory) == ("Simulated Ascend 950", 32 << 30)
        assert torch.accelerator.get_memory_info() == ((32 << 30) - MODULE.memory_reserved(), 32 << 30)
    else:
        assert (properties.name, properties.total_memory) == (DEVICE.type, None)
        with pytest.raises(pb.Unsupported, match="capacity"):
            MODULE.mem_get_info()
    assert MODULE.get_device_name() == properties.name


@pytest.mark.parametrize(
    "use",
    [
        *(MODULE.set_device, MODULE.synchronize, MODULE.get_device_name, MODULE.Stream, MODULE.device),
        *(torch.accelerator.set_device_index, torch.accelerator.synchronize),
        memory_allocated,
        *(pytest.param(use, marks=needs_core) for use in (torch.accelerator.current_stream, torch.Stream)),
        pytest.param(torch.Generator, marks=needs_core),
        lambda index: torch.accelerator.device_index(torch.device(index).index).__enter__(),
    ],
)
def test_there_is_one_index(use):
    use(0), use(DEVICE)
    for other in 3, torch.device(DEVICE.type, 3):
        with pytest.raises(pb.PyboostError, match=f"no {DEVICE.type}:3"):
            use(other)


def test_torchs_profiler_times_ops_on_the_device():
    x = torch.ones(3, device=DEVICE)
    if core is None:
        with pytest.raises(pb.Unsupported, match="pyboost build"):
            torch.autograd.profiler.profile(use_device=DEVICE.type).__enter__()
        return
    with torch.autograd.profiler.profile(use_device=DEVICE.type) as profile:
        x * x
    (product,) = (event for event in profile.function_events if event.name == "aten::mul" and not event.cpu_parent)
    assert product.device_time_total > 0
