"""Flags, barriers and queues on one core. In each faulty kernel, the guilty line ends in `# bug`."""

import inspect
import pickle
from itertools import pairwise

import numpy as np
import pytest
import torch
from npusim.support import report_of

import pyboost as pb
from pyboost.npusim import Pipe, launch, sanitize

F32 = torch.float32
S, V, MTE2, MTE3 = Pipe.S, Pipe.V, Pipe.MTE2, Pipe.MTE3


@pytest.fixture
def tensors(npu):
    """The inputs and the inouts of a kernel that takes `x` and `y`, each of 16 floats."""
    return {"inputs": [torch.arange(16.0).to(npu)], "outputs": [], "inouts": [torch.zeros(16).to(npu)]}


def sync(core, *pipes):
    for src, dst in pairwise(pipes):
        core.set_flag(src, dst)
        core.wait_flag(src, dst)


def has_no_flags(core, x, y):
    buffer = core.alloc(16, F32)
    core.copy(buffer, x)  # first
    core.compute(buffer, torch.neg, buffer)  # bug
    core.copy(y, buffer)


def stores_too_soon(core, x, y):
    buffer = core.alloc(16, F32)
    core.copy(buffer, x)
    sync(core, MTE2, V)
    core.compute(buffer[4:], torch.neg, buffer[4:])  # first
    core.copy(y, buffer)  # bug


def sets_too_soon(core, x, y):
    buffer = core.alloc(16, F32)
    core.set_flag(MTE2, MTE3)
    core.copy(buffer, x)  # first
    core.wait_flag(MTE2, MTE3)
    core.copy(y, buffer)  # bug


def waits_the_wrong_way(core, x, y):
    buffer = core.alloc(16, F32)
    core.copy(buffer, x)  # first
    sync(core, MTE3, MTE2)
    core.copy(y, buffer)  # bug


def chains_in_the_wrong_order(core, x, y):
    buffer = core.alloc(16, F32)
    core.copy(buffer, x)  # first
    sync(core, V, MTE3)
    sync(core, MTE2, V)
    core.copy(y, buffer)  # bug


def reloads_too_soon(core, x, y):
    buffer = core.alloc(8, F32)
    for start in 0, 8:
        core.copy(buffer, x[start : start + 8])  # bug
        sync(core, MTE2, MTE3)
        core.copy(y[start : start + 8], buffer)  # first


def loads_twice(core, x, y):
    buffer = core.alloc(16, F32)
    core.copy(buffer, x)  # first
    core.set_flag(MTE2, V)  # A set blocks nothing.
    core.barrier(V)
    core.copy(buffer[8:], x[:8])  # bug


def stores_twice(core, x, y):
    core.fill(buffer := core.alloc(8, F32), 1)
    sync(core, V, MTE3)
    core.copy(y[:8], buffer)  # first
    core.copy(y[6:14], buffer)  # bug


def loads_what_it_is_storing(core, x, y):
    core.fill(buffer := core.alloc(16, F32), 1)
    sync(core, V, MTE3)
    core.copy(y, buffer)  # first
    core.copy(core.alloc(1, F32), y[3:4])  # bug


def branches_on_a_load(core, x, y):
    core.copy(buffer := core.alloc(16, F32), x)  # first
    sync(core, MTE2, V)
    core.read(buffer[:1])  # bug


def fills_the_end_of_a_block_in_flight(core, x, y):
    buffer = core.alloc(8, F32)
    core.copy(buffer[:5], x[:5])  # first
    core.fill(buffer[5:], 0)  # bug


def loads_what_its_threads_write(core, x, y):
    core.simt_gather(y, x, np.arange(16), np.ones(16), 0)  # first
    core.copy(core.alloc(2, F32), y[:2])  # bug


def changes_its_index_afterwards(core, x, y):
    table, picked, index = core.alloc(16, F32), core.alloc(1, F32), np.array([9])
    core.fill(table, 1)
    core.barrier()
    core.gather(picked, table, index)  # first
    index[0] = 0
    core.copy(table[:8], x[:8])
    core.copy(table[8:], x[8:])  # bug


