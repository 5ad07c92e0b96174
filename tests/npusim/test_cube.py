"""The cube and its memories, as a kernel's author uses and misuses them."""

import numpy as np
import pytest
import torch
from npusim.support import report_of
from torch import bfloat16, float16, float32, int8, int32

import pyboost as pb
from pyboost.npusim import Pipe, launch, sanitize


def matrix(core, memory, rows, columns, dtype=float16):
    return core.alloc(rows * columns, dtype, memory).strided((rows, columns), (columns, 1))


def staged(core, source, memory, *shape):
    core.copy(in_l1 := core.alloc(len(source), source.dtype, "L1"), source)
    core.barrier()
    core.copy(in_l0 := matrix(core, memory, *shape, source.dtype), in_l1)
    core.barrier()
    return in_l0


def multiplies_twice(core, a, b, out, m, n, wide, barrier=True, atomic=None):
    x, y = staged(core, a, "L0A", m, len(a) // m), staged(core, b, "L0B", len(b) // n, n)
    core.matmul(total := matrix(core, "L0C", m, n, wide), x, y)
    if barrier:
        core.barrier(Pipe.M)
    core.matmul(total, x, y, accumulate=True)  # bug
    core.barrier()
    core.copy(out, total, atomic)


@pytest.mark.parametrize(
    ("dtype", "wide", "out_dtype"),
    [
        (float16, float32, float32),
        (float16, float32, float16),
        (bfloat16, float32, float32),
        (float32, float32, bfloat16),
        (int8, int32, int32),
    ],
    ids=str,
)
def test_products_are_summed_in_the_wide_type_and_cast_on_the_way_out(dtype, wide, out_dtype, npu):
    rng = np.random.default_rng(0)
    a, b = rng.integers(-25, 26, (5, 301)), rng.integers(-25, 26, (301, 7))  # Only the wide type holds the sums.
    inputs, out = (
        [torch.tensor(each, dtype=dtype).to(npu) for each in (a, b)],
        torch.empty(5, 7, dtype=out_dtype).to(npu),
    )
    with sanitize(), torch.autocast("cpu"):
        launch(None, multiplies_twice, inputs, [out], 5, 7, wide, block_dim=1, pipelined=True)
    assert torch.equal(out.cpu(), torch.tensor(2 * a @ b).to(out_dtype))


def test_cores_may_add_their_products_into_one_result(npu):
    ones, total = torch.ones(2, 2).to(npu), torch.ones(4, dtype=float16).to(npu)
    with sanitize():
        launch(None, multiplies_twice, [ones, ones], [], 2, 2, float32, True, "add", inouts=[total], block_dim=3)
    assert total.tolist() == [13] * 4


@pytest.mark.parametrize(("m", "n", "is_ordered"), [(16, 16, False), (48, 48, False), (32, 79, False), (32, 80, True)])
def test_small_products_need_a_barrier_between_them(m, n, is_ordered, npu):
    tensors = [torch.ones(m, 1).to(npu), torch.ones(1, n).to(npu)], [torch.empty(m, n, device=npu)]
    if is_ordered:
        with sanitize():
            launch(None, multiplies_twice, *tensors, m, n, float32, False, block_dim=1, pipelined=True)
        assert tensors[1][0].unique().tolist() == [2]
    else:
        report = report_of(multiplies_twice, *tensors, m, n, float32, False, pipelined=True)
        assert (report.pipes, report.memory) == ((Pipe.M, Pipe.M), "L0C buffer 0") and "barrier(Pipe.M)" in str(report)


@pytest.mark.parametrize(
    ("skipped", "pipes"), [(0, (Pipe.MTE2, Pipe.MTE1)), (1, (Pipe.MTE1, Pipe.M)), (2, (Pipe.M, Pipe.FIX))]
)
def test_each_stage_runs_on_its_own_pipe(skipped, pipes, npu):
    def kernel(core, x, out):
        l1, a, b = (matrix(core, memory, 1, 1) for memory in ("L1", "L0A", "L0B"))
        total = matrix(core, "L0C", 1, 1, float32)
        stages = [[(core.copy, l1, x)], [(core.copy, a, l1), (core.copy, b, l1)], [(core.matmul, total, a, b)]]
        for number, stage in enumerate([*stages, [(core.copy, out, total)]]):
            for operation, *operands in stage:
                operation(*operands)  # bug
            if number != skipped:
                core.barrier()

    x = torch.ones(1, dtype=float16).to(npu)
    assert report_of(kernel, [x], [torch.empty_like(x)], pipelined=True).pipes == pipes


@pytest.mark.parametrize("sanitized", [False, True])
@pytest.mark.parametrize(
    ("memory", "size", "unit"), [("L1", 524288, 32), ("L0A", 65536, 512), ("L0B", 65536, 512), ("L0C", 262144, 1024)]
)
def test_each_memory_has_its_own_size_and_unit(memory, size, unit, sanitized):
    def kernel(core):
        core.alloc(245760, int8)
        core.alloc(1, int8, memory)
        core.alloc(size - unit, int8, memory)
        core.alloc(1, int8, memory)  # bug

    report = report_of(kernel, sanitized=sanitized)
    assert (report.kind, report.memory, report.byte_range) == ("overflow", memory, range(size, size + unit))


def test_accumulating_into_a_fresh_buffer_reads_what_was_never_written(npu):
    def kernel(core, x):
        a, b = staged(core, x, "L0A", 1, 1), staged(core, x, "L0B", 1, 1)
        core.matmul(matrix(core, "L0C", 1, 1, float32), a, b, accumulate=True)  # bug

    report = report_of(kernel, [torch.ones(1).to(npu)])
    assert (report.kind, report.memory) == ("uninitialized", "L0C buffer 0")


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda core, c, a, b: core.matmul(c, b, a), ValueError, "view of L0A, but L0B buffer 0 is in L0B"),
        (lambda core, c, a, b: core.matmul(matrix(core, "UB", 2, 4, float32), a, b), ValueError, "view of L0C"),
        (lambda core, c, a, b: core.matmul(c, a, torch.ones(3, 4)), TypeError, "takes views"),
        (lambda core, c, a, b: core.matmul(c[:1], a, b), ValueError, r"got \(1, 4\), \(2, 3\) and \(3, 4\)"),
        (lambda core, c, a, b: core.matmul(c, a, b[:2]), ValueError, "takes shapes"),
        (lambda core, c, a, b: core.matmul(c, a.strided((6,), (1,)), b), ValueError, "takes shapes"),
        (lambda core, c, a, b: core.matmul(matrix(core, "L0C", 2, 4), a, b), TypeError, "into torch.float16"),
        (lambda core, c, a, b: core.matmul(c, a, matrix(core, "L0B", 3, 4, bfloat16)), TypeError, "torch.bfloat16"),
        (lambda core, c, a, b: core.copy(a, matrix(core, "UB", 2, 3)), ValueError, "L0A buffer 0 from UB buffer 0"),
        (lambda core, c, a, b: core.copy(matrix(core, "UB", 2, 4), c), ValueError, "UB buffer 0 from L0C buffer 0"),
        (lambda core, c, a, b: core.copy(a, matrix(core, "L1", 2, 3, float32)), TypeError, "cannot convert"),
        (lambda core, c, a, b: core.fill(c, 0), ValueError, "needs a view of the UB"),
        (lambda core, c, a, b: core.read(c), ValueError, "needs a view of the UB"),
        (lambda core, c, a, b: core.alloc(1, float32, "GM"), ValueError, "one of UB, L1, L0A, L0B, L0C, got 'GM'"),
    ],
)
def test_misuse_is_refused_with_the_cause(misuse, error, message):
    def kernel(core):
        misuse(core, matrix(core, "L0C", 2, 4, float32), matrix(core, "L0A", 2, 3), matrix(core, "L0B", 3, 4))

    with pytest.raises(error, match=f"^kernel: .*{message}") as caught:
        launch(None, kernel, [], [], block_dim=1)
    assert isinstance(caught.value, pb.PyboostError)
