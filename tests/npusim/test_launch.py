"""The tensors of a launch: inouts, a workspace, tensors that share storage, and kernels that cannot run."""

import gc
import warnings
import weakref

import pytest
import torch
from npusim.support import load, report_of

import pyboost as pb
from pyboost.devices.npusim import device
from pyboost.npusim import launch, sanitize

F32 = torch.float32
VALUES = torch.arange(16.0)


@pytest.fixture
def x(npu):
    return VALUES.to(npu)


def half(view, index):
    return view[8 * index : 8 * index + 8]


def swaps_halves(core, x, out):
    core.copy(half(out, core.index), load(core, half(x, 1 - core.index)))


def test_a_launch_needs_no_op(x):
    y = torch.empty_like(x)
    with pb.profile() as profile:
        launch(None, swaps_halves, [x], [y], block_dim=2)
    assert torch.equal(y.cpu(), VALUES.roll(8))
    assert not profile.events


def test_a_launch_without_an_op_says_when_the_device_is_not_enabled(monkeypatch):
    monkeypatch.setattr(device, "_devices", {0: device.NpuSim()})
    with pytest.raises(pb.ArgumentValueError, match=r"pb.enable_device\('npusim'\)"):
        device.enabled_device.__wrapped__()


def test_arguments_come_as_inputs_outputs_inouts_workspace_and_the_rest(x):
    seen = []
    specs = [pb.TensorSpec((2, 2), torch.int8), pb.TensorSpec((), torch.int64)]
    with sanitize(False):
        launch(
            None,
            lambda *args: seen.extend(args),
            [x[:1]],
            [x[1:3]],
            "last",
            inouts=[x[3:6]],
            workspace=specs,
            block_dim=1,
        )
    assert [(len(view), view.dtype) for view in seen[1:-1]] == [
        (1, F32),
        (2, F32),
        (3, F32),
        (4, torch.int8),
        (1, torch.int64),
    ]
    assert seen[-1] == "last"


def reads_then_writes(core, x, out):
    if core.index == 0:
        load(core, x[:8])
    core.fill(zeros := core.alloc(8, F32), 0)
    core.copy(half(out, 1 - core.index), zeros)  # bug


def writes_then_reads(core, x, out):
    core.fill(zeros := core.alloc(8, F32), 0)
    core.copy(zeros, half(x, 1 - core.index))  # bug
    core.copy(half(out, core.index), zeros)


@pytest.mark.parametrize(("kernel", "memory"), [(reads_then_writes, "output 0"), (writes_then_reads, "input 0")])
def test_an_input_that_is_also_the_output_races_in_either_order(kernel, memory, x):
    report = report_of(kernel, [x], [x], block_dim=2)
    assert (report.kind, report.core, report.memory, report.byte_range) == ("race", 1, memory, range(32))
    assert report.op == kernel.__name__ and "sync_all()" in str(report) and "first: core 0" in str(report)


def test_slices_of_one_storage_race_only_where_they_overlap(npu):
    storage = torch.zeros(48).to(npu)
    report = report_of(writes_then_reads, [storage[5:21]], [storage[:16]], block_dim=2)
    assert (report.kind, report.memory, report.byte_range) == ("race", "input 0", range(12))
    with sanitize():
        launch(None, writes_then_reads, [storage[16:32]], [storage[:16]], block_dim=2)


def test_tensors_of_two_dtypes_over_one_storage_race_by_the_byte(x):
    def kernel(core, floats, octets):
        if core.index == 0:
            load(core, floats[1:2])
        else:
            core.fill(one := core.alloc(1, torch.uint8), 1)
            core.copy(octets[2:3], one)
            core.copy(octets[7:8], one)
            core.copy(octets[6:7], one)  # bug

    report = report_of(kernel, [x], [], inouts=[x.view(torch.uint8)[1:]], block_dim=2)
    assert (report.kind, report.memory, report.byte_range) == ("race", "inout 0", range(6, 7))


def test_each_core_may_read_and_write_its_own_bytes_through_two_tensors(x):
    def doubles(core, x, out):
        buffer = load(core, half(x, core.index))
        core.compute(buffer, torch.mul, buffer, 2)
        core.copy(half(out, core.index), buffer)

    with sanitize():
        launch(None, doubles, [x], [x], block_dim=2)
    assert torch.equal(x.cpu(), VALUES * 2)


def test_one_tensor_as_two_outputs_races(x):
    def kernel(core, *outputs):
        core.fill(buffer := core.alloc(16, F32), core.index)
        core.copy(outputs[core.index], buffer)  # bug

    report = report_of(kernel, [], [x, x], block_dim=2)
    assert (report.kind, report.memory, report.byte_range) == ("race", "output 1", range(64))


def test_cores_that_interleave_their_elements_do_not_race(x):
    def kernel(core, x):
        mine = x.strided((4,), (4,), core.index)
        core.compute(buffer := load(core, mine), torch.add, buffer, 100 * core.index)
        core.copy(mine, buffer)

    with sanitize():
        launch(None, kernel, [], [], inouts=[x], block_dim=4)
    assert torch.equal(x.cpu(), VALUES + 100 * (VALUES % 4))


def test_a_race_is_found_among_more_accesses_than_two_bytes_can_count(npu):
    def kernel(core, x):
        core.fill(one := core.alloc(1, x.dtype), 1)
        if core.index == 0:
            for start in range(65_540):
                core.copy(x[start : start + 1], one)
        else:
            core.copy(x[65_540:], one)
            core.copy(x[65_535:65_536], one)  # bug

    report = report_of(kernel, inouts=[torch.empty(65_541, dtype=torch.int8, device=npu)], block_dim=2)
    assert report.byte_range == range(65_535, 65_536)