def uses_a_buffer_after_freeing_it(core, x, y):
    queue = core.queue(MTE2, MTE3, 8, F32, buffers=1)
    for start in 0, 8:
        core.copy(piece := queue.alloc(), x[start : start + 8])  # bug
        queue.enque(piece)
        queue.free(queue.deque())
        core.copy(y[start : start + 8], piece)  # first


HAZARDS = [
    (has_no_flags, (MTE2, V), "UB buffer 0", range(64)),
    (stores_too_soon, (V, MTE3), "UB buffer 0", range(16, 64)),
    (sets_too_soon, (MTE2, MTE3), "UB buffer 0", range(64)),
    (waits_the_wrong_way, (MTE2, MTE3), "UB buffer 0", range(64)),
    (chains_in_the_wrong_order, (MTE2, MTE3), "UB buffer 0", range(64)),
    (reloads_too_soon, (MTE3, MTE2), "UB buffer 0", range(32)),
    (loads_twice, (MTE2, MTE2), "UB buffer 0", range(32, 64)),
    (stores_twice, (MTE3, MTE3), "inout 0", range(24, 32)),
    (loads_what_it_is_storing, (MTE3, MTE2), "inout 0", range(12, 16)),
    (branches_on_a_load, (MTE2, S), "UB buffer 0", range(4)),
    (fills_the_end_of_a_block_in_flight, (MTE2, V), "UB buffer 0", range(20, 32)),
    (loads_what_its_threads_write, (V, MTE2), "inout 0", range(8)),
    (changes_its_index_afterwards, (V, MTE2), "UB buffer 0", range(36, 40)),
    (uses_a_buffer_after_freeing_it, (MTE3, MTE2), "UB buffer 0", range(32)),
]


@pytest.mark.parametrize(("kernel", "pipes", "memory", "where"), HAZARDS)
def test_a_hazard_shows_both_lines_and_what_would_order_them(kernel, pipes, memory, where, tensors):
    report = report_of(kernel, **tensors, pipelined=True)
    assert (report.kind, report.pipes, report.memory, report.byte_range) == ("hazard", pipes, memory, where)
    lines, start = inspect.getsourcelines(kernel)
    (first,) = [f"{__file__}:{start + n}\n    {line.strip()}\n" for n, line in enumerate(lines) if "# first" in line]
    assert first in str(report) and f"{__file__}:{report.lineno}\n" in str(report)
    src, dst = (f"Pipe.{pipe.name}" for pipe in pipes)
    assert (f"barrier({src})" if src == dst else f"wait_flag({src}, {dst})") in str(report)
    assert pickle.loads(pickle.dumps(report)).pipes == pipes


def test_values_are_the_same_with_or_without_pipes_and_checks(tensors):
    for pipelined, sanitized in (False, True), (False, False), (True, False):
        y = tensors["inouts"][0].zero_()
        with sanitize(sanitized):
            launch(None, has_no_flags, **tensors, block_dim=1, pipelined=pipelined)
        assert torch.equal(y.cpu(), -torch.arange(16.0))


def test_a_report_points_at_a_flag_that_is_set_but_not_waited_for(tensors):
    def kernel(core, x, y):
        core.copy(buffer := core.alloc(16, F32), x)
        core.set_flag(MTE2, MTE3, 5)
        core.copy(y, buffer)  # bug

    report = report_of(kernel, **tensors, pipelined=True)
    assert f"line {report.lineno - 1} has set the flag from MTE2 to MTE3 for event 5, but no wait_flag()" in str(report)


