"""A device with several indices. Each kind of device gets a process of its own, which `INDEXED_DEVICE` names."""

import copy
import io
import os
import threading
from pathlib import Path

import primitive_kernels
import pytest
import queued_device
import torch
import torch.nn.functional as F
from cores import needs_core
from opaque_device import Opaque
from processes import python, run_source, torchrun
from torch import nn

import pyboost as pb
from pyboost import npusim
from pyboost.dispatcher import indices
from pyboost.testing import shadow

KIND = os.environ.get("INDEXED_DEVICE")
pytestmark = needs_core


class Three(Opaque):
    count = 3


class TwoQueues(queued_device.WithEvents):
    count = 2


def enable():
    if KIND == "npusim":
        return pb.enable_device(npusim.NpuSim(1 << 24, count=2)).type
    if KIND == "queued":
        pb.register("Mul", device=TwoQueues.name, dtypes=[torch.float32])(queued_device.mul)
        return pb.enable_device(TwoQueues).type
    primitive_kernels.register(Three.name)
    return pb.enable_device(Three).type


if KIND:
    NAME = enable()
    MODULE, FIRST, SECOND = getattr(torch, NAME), torch.device(NAME, 0), torch.device(NAME, 1)


def on(*kinds):
    return pytest.mark.skipif(KIND not in (kinds or ("npusim", "queued", "primitives")), reason="another run has it")


outside = pytest.mark.skipif(KIND is not None, reason="this is that run")


@outside
@pytest.mark.parametrize(
    "kind", ["npusim", *(pytest.param(k, marks=pytest.mark.sweep) for k in ("queued", "primitives"))]
)
def test_in_a_process_of_its_own(kind):
    quick = ["-m", "not sweep"] if kind == "npusim" else ["-m", ""]
    options = ["-q", "--noconftest", "-p", "no:cacheprovider", *quick]
    assert " passed" in python("-m", "pytest", *options, __file__, INDEXED_DEVICE=kind)


@outside
@pytest.mark.sweep
@pytest.mark.parametrize("checks", ["0", "1"])
def test_ddp_with_a_chip_for_each_rank(checks):
    assert (
        torchrun(Path(__file__).with_name("ddp_worker.py"), "two chips", PYBOOST_CHECK_GLOO=checks).count("agreed") == 2
    )


@outside
@pytest.mark.sweep
def test_a_wrong_count_is_refused_and_without_the_core_there_is_one_index():
    source = """
        import pytest, torch, pyboost as pb
        from pyboost.npusim import NpuSim

        for count in 0, 65, 2.0, True:
            with pytest.raises(pb.PyboostError, match="from 1 to 64"):
                pb.enable_device(NpuSim(count=count))
        pb.enable_device(NpuSim(count=2))
        assert torch.accelerator.device_count() == 1
        with pytest.raises(pb.PyboostError, match="no npusim:1: .* compiled core"):
            torch.ones(1, device="npusim:1")
        """
    run_source(source, PYBOOST_CORE="python")


@on()
def test_each_index_has_a_device_and_the_next_is_refused():
    count = indices.devices[0].count
    assert torch.accelerator.device_count() == MODULE.device_count() == count
    assert [device.index for device in indices.devices] == list(range(count))
    place = torch.device(NAME, count)
    uses = MODULE.set_device, torch.accelerator.set_device_index, torch.Stream, torch.Generator, torch.ones(1).to
    for use in *uses, lambda place: pb.empty((1,), device=place):
        with pytest.raises(pb.PyboostError, match=f"no {place}: the last one is {NAME}:{count - 1}"):
            use(place)


