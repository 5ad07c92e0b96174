"""Kernels that the chip has no way to run. In each, the guilty line ends in `# bug`."""

from itertools import permutations

import numpy as np
import pytest
import torch
from npusim.support import report_of

import pyboost as pb
from pyboost.npusim import Pipe, launch, sanitize

F32, V, MTE2 = torch.float32, Pipe.V, Pipe.MTE2
WITHOUT_FLAGS = {"S MTE1", "S M", "S FIX", "V FIX", "MTE3 M", "MTE3 FIX", "MTE1 S", "M MTE3", "FIX V"}

pytestmark = pytest.mark.usefixtures("npu")
both_ways = pytest.mark.parametrize("sanitized", [False, True])


def run(kernel, *args, **options):
    with sanitize():
        launch(None, kernel, [], [], *args, block_dim=1, **options)


def on_a_buffer(core, operation):
    core.fill(buffer := core.alloc(16, F32), 1)
    operation(core, buffer)


@both_ways
@pytest.mark.parametrize(
    ("operation", "shared"),
    [
        (lambda core, b: core.compute(b[1:9], torch.neg, b[:8]), range(4, 32)),  # bug
        (lambda core, b: core.compute(b[:8], torch.add, b[:8], b[4:12]), range(16, 32)),  # bug
        (lambda core, b: core.compute(b[:1], torch.sum, b), range(4)),  # bug
        (lambda core, b: core.compute(b, torch.sub, b, b.strided((16,), (0,), 2)), range(8, 12)),  # bug
        (lambda core, b: core.move(b[:8], b[1:9]), range(4, 32)),  # bug
        (lambda core, b: core.move(b, b.strided((4, 4), (1, 4))), range(64)),  # bug
        (lambda core, b: core.gather(b[:2], b, np.array([1, 0])), range(8)),  # bug
        (lambda core, b: core.scatter(b, b.strided((1, 4), (4, 1), 4), np.array([1])), range(16, 20)),  # bug
    ],
)
def test_operands_may_not_overlap_in_part(operation, shared, sanitized):
    report = report_of(on_a_buffer, (), (), operation, sanitized=sanitized)
    assert (report.kind, report.memory, report.byte_range) == ("overlap", "UB buffer 0", shared)


@pytest.mark.parametrize(
    "operation",
    [
        lambda core, b: core.compute(b[:8], torch.add, b[:8], b[8:]),
        lambda core, b: core.compute(b, torch.neg, b.strided((4, 4), (4, 1))),
        lambda core, b: core.compute(b[8:], torch.add, b[:8], b[:8]),
        lambda core, b: core.compute(b[12:], torch.add, b[:4], b[1:5]),
        lambda core, b: core.move(b.strided((8,), (2,)), b.strided((8,), (2,), 1)),
        lambda core, b: core.gather(b[:2], b, np.array([9, 2])),
        lambda core, b: core.scatter(b, b[:2], np.array([9, 2])),
    ],
)
def test_operands_may_be_the_same_or_apart(operation):
    run(on_a_buffer, operation)


def test_no_thread_may_read_what_another_writes(npu):
    def kernel(core, x, index):
        core.simt_gather(x[:3], x, np.array(index), np.array([True, False, True]), 9)  # bug

    x = torch.arange(5.0).to(npu)
    assert report_of(kernel, (), (), [1, 0, 4], inouts=[x]).kind == "overlap"
    run(kernel, [0, 0, 4], inouts=[x])
    assert x.tolist() == [0, 9, 4, 3, 4]


def holds_events(core, flags, queued, flags_first):
    queues = [core.queue(MTE2, V, 8, F32, buffers=5) for _ in range(2)]
    takes = [lambda event=event: core.set_flag(MTE2, V, event) for event in range(flags)]  # bug
    takes += [lambda queue=queues[n % 2]: queue.enque(queue.alloc()) for n in range(queued)]  # bug
    for take in takes if flags_first else takes[::-1]:
        take()
    for event in range(flags):
        core.wait_flag(MTE2, V, event)
    for n in range(queued):
        queues[n % 2].free(queues[n % 2].deque())