@pytest.mark.parametrize(
    "order",
    [
        lambda core: sync(core, MTE2, MTE3),
        lambda core: sync(core, MTE2, V, Pipe.MTE1, MTE3),
        lambda core: sync(core, MTE2, S),
        lambda core: core.barrier(),
        lambda core: core.sync_all(),
    ],
    ids=["a flag", "a chain", "the scalar pipe", "a barrier", "sync_all"],
)
def test_each_way_to_order_two_pipes(order, tensors):
    def kernel(core, x, y):
        core.copy(buffer := core.alloc(16, F32), x)
        order(core)
        core.copy(y, buffer)

    with sanitize():
        launch(None, kernel, **tensors, block_dim=1, pipelined=True)
    assert tensors["inouts"][0].tolist() == list(range(16))


def test_views_that_interleave_share_no_byte(tensors):
    def kernel(core, x, y):
        buffer = core.alloc(32, F32)
        even, odd = (buffer.strided((2, 8), (16, 1), start) for start in (0, 8))
        core.copy(even, x)
        core.fill(odd, 7)
        sync(core, V, MTE3)
        core.copy(y.strided((8,), (2,)), odd[:1])
        core.copy(y.strided((8,), (2,), 1), odd[1:])

    with sanitize():
        launch(None, kernel, **tensors, block_dim=1, pipelined=True)
    assert tensors["inouts"][0].tolist() == [7] * 16


def prefetches(core, x, out, buffers):
    loads, stores = core.queue(MTE2, V, 8, F32, buffers), core.queue(V, MTE3, 8, F32, buffers)
    starts = range(8 * core.index, len(x), 8 * core.block_dim)
    for turn in range(len(starts) + buffers - 1):
        if turn < len(starts):
            core.copy(piece := loads.alloc(), x[starts[turn] :][:8])
            loads.enque(piece[:1])  # Any view stands for its buffer.
        if turn >= buffers - 1:
            core.compute(result := stores.alloc(), torch.neg, piece := loads.deque())
            loads.free(piece)
            stores.enque(result)
            core.copy(out[starts[turn - buffers + 1] :][:8], result := stores.deque())
            stores.free(result)


@pytest.mark.parametrize("buffers", [1, 2, 3])
@pytest.mark.parametrize(("pipelined", "sanitized"), [(True, True), (False, True), (True, False)])
def test_a_queue_gives_its_buffers_in_order(buffers, pipelined, sanitized, npu):
    x, out = torch.arange(160.0).to(npu), torch.empty(160, device=npu)
    with sanitize(sanitized):
        launch(None, prefetches, [x], [out], buffers, block_dim=3, pipelined=pipelined)
    assert torch.equal(out.cpu(), -torch.arange(160.0))


def test_queues_and_events_are_all_separate_flags():
    def kernel(core):
        queues = [core.queue(MTE2, V, 8, F32) for _ in range(4)]
        for event in range(4):
            core.set_flag(MTE2, V, event)
        for queue in queues:
            queue.enque(queue.alloc())
        for event in np.arange(4):
            core.wait_flag(MTE2, V, event)
        seen.extend(repr(queue) for queue in queues if queue.deque())

    seen = []
    with sanitize():
        launch(None, kernel, [], [], block_dim=1, pipelined=True)
    assert seen == ["<the queue from MTE2 to V: 1 free, 0 queued, 1 taken>"] * 4


def sets_twice(core):
    core.set_flag(V, MTE3, 2)
    core.set_flag(V, MTE3, 2)  # bug
    core.wait_flag(V, MTE3, 2)
    core.wait_flag(V, MTE3, 2)


def leaves_a_flag_set(core):  # As CANN's wide-row Pad did.
    for event in 0, 1:
        core.set_flag(V, MTE2, event)  # bug
    core.wait_flag(V, MTE2, 0)


def leaves_a_buffer_queued(core):
    queue = core.queue(MTE2, V, 8, F32)
    queue.enque(queue.alloc())  # bug