@on()
def test_a_name_alone_means_the_threads_current_index():
    def made():
        tensors = torch.ones(2, device=NAME), torch.ones(2).to(NAME), torch.arange(2, device=NAME)
        tensors += torch.tril_indices(2, 2, device=NAME), pb.empty((1,), device=NAME), torch.randn(1, device=NAME)
        others = torch.Generator(NAME), torch.Stream(NAME), MODULE.Stream(), torch.UntypedStorage(1, device=NAME)
        return {each.device for each in (*tensors, *others, pb.empty((1,), device=torch.device(NAME)))}

    with MODULE.device(1):
        assert made() == {SECOND} and MODULE.current_device() == 1
        seen = []
        (thread := threading.Thread(target=lambda: seen.append(made()))).start()
        thread.join()
    assert made() == seen[0] == {FIRST}


CALLS = {
    "fallback or rule": lambda x: (x + 1).softmax(-1),
    "kernel": lambda x: x * x,
    "number": lambda x: x * 3,
    "yaml": lambda x: pb.pad(pb.mul(x, x), [[0, 1], [1, 0]]),
    "in place": lambda x: x.clone().t_().add_(2),
    "out": lambda x: torch.add(x, x, out=x.new_empty(0)),
    "list": lambda x: torch.cat([x, x.exp()]),
    "indexing": lambda x: x[[0, 2]][:, x[0] > 0],
    "cast": lambda x: x.double().long(),
    "like": lambda x: torch.ones_like(x) + x.new_zeros(1) + x.new_tensor(2.0),
    "attention": lambda x: F.scaled_dot_product_attention(x[None], x[None], x[None], is_causal=True),
    "resize": lambda x: x.clone().resize_(40)[:12],
    "deepcopy": copy.deepcopy,
}


@on()
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_result_is_where_its_inputs_are(call):
    x = torch.randn(3, 4)
    before = MODULE.memory_allocated(0)
    for place in SECOND, FIRST, SECOND:
        found = call(x.to(place))
        assert found.device == found.untyped_storage().device == place
        torch.testing.assert_close(found.cpu(), call(x))
    assert MODULE.current_device() == 0 and MODULE.memory_allocated(0) <= before


MIXED = {
    "add": torch.add,
    "mul": torch.mul,
    "yaml": pb.mul,
    "0-d": lambda x, y: x + y.sum(),
    "in place": torch.Tensor.sub_,
    "out": lambda x, y: torch.neg(x, out=y),
    "list": lambda x, y: torch.cat([x, y]),
    "product": torch.mm,
    "composite": F.linear,
    "index": lambda x, y: x[y.long()],
    "fill": lambda x, y: x.fill_(y.sum()),
}


@on()
@pytest.mark.parametrize("call", MIXED.values(), ids=MIXED)
def test_tensors_of_two_indices_are_an_error(call):
    x, y = torch.ones(2, 2, device=FIRST), torch.ones(2, 2, device=SECOND)
    for pair in (x, y), (y, x):
        with pytest.raises(pb.PyboostError, match=f"{FIRST}.*{SECOND}|{SECOND}.*{FIRST}"):
            call(*pair)
    assert x.tolist() == y.tolist() == [[1, 1], [1, 1]]


@on()
def test_values_move_between_indices():
    values = torch.arange(6.0).view(2, 3)
    x = values.to(FIRST) * values.to(FIRST)
    assert x.t().to(SECOND, torch.int32).tolist() == (values * values).t().tolist()
    assert torch.zeros(3, 2, device=SECOND).t().copy_(x).tolist() == (values * values).tolist()
    made = torch.zeros_like(x, device=SECOND), x.new_ones(2, device=SECOND), getattr(x, NAME)(1)
    assert {each.device for each in made} == {SECOND}
    torch.save(x.to(SECOND), file := io.BytesIO())
    for options, place in ({}, SECOND), ({"map_location": FIRST}, FIRST):
        loaded = torch.load(io.BytesIO(file.getvalue()), **options)
        assert loaded.device == place and loaded.tolist() == x.tolist()


@on()
def test_each_index_counts_its_own_memory():
    before = [MODULE.memory_allocated(index) for index in (0, 1)]
    x = torch.ones(1024, device=SECOND).exp()
    assert [MODULE.memory_allocated(index) - before[index] for index in (0, 1)] == [0, x.nbytes]
    with torch.accelerator.device_index(1):
        assert torch.accelerator.memory_allocated() == before[1] + x.nbytes