def negates(core, x, count):
    buffer = core.alloc(count, x.dtype)
    core.copy(buffer, x[:count])
    core.compute(buffer, torch.neg, buffer)
    core.copy(x[:count], buffer)


@pytest.mark.parametrize("count", [16, 8])
def test_an_inout_holds_values_and_keeps_those_that_are_not_written(count, x):
    with sanitize():
        launch(None, negates, [], [], count, inouts=[x], block_dim=1)
    assert torch.equal(x.cpu(), torch.cat([-VALUES[:count], VALUES[count:]]))


@pytest.mark.parametrize(("role", "kind"), [(0, "bounds"), (1, "uninitialized")])
def test_inputs_and_outputs_still_cannot_be_changed_in_place(role, kind, x):
    with sanitize(), pytest.raises(pb.PyboostError, match=f"^negates: {kind}"):
        launch(None, negates, [x][role:], [x][:role], 16, block_dim=1)


def test_autograd_knows_that_a_launch_without_an_op_has_changed_a_tensor(x):
    product = torch.ones_like(x, requires_grad=True) * x
    launch(None, lambda core, x: core.copy(x[:8], load(core, x[8:])), [], [], inouts=[x], block_dim=1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


def test_an_output_must_be_written_in_full_but_a_workspace_need_not(x):
    def writes_half(core, out):
        core.fill(ones := core.alloc(8, F32), 1)
        core.copy(out[:8], ones)  # bug

    report = report_of(writes_half, [], [x])
    assert (report.kind, report.byte_range) == ("unwritten", range(32, 64))
    with sanitize():
        launch(None, writes_half, [], [], workspace=[pb.TensorSpec((16,), F32)], block_dim=1)


def test_a_workspace_starts_undefined():
    def kernel(core, scratch):
        core.copy(core.alloc(2, F32), scratch[1:3])  # bug

    report = report_of(kernel, workspace=[pb.TensorSpec((4,), F32)])
    assert (report.kind, report.memory, report.byte_range) == ("uninitialized", "workspace 0", range(4, 12))


@pytest.mark.parametrize("meets", [False, True])
def test_a_workspace_takes_global_memory_only_during_the_launch(meets):
    memory, seen = device.enabled_device().memory, []

    def kernel(core, scratch):
        seen.append((memory.used, weakref.ref(scratch._bits)))
        if meets:
            core.sync_all()

    gc.collect()
    gc.disable()
    try:
        before = memory.used
        launch(None, kernel, [], [], workspace=[pb.TensorSpec((1000,), F32)], block_dim=2)
        assert (seen[0][0], memory.used, seen[0][1]()) == (before + 4000, before, None)
    finally:
        gc.enable()


def test_a_view_cannot_be_kept_for_another_launch(x):
    def kernel(core, x, kept):
        kept.append(x)
        core.copy(core.alloc(16, F32), kept[0])  # bug

    launch(None, kernel, [x], [], kept := [], block_dim=1)
    assert "of input 0 belong to another launch" in str(report_of(kernel, [x], [], kept))


def with_yield(core):
    yield


async def with_async(core):
    pass


async def with_both(core):
    yield


@pytest.mark.parametrize("sanitized", [False, True])
@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        (with_yield, "yield"),
        (with_async, "async def"),
        (with_both, "async def"),
        (lambda core: (core.barrier() for _ in range(2)), "generator"),
    ],
)
def test_a_kernel_whose_body_would_never_run_is_refused(kernel, cause, sanitized):
    with warnings.catch_warnings(record=True) as caught, sanitize(sanitized):
        warnings.simplefilter("always")
        with pytest.raises(pb.ArgumentTypeError, match=f"^{kernel.__name__}: .*{cause}.*never runs"):
            launch(None, kernel, [], [], block_dim=2)
    assert not caught


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda x: {"op": "Tile"}, TypeError, "None, or the OpRunner"),
        (lambda x: {"kernel": 3}, TypeError, "a function as its kernel"),
        (lambda x: {"block_dim": 1.0}, TypeError, "block_dim must be an int"),
        (lambda x: {"inputs": x}, TypeError, "a list as its inputs"),
        (lambda x: {"inouts": [x.cpu()]}, TypeError, "a CPU tensor as inout 0"),
        (lambda x: {"inouts": [x, x[::2]]}, ValueError, "inout 1 has shape"),
        (lambda x: {"workspace": pb.TensorSpec((1,), F32)}, TypeError, "a list as its workspace"),
        (lambda x: {"workspace": [x]}, TypeError, "a TensorSpec for each"),
        (lambda x: {"workspace": [pb.TensorSpec((-1,), F32)]}, ValueError, "known extents"),
        (lambda x: {"workspace": [pb.TensorSpec((1 << 40,), F32)]}, MemoryError, "cannot allocate"),
    ],
)
def test_a_bad_argument_is_refused_before_any_core_runs(change, error, message, x):
    ran = []
    arguments = {"op": None, "kernel": lambda *args: ran.append(args), "inputs": [], "outputs": [], "block_dim": 1}
    with pytest.raises(error, match=message) as caught:
        launch(**arguments | change(x))
    assert isinstance(caught.value, pb.PyboostError) and not ran
