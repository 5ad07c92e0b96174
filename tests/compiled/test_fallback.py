"""The core's fallback keeps the results, counts, policies and memory budget of Python's."""

import copy
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from cores import calls, needs_core
from strategies import moved, values
from testing.fixtures import restored_registry  # noqa: F401

import pyboost as pb
from pyboost.dispatcher import plugins, torch_private
from pyboost.dispatcher.call.policy import FallbackWarning
from pyboost.dispatcher.errors import FallbackError, OutOfMemoryError
from pyboost.dispatcher.tensors import tensors_in

pytestmark = [needs_core, pytest.mark.skipif(not torch_private.CAN_REPOINT, reason="this torch gets Python's fallback")]


@pytest.fixture
def x(npu):
    """A tensor on the device. Its negation has been through Python once, so the route is known."""
    x = torch.arange(6.0).to(npu)
    torch.neg(x)
    return x


@pytest.fixture
def device():
    return plugins.enabled["npusim"]


def counted(function):
    before = pb.fallback_counts()
    function()
    return {op: count - before.get(op, 0) for op, count in pb.fallback_counts().items() if count != before.get(op)}


@pytest.mark.parametrize(
    "call",
    [
        torch.neg,
        lambda x: x + 2.5,
        lambda x: torch.atan2(x, x),
        lambda x: torch.hypot(x, torch.tensor(2.0)),
        lambda x: torch.cat([x, x, x]),
        lambda x: torch.sort(x, 0),
        lambda x: torch.cumsum(x, 1),
        lambda x: x.clamp_(min=1),
        lambda x: torch.tril_indices(3, 3, device=x.device),
    ],
)
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.t(), lambda x: x[1:, ::2]])
def test_it_gives_the_cpus_result_and_runs_no_python(npu, call, view):
    on_cpu = view(values((4, 5), torch.float32))
    on_device = moved(on_cpu, npu)
    assert calls(lambda: call(on_device), but=()) == []
    assert sum(counted(lambda: call(on_device)).values()) == 1
    for ours, theirs in zip(tensors_in([call(on_device)]), tensors_in([call(on_cpu)]), strict=True):
        assert ours.device == npu and ours.stride() == theirs.stride() and torch.equal(ours.cpu(), theirs)
        assert (ours is on_device) == (theirs is on_cpu)


def test_what_it_leaves_to_python_is_counted_once(x, npu):
    lazy, empty, out = torch._neg_view(x), x[:0], torch.empty(0, device=npu)
    for call in (lambda: torch.cat([lazy, x]), lambda: torch.neg(x, out=out), lambda: torch.neg(empty)):
        with pb.profile():
            expected = counted(call)
        assert counted(call) == counted(call) == expected != {}
    assert torch.equal(out.cpu(), -x.cpu()) and torch.equal(torch.cat([lazy, x])[:6].cpu(), -x.cpu())


def test_wrong_calls_are_refused_and_not_counted(x):
    x + x, x.add_(0)

    def wrong():
        with pytest.raises(pb.ArgumentValueError, match="same device"):
            x + torch.ones(6)
        with pytest.raises(RuntimeError, match="must match"):
            x + x[:2]
        with pytest.raises(RuntimeError, match="single memory location"):
            x[1:].add_(x[:-1])

    assert counted(wrong) == {}


def test_policies_and_profiles(x):
    with pb.fallback_policy("error"):
        for _ in range(2):
            with pytest.raises(FallbackError, match="aten::neg"):
                torch.neg(x)
    with pb.fallback_policy("warn"), pytest.warns(FallbackWarning, match="aten::neg"):
        torch.neg(x)
    with pb.profile() as profile:
        torch.neg(x), torch.neg(x)
    assert [(event.op, event.route) for event in profile.events] == [("aten::neg", "fallback")] * 2
    assert calls(lambda: torch.neg(x), but=()) == []


def test_a_kernel_that_is_registered_later_wins(x, restored_registry):  # noqa: F811
    pb.register("aten::neg", "npusim")(lambda op, tensor: x)
    assert counted(lambda: torch.neg(x)) == {} and torch.neg(x) is x


def test_it_waits_for_the_device(x, device, monkeypatch):
    memory = device.host_tensor(x)
    monkeypatch.setattr(device, "synchronize", lambda: memory.add_(1))
    result = torch.neg(x)
    monkeypatch.undo()
    assert result[0].item() == -1


def test_an_adopt_of_the_devices_own_is_called_and_counts_once(x, device, monkeypatch):
    def adopt(storage):
        buffers.append(pb.HostDevice.adopt(device, storage))
        return buffers[-1]

    gc.collect(1)
    buffers, used = [], device.memory.used
    monkeypatch.setattr(device, "adopt", adopt)
    result = torch.neg(x)
    assert device.memory.used == used + 24 and [device.buffer(result)] == buffers
    del result, buffers[0]
    assert device.memory.used == used


