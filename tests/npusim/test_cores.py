"""Cores that work together: sync_all and atomics."""

import threading

import numpy as np
import pytest
import torch
from npusim.support import load, report_of

import pyboost as pb
from pyboost.npusim import Pipe, launch, sanitize, trace

F32 = torch.float32


@pytest.fixture(autouse=True)
def no_thread_is_left():
    before = set(threading.enumerate())
    yield
    assert set(threading.enumerate()) <= before


def prefix_sums(core, x, out, scratch):
    """In each round a core adds the value of the core that is twice as far back."""
    mine, other, distance = load(core, x[core.index :][:1]), core.alloc(1, x.dtype), 1
    while distance < core.block_dim:
        core.barrier()
        core.copy(scratch[core.index :][:1], mine)
        core.sync_all()
        if core.index >= distance:
            core.copy(other, scratch[core.index - distance :][:1])
            core.barrier()
            core.compute(mine, torch.add, mine, other)
        core.sync_all()
        distance *= 2
    core.barrier()
    core.copy(out[core.index :][:1], mine)


@pytest.mark.parametrize("sanitized", [False, True])
@pytest.mark.parametrize("cores", [1, 2, 13, 64])
def test_cores_exchange_values_through_a_workspace(cores, sanitized, npu):
    x = torch.arange(1, cores + 1) ** 2
    out, spec = torch.empty_like(x, device=npu), pb.TensorSpec(x.shape, x.dtype)
    with sanitize(sanitized):
        launch(None, prefix_sums, [x.to(npu)], [out], block_dim=cores, workspace=[spec], pipelined=True)
    assert torch.equal(out.cpu(), x.cumsum(0))


def test_cores_run_one_at_a_time_in_a_fixed_order_and_need_threads_only_to_meet():
    def kernel(core, rounds):
        for _ in range(rounds):
            seen.append(core.index)
            core.sync_all()
        seen.append(core.index)
        threads.add(threading.current_thread())

    for rounds, thread_count in (0, 1), (2, 3):
        seen, threads = [], set()
        launch(None, kernel, [], [], rounds, block_dim=3)
        assert (seen, len(threads)) == ([0, 1, 2] * (rounds + 1), thread_count)


def test_every_core_has_the_callers_modes():
    def kernel(core):
        core.sync_all()
        x = torch.ones(1, 1)
        seen.add((torch.is_grad_enabled(), x.is_inference(), (x @ x).dtype))

    seen = set()
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        launch(None, kernel, [], [], block_dim=2)
    assert seen == {(False, True, torch.bfloat16)}


@pytest.mark.parametrize("sanitized", [False, True])
@pytest.mark.parametrize("rounds", [0, 2])
@pytest.mark.parametrize(("absent", "waiting"), [(0, 1), (1, 0), (3, 0)])
def test_a_core_that_never_comes_is_a_deadlock(absent, waiting, rounds, sanitized):
    def kernel(core):
        for _ in range(rounds + (core.index != absent)):
            core.sync_all()  # bug

    report = report_of(kernel, block_dim=4, sanitized=sanitized)
    assert (report.kind, report.core) == ("deadlock", waiting)
    assert f"core {absent} returns without reaching it" in str(report)


@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
@pytest.mark.parametrize("failing", [0, 2])
def test_an_error_on_one_core_unwinds_the_others(error, failing):
    def kernel(core):
        try:
            core.sync_all()
            if core.index == failing:
                raise error("mine")
            core.sync_all()
            finished.append(core.index)
        finally:
            unwound.append(core.index)

    finished, unwound = [], []
    with pytest.raises(error, match="mine"):
        launch(None, kernel, [], [], block_dim=4)
    assert (finished, sorted(unwound)) == ([], [0, 1, 2, 3])


def test_sync_all_orders_only_what_it_stands_between(npu):
    def kernel(core, x):
        core.sync_all()
        buffer = load(core, x)
        if core.index == 2:
            core.copy(x[1:2], buffer[:1])  # bug

    report = report_of(kernel, inouts=[torch.zeros(4).to(npu)], block_dim=3)
    assert (report.kind, report.byte_range, report.pipes) == ("race", range(4, 8), (Pipe.MTE2, Pipe.MTE3))


@pytest.mark.parametrize(("before", "after"), [(0, 0), (0, 1), (1, 0), (2, 1)])
@pytest.mark.parametrize(("reader", "writer"), [(0, 1), (0, 3), (2, 3), (3, 1)])
def test_a_read_of_what_another_core_writes_is_a_race_whichever_runs_first(reader, writer, before, after):
    def kernel(core, scratch):
        core.fill(buffer := core.alloc(8, F32), 1)
        for _ in range(before):
            core.sync_all()
        if core.index in (reader, writer):
            core.copy(*((buffer, scratch) if core.index == reader else (scratch, buffer)))  # bug
        for _ in range(after):
            core.sync_all()

    report = report_of(kernel, block_dim=4, workspace=[pb.TensorSpec((8,), F32)])
    assert (report.kind, report.byte_range) == ("race", range(32))


