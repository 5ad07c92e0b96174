"""The API that kernels are written in, as a kernel's author uses and misuses it."""

import tracemalloc

import numpy as np
import pytest
import torch
from npusim.support import ROOT, assert_same_bits, bits, load, random_bits, runner
from processes import python

import pyboost as pb
from pyboost.npusim import Chip, NpuSim, launch, sanitize, use_chip

F32 = torch.float32


def run(npu, kernel, inputs, like, *args, block_dim=1):
    out = torch.empty_like(like, device=npu)
    with sanitize():
        launch(runner(npu), kernel, [x.to(npu) for x in inputs], [out], *args, block_dim=block_dim)
    return out.cpu()


def test_each_core_knows_its_place(npu):
    def kernel(core, out, scale):
        core.fill(buffer := core.alloc(1, out.dtype), scale * core.block_dim + core.index)
        core.copy(out[core.index : core.index + 1], buffer)

    assert run(npu, kernel, [], torch.empty(3, dtype=torch.int16), 100, block_dim=3).tolist() == [300, 301, 302]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.int8, torch.complex64], ids=str)
def test_compute_is_arithmetic_in_the_buffers_dtype(dtype, npu):
    def kernel(core, x, y, out):
        x, y = load(core, x), load(core, y)
        core.compute(x, torch.mul, x, y)
        core.compute(x, torch.add, x, 3)
        core.copy(out, x)

    x, y = torch.linspace(-9, 9, 50).to(dtype), torch.linspace(0, 5, 50).to(dtype)
    assert_same_bits(run(npu, kernel, [x, y], x), bits(x * y + 3))


def test_compute_reduces_and_casts(npu):
    def kernel(core, x, out):
        core.compute(total := core.alloc(1, out.dtype), torch.sum, load(core, x))
        core.copy(out, total)

    x = torch.arange(100, dtype=torch.int8)
    assert run(npu, kernel, [x], torch.empty((), dtype=torch.float64)).item() == 4950


def test_indices_can_come_from_the_data(npu):
    def kernel(core, table, index, out):
        rows = core.alloc(len(out), out.dtype)
        core.gather(rows, load(core, table), core.read(load(core, index)).numpy())
        core.copy(out, rows)

    table, index = random_bits((9,), torch.bfloat16), torch.tensor([8, 0, 3, 3], dtype=torch.int32)
    assert_same_bits(run(npu, kernel, [table, index], table[index]), bits(table[index]))


def test_the_size_of_a_buffer_can_come_from_the_data(npu):
    def kernel(core, count, out):
        core.fill(buffer := core.alloc(core.read(load(core, count))[0], out.dtype), 7)
        core.copy(out, buffer)

    assert run(npu, kernel, [torch.tensor([3])], torch.empty(3)).tolist() == [7] * 3


@pytest.mark.parametrize("step", [1, 2])
def test_a_scatter_places_elements_or_whole_rows(step, npu):
    def kernel(core, x, out):
        x, table = load(core, x), core.alloc(16, F32).strided((8,), (step,))
        core.scatter(table, x.strided((2, 3), (3, 1)), np.array([5, 1]))
        core.scatter(table, x[6:], np.array([4, 0]))
        core.move(x, table)
        core.copy(out, x)

    assert run(npu, kernel, [torch.arange(8.0)], torch.empty(8)).tolist() == [7, 3, 4, 5, 6, 0, 1, 2]


def test_a_strided_dma_transposes(npu):
    def kernel(core, x, out):
        core.copy(buffer := core.alloc(12, F32), x.strided((4, 3), (1, 4)))
        core.copy(out, buffer)

    x = torch.arange(12.0).reshape(3, 4)
    assert torch.equal(run(npu, kernel, [x], torch.empty(4, 3)), x.t())