@pytest.mark.parametrize("pipelined", [False, True])
@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        (sets_twice, "V to MTE3 for event 2 is set again"),
        (leaves_a_flag_set, "V to MTE2 for event 1 is still set"),
        (leaves_a_buffer_queued, "no deque() follows"),
    ],
)
def test_a_flag_that_is_not_waited_for_is_reported_only_under_the_sanitizer(kernel, words, pipelined):
    report = report_of(kernel, pipelined=pipelined)
    assert report.kind == "flag" and words in str(report)
    with sanitize(False):
        launch(None, kernel, [], [], block_dim=2, pipelined=pipelined)


def waits_for_another_event(core):
    core.set_flag(MTE2, V, 0)
    core.wait_flag(MTE2, V, 1)  # bug


def waits_twice(core):
    sync(core, MTE2, V)
    core.wait_flag(MTE2, V)  # bug


def deques_from_an_empty_queue(core):
    queue = core.queue(MTE2, V, 8, F32)
    queue.alloc()
    queue.deque()  # bug


def never_frees(core):
    queue = core.queue(MTE2, V, 8, F32)
    for _ in range(3):
        queue.enque(queue.alloc())  # bug
        queue.deque()


@pytest.mark.parametrize("pipelined", [False, True])
@pytest.mark.parametrize("sanitized", [False, True])
@pytest.mark.parametrize("kernel", [waits_for_another_event, waits_twice, deques_from_an_empty_queue, never_frees])
def test_a_wait_that_cannot_end_is_always_an_error(kernel, sanitized, pipelined):
    report = report_of(kernel, sanitized=sanitized, pipelined=pipelined)
    assert report.kind == "deadlock" and "from MTE2 to V" in str(report)


def test_a_flag_is_one_cores_own():
    def kernel(core):
        if core.index == 0:
            core.set_flag(MTE2, V)
        else:
            core.wait_flag(MTE2, V)  # bug

    assert report_of(kernel, block_dim=2, sanitized=False).core == 1


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda core, q: core.set_flag(MTE2, V, 8), pb.ArgumentValueError, "from 0 to 7, got 8"),
        (lambda core, q: core.wait_flag(MTE2, V, -1), pb.ArgumentValueError, "from 0 to 7, got -1"),
        (lambda core, q: core.set_flag(MTE2, V, 1.0), pb.ArgumentTypeError, "must be an int"),
        (lambda core, q: core.set_flag("MTE2", V), pb.ArgumentTypeError, "from one Pipe to another"),
        (lambda core, q: core.set_flag(V, V), pb.ArgumentValueError, "got V twice; barrier"),
        (lambda core, q: core.barrier("V"), pb.ArgumentTypeError, "a Pipe or None"),
        (lambda core, q: core.queue(2, 1, 8, F32), pb.ArgumentTypeError, "from one Pipe to another"),
        (lambda core, q: core.queue(MTE2, V, 8, F32, 0), pb.ArgumentValueError, "at least 1"),
        (lambda core, q: core.queue(MTE2, V, 8, F32, "L1"), pb.ArgumentTypeError, "buffers must be an int"),
        (lambda core, q: core.queue(MTE2, V, 8.0, F32), pb.ArgumentTypeError, "count must be an int"),
        (lambda core, q: q.enque(core.alloc(8, F32)), pb.ArgumentValueError, "buffer 2 does not belong"),
        (lambda core, q: q.free(None), pb.ArgumentTypeError, "free takes a view"),
        (lambda core, q: [q.free(b) for b in [q.alloc()] * 2], pb.ArgumentValueError, "buffer 0 is already free"),
        (lambda core, q: [q.enque(b) for b in [q.alloc()] * 2], pb.ArgumentValueError, "buffer 0 is still queued"),
    ],
)
@pytest.mark.parametrize("sanitized", [False, True])
def test_misuse_is_refused_with_the_cause(misuse, error, message, sanitized):
    with sanitize(sanitized), pytest.raises(error, match=message):
        launch(None, lambda core: misuse(core, core.queue(MTE2, V, 8, F32)), [], [], block_dim=1)