@pytest.mark.parametrize("use", [lambda result: None, torch.Tensor.cpu], ids=["unused", "read by Python"])
def test_results_are_counted_until_their_last_view_goes(x, device, use):
    def in_use():
        return torch.npusim.memory_allocated() - allocated, device.memory.used - used

    gc.collect(1)
    allocated, used = torch.npusim.memory_allocated(), device.memory.used
    torch.npusim.reset_peak_memory_stats()
    view = torch.neg(x)[2:]
    use(view)
    assert in_use() == (24, 24) and torch.npusim.max_memory_allocated() == allocated + 24
    del view
    assert in_use() == (0, 0)


@pytest.mark.parametrize("own_adopt", [False, True])
def test_the_budget_holds(x, device, monkeypatch, own_adopt):
    if own_adopt:
        monkeypatch.setattr(device, "adopt", lambda storage: pb.HostDevice.adopt(device, storage))
    torch.npusim.empty_cache()
    monkeypatch.setattr(device.memory, "capacity", device.memory.used + 30)
    kept = torch.neg(x)
    monkeypatch.setattr(gc, "collect", lambda: None)  # Other tests' garbage would make room.
    with pytest.raises(OutOfMemoryError, match="aten::neg: npusim is out of memory: tried to allocate 24 bytes"):
        torch.neg(x)
    with pytest.raises(MemoryError):
        device.allocate(7)
    assert device.buffer(kept).data.nbytes == 24  # It needs no room of its own.
    del kept
    assert torch.neg(x)[5].item() == -5


def test_a_result_is_like_any_tensor_of_the_device(x, device, npu):
    expected = -x.cpu()
    assert torch.equal(copy.deepcopy(torch.neg(x)).cpu(), expected)
    assert torch.equal(torch.neg(x).resize_(100)[:6].cpu(), expected)
    assert torch.equal(pb.tile(torch.neg(x), (2,)).cpu(), expected.tile(2))
    assert device.buffer(torch.neg(x)).data.nbytes == 24
    part = torch.empty(0, device=npu).set_(torch.neg(x).untyped_storage()[8:16])
    assert torch.equal(part.cpu(), expected[2:4])


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("call", [torch.neg, torch.sum, lambda x: x.sort()[1], lambda x: x.unique()])
def test_a_result_has_the_dispatch_keys_of_the_device(x, npu, mode, call):
    call(x)
    with mode():
        result, fresh = call(x), torch.empty(1, device=npu)
    assert result.device == npu and torch._C._dispatch_keys(result) == torch._C._dispatch_keys(fresh)


def test_a_result_that_dies_in_an_exception_leaves_it_alone(x):
    with pytest.raises(ZeroDivisionError):
        _ = [torch.neg(x), 1 / 0]


def test_threads_lose_no_count_and_no_byte(x):
    start = threading.Barrier(4)

    def work(_):
        start.wait()
        return all(torch.neg(torch.neg(x)).cpu()[5] == 5 for _ in range(100))

    gc.collect(1)
    allocated = torch.npusim.memory_allocated()
    with ThreadPoolExecutor(4) as pool:
        assert counted(lambda: list(pool.map(work, range(4)))) == {"aten::neg": 800}
    assert torch.npusim.memory_allocated() <= allocated


@pytest.fixture
def with_exp(restored_registry):  # noqa: F811
    """The device has one primitive. Returns the shapes that it has been given."""
    seen = []

    @pb.register("PrimExp", "npusim")
    def exp(op, x):
        seen.append(x.shape)
        return x.cpu().exp().to(x.device)

    return seen


@pytest.mark.parametrize("call", [torch.neg, torch.sum, torch.digamma, lambda x: x + 1.5, lambda x: x.add_(x)])
def test_one_primitive_leaves_the_other_ops_compiled(x, with_exp, call):
    call(x)
    assert calls(lambda: call(x), but=()) == []
    assert sum(counted(lambda: call(x)).values()) == 1
    assert torch.equal(call(x.clone()).cpu(), call(x.cpu()))


def test_a_refused_kind_of_call_does_not_keep_another_from_its_rule(x, with_exp):
    halves = x.bfloat16()  # These need a cast, for which there is no PrimCopy.
    for _ in range(3):
        assert counted(lambda: torch.exp(halves)) == {"aten::exp": 1}
        assert counted(lambda: torch.exp(x)) == {}
    assert with_exp == [x.shape] * 3


def test_a_later_primitive_gives_a_refused_rule_another_try(x, with_exp):
    for _ in range(3):
        assert counted(lambda: torch.sin(x)) == {"aten::sin": 1}
    pb.register("PrimSin", "npusim")(lambda op, x: x.cpu().sin().to(x.device))
    assert counted(lambda: torch.sin(x)) == {}


def test_the_parts_of_a_rule_do_not_fall_back(x, with_exp):
    for _ in range(3):
        x + 1, 1 / x, -x
    assert counted(lambda: torch.sigmoid(x)) == {"aten::sigmoid": 1}