@both_ways
@pytest.mark.parametrize("flags_first", [False, True])
@pytest.mark.parametrize("flags", [0, 3, 8])
def test_flags_and_queues_share_eight_events(flags, flags_first, sanitized):
    run(holds_events, flags, 8 - flags, flags_first)
    report = report_of(holds_events, (), (), flags, 9 - flags, flags_first, sanitized=sanitized)
    assert report.kind == "overflow" and "from MTE2 to V, but all 8 are in use" in str(report)


@both_ways
def test_a_freed_buffer_holds_an_event_until_it_is_taken_again(sanitized):
    def kernel(core, buffers):
        queue = core.queue(MTE2, V, 8, F32, buffers)
        for _ in range(30):
            queue.enque(queue.alloc())
            queue.free(queue.deque())  # bug

    run(kernel, 8)
    assert "free() needs an event from V to MTE2" in str(report_of(kernel, (), (), 9, sanitized=sanitized))


def test_nine_pairs_of_pipes_have_no_flags_and_a_queue_needs_them_both_ways():
    def refused(kernel):
        found = set()
        for src, dst in permutations(Pipe, 2):
            try:
                run(kernel, src, dst)
            except pb.ArgumentValueError as error:
                assert "the chip has none" in str(error)
                found.add(f"{src.name} {dst.name}")
        return found

    def signal(core, src, dst):
        core.set_flag(src, dst)
        core.wait_flag(src, dst)

    def queue(core, src, dst):
        core.queue(src, dst, 8, F32)

    assert refused(signal) == WITHOUT_FLAGS
    assert refused(queue) == WITHOUT_FLAGS | {" ".join(pair.split()[::-1]) for pair in WITHOUT_FLAGS}


def test_the_scalar_pipe_has_no_barrier():
    with pytest.raises(pb.ArgumentValueError, match=r"does not take Pipe\.S"):
        run(lambda core: core.barrier(Pipe.S))


def test_a_hazard_between_pipes_without_flags_advises_a_barrier(npu):
    def kernel(core, x):
        core.fill(ones := core.alloc(8, F32), 1)
        a, b, sums = (core.alloc(1, F32, memory).strided((1, 1), (1, 1)) for memory in ("L0A", "L0B", "L0C"))
        core.copy(staged := core.alloc(1, F32, "L1"), x)
        for operand in a, b:
            core.barrier()
            core.copy(operand, staged)
        core.barrier()
        core.matmul(sums, a, b)
        core.barrier()
        core.copy(x, ones[:1])
        core.copy(x, sums)  # bug

    message = str(report_of(kernel, inouts=[torch.ones(1).to(npu)], pipelined=True))
    assert "barrier()" in message and "set_flag" not in message


@both_ways
def test_a_core_has_64_buffers(sanitized):
    def kernel(core, count):
        core.queue(MTE2, V, 8, F32, buffers=4)
        for number in range(4, count):
            core.alloc(8, F32, "L1" if number % 2 else "UB")  # bug

    launch(None, kernel, [], [], 64, block_dim=2)
    report = report_of(kernel, (), (), 65, sanitized=sanitized)
    assert report.kind == "overflow" and "64 buffers at most" in str(report)


@pytest.mark.parametrize("axis", range(3))
def test_a_product_has_extents_up_to_4095(axis):
    def kernel(core, extent):
        m, k, n = (extent if each == axis else 1 for each in range(3))
        shapes = {"L0C": (m, n), "L0A": (m, k), "L0B": (k, n)}
        core.matmul(*(core.alloc(r * c, F32, name).strided((r, c), (c, 1)) for name, (r, c) in shapes.items()))

    with sanitize(False):
        launch(None, kernel, [], [], 4095, block_dim=1)
        with pytest.raises(pb.ArgumentValueError, match="up to 4095"):
            launch(None, kernel, [], [], 4096, block_dim=1)