@pytest.mark.parametrize("reader", [0, 2, 3])
@pytest.mark.parametrize("writer", [0, 1, 3])
def test_a_read_of_what_is_written_only_after_a_sync_all_is_uninitialized(reader, writer):
    def kernel(core, scratch):
        core.fill(buffer := core.alloc(8, F32), 1)
        core.sync_all()
        if core.index == reader:
            core.copy(buffer, scratch)  # bug
        core.sync_all()
        if core.index == writer:
            core.copy(scratch, buffer)

    with trace() as recorded:
        report = report_of(kernel, block_dim=4, workspace=[pb.TensorSpec((8,), F32)])
    assert (report.kind, report.core) == ("uninitialized", reader)
    assert "uninitialized" in recorded.svg()


def test_a_buffer_stays_its_cores_own_while_that_core_waits():
    def kernel(core, buffers):
        buffers.append(core.alloc(8, F32))
        core.sync_all()
        core.fill(buffers[1], 0)  # bug

    assert "belong to core 1" in str(report_of(kernel, [], [], [], block_dim=2, sanitized=False))


def combines(core, x, total, atomic):
    buffer = load(core, x[8 * core.index :][:8])
    core.barrier()
    core.copy(total, buffer, atomic=atomic)


@pytest.mark.parametrize("dtype", [torch.int8, torch.int16, torch.int32, torch.float16, torch.bfloat16, F32], ids=str)
@pytest.mark.parametrize(("atomic", "reference"), [("add", np.sum), ("max", np.max), ("min", np.min)])
def test_atomics_of_one_kind_combine_without_a_race(atomic, reference, dtype, npu):
    values = np.random.default_rng(0).integers(-20, 20, (6, 8))
    total, x = (torch.tensor(each, dtype=dtype).to(npu) for each in (values[0], values[1:]))
    with sanitize():
        launch(None, combines, [x], [], atomic, inouts=[total], block_dim=5, pipelined=True)
    assert total.tolist() == reference(values, axis=0).tolist()


@pytest.mark.parametrize(("strides", "expected"), [((0, 1), [9, 12, 15, 0, 0]), ((1, 1), [0, 4, 12, 12, 8])])
def test_an_atomic_updates_an_element_as_often_as_its_view_holds_it(strides, expected, npu):
    total = torch.zeros(5).to(npu)

    def kernel(core, x, total):
        core.copy(total.strided((3, 3), strides), load(core, x), atomic="add")

    launch(None, kernel, [torch.arange(9.0).to(npu)], [], inouts=[total], block_dim=1)
    assert total.tolist() == expected


@pytest.mark.parametrize("second", ["max", None, "read"])
@pytest.mark.parametrize(("cores", "kind"), [(1, "hazard"), (2, "race")])
def test_an_atomic_conflicts_with_any_other_access(second, cores, kind, npu):
    def kernel(core, total):
        core.fill(ones := core.alloc(8, F32), 1)
        core.barrier()
        if core.index == 0:
            core.copy(total, ones, atomic="add")
        if core.index == cores - 1:
            core.copy(*((core.alloc(8, F32), total) if second == "read" else (total, ones, second)))  # bug

    report = report_of(kernel, inouts=[torch.zeros(8).to(npu)], block_dim=cores, pipelined=True)
    assert report.kind == kind and "atomic add" in str(report)


def test_nothing_clears_the_target_of_an_atomic(npu):
    def kernel(core, out, clears):
        core.fill(buffer := core.alloc(8, F32), core.index)
        if clears and core.index == 0:
            core.copy(out, buffer)
        core.sync_all()
        core.copy(out, buffer, atomic="add")  # bug

    out = torch.empty(8, device=npu)
    assert report_of(kernel, [], [out], False, block_dim=4).kind == "uninitialized"
    with sanitize():
        launch(None, kernel, [], [out], True, block_dim=4)
    assert out.tolist() == [6] * 8


@pytest.mark.parametrize(
    ("dtype", "atomic", "into_ub", "error", "message"),
    [
        (torch.int64, "add", False, pb.ArgumentTypeError, "got torch.int64"),
        (torch.uint8, "max", False, pb.ArgumentTypeError, "got torch.uint8"),
        (F32, "sum", False, pb.ArgumentValueError, "'add', 'max' or 'min', got 'sum'"),
        (F32, True, False, pb.ArgumentValueError, "got True"),
        (F32, "add", True, pb.ArgumentValueError, "goes into global memory"),
    ],
)
def test_a_bad_atomic_is_refused_and_writes_nothing(dtype, atomic, into_ub, error, message, npu):
    def kernel(core, x):
        core.fill(buffer := core.alloc(8, dtype), 5)
        core.copy(*((buffer, x) if into_ub else (x, buffer)), atomic=atomic)

    x = torch.ones(8, dtype=dtype).to(npu)
    with pytest.raises(error, match=message):
        launch(None, kernel, [], [], inouts=[x], block_dim=1)
    assert x.tolist() == [1] * 8