@on("npusim")
def test_one_index_fills_up_alone():
    full = torch.empty(15 << 20, dtype=torch.uint8, device=SECOND)
    assert torch.empty_like(full, device=FIRST).device == FIRST
    with pytest.raises(torch.OutOfMemoryError, match="npusim:1 is out of memory"):
        torch.empty_like(full)


@on("npusim")
def test_a_launch_with_no_op_runs_where_its_tensors_are():
    def kernel(core, x, out, scratch):
        tile = core.alloc(len(x), x.dtype)
        core.copy(tile, x)
        core.copy(out, tile)

    x, out = torch.arange(8.0, device=SECOND), torch.empty(8, device=SECOND)
    npusim.launch(None, kernel, [x], [out], block_dim=1, workspace=[pb.TensorSpec((8,), torch.float32)])
    assert out.tolist() == x.tolist()
    with pytest.raises(pb.PyboostError, match=r"npusim:1.*npusim:0"):
        npusim.launch(None, kernel, [x], [out.to(FIRST)], block_dim=1)


@on("queued")
def test_each_index_has_its_own_queue():
    x, y = torch.ones(2, device=FIRST), torch.ones(2, device=SECOND)
    first, second = indices.devices
    x * x, y * y
    event = MODULE.current_stream(1).record_event()
    torch.accelerator.synchronize(0)
    assert not first.jobs and second.jobs and not event.query()
    MODULE.current_stream(0).wait_event(event)
    assert not second.jobs


@on()
def test_each_index_has_its_own_current_stream():
    with MODULE.stream(side := MODULE.Stream(1)):
        assert (MODULE.current_stream(), MODULE.current_stream(0)) == (side, MODULE.default_stream(0))
    assert (MODULE.current_device(), MODULE.current_stream(1)) == (0, MODULE.default_stream(1))


class Split(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Embedding(9, 8), nn.LayerNorm(8), nn.Linear(8, 8))
        self.second = nn.Sequential(nn.GELU(), nn.Linear(8, 9))

    def forward(self, ids):
        hidden = self.first(ids.to(self.first[0].weight.device))
        place = self.second[1].weight.device
        return F.cross_entropy(self.second(hidden.to(place)), ids.to(place)) + hidden.mean().to(place)


@on()
@pytest.mark.parametrize("how", [lambda model: model, pytest.param(torch.compile, marks=pytest.mark.sweep)])
def test_a_model_split_over_two_indices_trains_as_on_the_cpu(how):
    whole = Split()
    split = copy.deepcopy(whole)
    split.first.to(FIRST), split.second.to(SECOND)
    with pb.fallback_policy("error" if KIND == "primitives" else "allow"):
        for model, forward in (whole, whole), (split, how(split)):
            optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
            for _ in range(2):
                optimizer.zero_grad()
                forward(torch.arange(9)).backward()
                nn.utils.clip_grad_norm_(model.parameters(), 0.5)
                optimizer.step()
    assert [p.grad.device for p in split.parameters()] == [FIRST] * 5 + [SECOND] * 2
    torch.testing.assert_close(*([p.grad.cpu() for p in model.parameters()] for model in (split, whole)))


@on("primitives")
def test_a_compiled_graph_goes_to_the_index_that_runs_it(monkeypatch):
    seen = []
    monkeypatch.setattr(Three, "compile", lambda self, graph: seen.append(self.index) or graph, raising=False)
    found = torch.compile(lambda x: (x.exp() + 1).to(SECOND).log() * 2)(torch.zeros(2, device=FIRST))
    assert seen == [0, 1] and found.device == SECOND
    torch.testing.assert_close(found.cpu(), torch.full((2,), 4.0).log())


@on()
def test_the_profile_and_shadow_mode_see_any_index():
    x = torch.ones(4, device=SECOND)
    with pb.profile() as profile, shadow():
        assert (x * x).device == SECOND
    assert any(event.route == "kernel" for event in profile.events)