def test_print_shows_a_core_and_the_values_in_a_view(npu, capsys):
    def kernel(core, x, out):
        core.copy(out, load(core, x))
        print(core, x[1:])

    x = torch.tensor([1, 2.5, 3], dtype=torch.bfloat16)
    run(npu, kernel, [x], x)
    assert capsys.readouterr().out == (
        "<core 0 of 1, 32 B of UB in use> "
        "<(2,) torch.bfloat16 at byte 2 of input 0: tensor([2.5000, 3.0000], dtype=torch.bfloat16)>\n"
    )


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda core, x, ub: core.copy(ub, ub), "between global memory and the UB"),
        (lambda core, x, ub: core.copy(x, x), "between global memory and the UB"),
        (lambda core, x, ub: core.copy(ub[:3], x[:4]), r"shape \(3,\) from shape \(4,\)"),
        (lambda core, x, ub: core.copy(ub[:4], x[:1]), r"shape \(4,\) from shape \(1,\)"),
        (lambda core, x, ub: core.copy(core.alloc(8, torch.int32), x), "cannot convert"),
        (lambda core, x, ub: core.copy(ub, torch.ones(8)), "takes views"),
        (lambda core, x, ub: core.copy(ub[:1], x.strided((1,) * 6, (1,) * 6)), "5 axes at most"),
        (lambda core, x, ub: core.fill(x, 0), "input 0 is in global memory"),
        (lambda core, x, ub: core.fill([0], 0), "takes views"),
        (lambda core, x, ub: core.fill(ub, b"\0"), "has 4 bytes"),
        (lambda core, x, ub: core.fill(core.alloc(1, torch.int8), 300), "300 cannot be stored"),
        (lambda core, x, ub: core.compute(ub, torch.neg, x), "input 0 is in global memory"),
        (lambda core, x, ub: core.compute(ub, torch.sum, ub), r"shape \(8,\), got shape \(\)"),
        (lambda core, x, ub: core.gather(ub, ub, np.zeros(8)), "must hold integers"),
        (lambda core, x, ub: core.gather(ub, ub, np.zeros(3, int)), "index must have shape"),
        (lambda core, x, ub: core.scatter(ub.strided((2, 4), (4, 1)), ub, np.zeros(8, int)), "1-d view"),
        (lambda core, x, ub: core.simt_gather(ub, x, np.zeros(8, int), np.ones(8), 0), "global memory"),
        (lambda core, x, ub: core.alloc(-1, F32), "must not be negative"),
        (lambda core, x, ub: core.alloc(1, torch.complex128), "at most 8 bytes"),
        (lambda core, x, ub: x[0], r"\[start:stop\]"),
        (lambda core, x, ub: x[::2], r"\[start:stop\]"),
        (lambda core, x, ub: x.strided((2,), (-1,), 4), "none negative"),
        (lambda core, x, ub: x.strided((2,), (2,)).strided((1,), (1,)), "needs a contiguous view"),
    ],
)
def test_misuse_is_refused_with_the_cause(misuse, message, npu):
    with pytest.raises(pb.PyboostError, match=message):
        run(npu, lambda core, x, out: misuse(core, x, load(core, x)), [torch.ones(8)], torch.empty(8))


def test_a_bad_launch_runs_nothing(npu):
    ran, x = [], torch.ones(2, 3).to(npu)
    for op, tensor, block_dim, message in (
        (runner(npu), x, 3, "from 1 to the 2 cores"),
        (runner(npu), x, 0, "from 1 to the 2 cores"),
        (runner(npu), x.t(), 1, "must be contiguous"),
        (runner(npu), x.cpu(), 1, "got a CPU tensor"),
        (pb.OpRunner("Tile"), x, 1, "registered for npusim"),
    ):
        with use_chip(Chip(2)), pytest.raises(pb.PyboostError, match=message):
            launch(op, lambda *args: ran.append(args), [tensor], [], block_dim=block_dim)
    assert not ran


def test_global_memory_is_bounded_and_comes_back():
    device = NpuSim(memory=1000)
    first = device.allocate(600)
    with pytest.raises(MemoryError, match="401 bytes: 600 of its 1000"):
        device.allocate(401)
    device.write(first, 597, memoryview(b"abc"))
    device.read(first, 598, out := memoryview(bytearray(2)))
    assert bytes(out) == bytes(device.host_view(first)[-2:]) == b"bc"
    del first
    assert len(device.host_view(device.allocate(1000))) == 1000
    assert device.memory.used == 0


def test_the_example_equals_torch_and_shows_a_report():
    # In a process of its own, since the kernels that it registers would stay for other tests.
    printed = python(ROOT / "examples" / "npusim_kernel.py")
    assert printed.count("equal to torch") == 2
    assert "unwritten: bytes [1190400, 1200000) of output 0" in printed


@pytest.mark.parametrize("nbytes", [1, 63, 1000, 1 << 22])
def test_a_buffer_starts_on_a_cache_line(nbytes):
    data = NpuSim().allocate(nbytes).data
    assert data.nbytes == nbytes and torch.frombuffer(data, dtype=torch.uint8).data_ptr() % 64 == 0


def test_global_memory_keeps_no_record_of_each_size():
    memory = NpuSim().memory
    tracemalloc.start()
    for nbytes in range(1, 5000):
        memory.take(nbytes)
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 100_000 and memory.used == 0
