"""A planted bug for each kind of report. In each kernel, the guilty line ends in `# bug`."""

import linecache
import pickle

import numpy as np
import pytest
import torch
from npusim.support import runner

import pyboost as pb
from pyboost.customize.npusim.pad import kernels as pad_kernels
from pyboost.npusim import Chip, Core, NpuSim, SanitizerError, launch, sanitize, use_chip

F32 = torch.float32


@pytest.fixture
def run(npu):
    """Launches a kernel on two cores, over an input and an output of 64 floats."""

    def run(kernel, **options):
        x, out = torch.arange(64.0).to(npu), torch.zeros(64).to(npu)
        launch(runner(npu), kernel, [x], [out], block_dim=2, tiling_key=7, **options)
        return out.cpu()

    return run


def correct(core, x, out):
    mine, buffer = slice(32 * core.index, 32 * core.index + 32), core.alloc(32, F32)
    core.copy(buffer, x[mine])
    core.copy(out[mine], buffer)


def overflows_the_ub(core, x, out):
    core.alloc(1, F32)  # A whole block.
    core.alloc(245760 // 4 - 7, F32)  # bug


def reads_past_the_input(core, x, out):
    core.copy(core.alloc(40, F32), x[32 * core.index : 32 * core.index + 40])  # bug


def reads_before_the_input(core, x, out):
    core.copy(core.alloc(8, F32), x[-8:0])  # bug


def strides_out_of_a_buffer(core, x, out):
    core.alloc(16, F32).strided((2, 4), (13, 1))  # bug


def strides_over_an_empty_view(core, x, out):
    x[64:].strided((2,), (1,))  # bug


def gathers_from_outside(core, x, out):
    buffer = core.alloc(8, F32)
    core.gather(core.alloc(2, F32), buffer, np.array([0, 8]))  # bug


def scatters_by_a_negative_index(core, x, out):
    buffer = core.alloc(16, F32)
    core.scatter(buffer[8:], buffer[:2], np.array([0, -1], np.int16))  # bug


def scatters_a_row_over_the_end(core, x, out):
    buffer = core.alloc(8, F32)
    core.scatter(buffer, buffer.strided((2, 3), (3, 1)), np.array([0, 6]))  # bug


def has_a_thread_read_outside(core, x, out):
    core.simt_gather(out[:2], x, np.array([99, 64]), np.array([False, True]), 0)  # bug


def writes_its_input(core, x, out):
    core.copy(x[2:4], core.alloc(2, F32))  # bug


def keeps_another_cores_buffer(core, x, out, kept=[]):  # noqa: B006
    if core.index == 0:
        kept[:] = [core.alloc(8, F32)]
    core.fill(kept[0], 1)  # bug


def lands_off_a_block(core, x, out):
    core.copy(core.alloc(16, F32)[3:7], x[:4])  # bug


def leaves_from_off_a_block(core, x, out):
    core.fill(buffer := core.alloc(16, F32), 0)
    core.copy(out[:4], buffer[1:5])  # bug


def has_a_pitch_off_a_block(core, x, out):
    core.copy(core.alloc(32, F32).strided((2, 5), (6, 1)), x[:10])  # bug


def copies_out_more_than_it_filled(core, x, out):
    buffer = core.alloc(32, F32)
    core.fill(buffer[:20], 1)
    core.copy(out[:32], buffer)  # bug


def trusts_the_rest_of_a_dma_block(core, x, out):
    core.fill(buffer := core.alloc(16, F32), 0)
    core.copy(buffer[:5], x[:5])
    core.copy(out[:16], buffer)  # bug


def gathers_a_hole(core, x, out):
    buffer, packed = core.alloc(8, F32), core.alloc(2, F32)
    core.fill(packed, 1)
    core.scatter(buffer, packed, np.array([1, 5]))
    core.gather(packed, buffer, np.array([5, 1]))
    core.gather(packed, buffer, np.array([5, 6]))  # bug


def computes_on_a_fresh_buffer(core, x, out):
    buffer = core.alloc(4, F32)
    core.compute(buffer, torch.add, buffer, 1)  # bug


def moves_a_fresh_buffer(core, x, out):
    buffer = core.alloc(8, F32)
    core.move(buffer[:4], buffer[4:])  # bug


def reads_the_output_first(core, x, out):
    core.copy(core.alloc(8, F32), out[8:16])  # bug


def overlaps_its_neighbour(core, x, out):
    core.fill(buffer := core.alloc(34, F32), 1)
    core.copy(out[30 * core.index : 30 * core.index + 34], buffer)  # bug


def reads_its_neighbours_output(core, x, out):
    correct(core, x, out)
    core.copy(core.alloc(8, F32), out[24:32])  # bug


def stops_short(core, x, out):
    core.fill(buffer := core.alloc(32 - 3 * core.index, F32), 1)
    core.copy(out[32 * core.index : 32 * core.index + len(buffer)], buffer)  # bug


def starts_late(core, x, out):
    core.fill(buffer := core.alloc(30, F32), 1)
    core.copy(out[4 + 30 * core.index : 34 + 30 * core.index], buffer)  # bug


def writes_nothing(core, x, out):  # bug
    pass


ALWAYS_CHECKED = [
    (overflows_the_ub, "overflow", 0, "the UB", range(32, 245792)),
    (reads_past_the_input, "bounds", 1, "input 0", range(128, 288)),
    (reads_before_the_input, "bounds", 0, "input 0", range(-32, 0)),
    (strides_out_of_a_buffer, "bounds", 0, "UB buffer 0", range(68)),
    (strides_over_an_empty_view, "bounds", 0, "input 0", range(256, 264)),
    (gathers_from_outside, "bounds", 0, "UB buffer 0", range(32, 36)),
    (scatters_by_a_negative_index, "bounds", 0, "UB buffer 0", range(28, 32)),
    (scatters_a_row_over_the_end, "bounds", 0, "UB buffer 0", range(24, 36)),
    (has_a_thread_read_outside, "bounds", 0, "input 0", range(256, 260)),
    (writes_its_input, "bounds", 0, "input 0", range(8, 16)),
    (keeps_another_cores_buffer, "bounds", 1, "UB buffer 0", range(32)),
]
SWITCHED = [
    (lands_off_a_block, "misaligned", 0, "UB buffer 0", range(12, 28)),
    (leaves_from_off_a_block, "misaligned", 0, "UB buffer 0", range(4, 20)),
    (has_a_pitch_off_a_block, "misaligned", 0, "UB buffer 0", range(24, 44)),
    (copies_out_more_than_it_filled, "uninitialized", 0, "UB buffer 0", range(80, 128)),
    (trusts_the_rest_of_a_dma_block, "uninitialized", 0, "UB buffer 0", range(20, 32)),
    (gathers_a_hole, "uninitialized", 0, "UB buffer 0", range(24, 28)),
    (computes_on_a_fresh_buffer, "uninitialized", 0, "UB buffer 0", range(16)),
    (moves_a_fresh_buffer, "uninitialized", 0, "UB buffer 0", range(16, 32)),
    (reads_the_output_first, "uninitialized", 0, "output 0", range(32, 64)),
    (overlaps_its_neighbour, "race", 1, "output 0", range(120, 136)),
    (reads_its_neighbours_output, "race", 1, "output 0", range(96, 128)),
    (stops_short, "unwritten", 1, "output 0", range(244, 256)),
    (starts_late, "unwritten", 0, "output 0", range(16)),
    (writes_nothing, "unwritten", 0, "output 0", range(256)),
]


@pytest.mark.parametrize(("kernel", "kind", "core", "memory", "where"), ALWAYS_CHECKED + SWITCHED)
def test_a_report_names_op_key_core_bytes_and_line(run, kernel, kind, core, memory, where):
    with sanitize(), pytest.raises(SanitizerError) as caught:
        run(kernel)
    report = caught.value
    assert (report.kind, report.core, report.memory, report.byte_range) == (kind, core, memory, where)
    line = linecache.getline(report.filename, report.lineno).strip()
    assert report.filename == __file__ and line.endswith("# bug")
    assert str(report).startswith(f"Tile: {kind}: bytes [{where.start}, {where.stop}) of {memory} ")
    assert str(report).endswith(f"key 7, core {core}, {__file__}:{report.lineno}\n    {line}")
    assert str(pickle.loads(pickle.dumps(report))) == str(report)


@pytest.mark.parametrize(("kernel", "kind"), [row[:2] for row in ALWAYS_CHECKED])
def test_capacity_and_bounds_are_checked_with_the_switch_off(run, kernel, kind):
    with sanitize(False), pytest.raises(SanitizerError, match=kind):
        run(kernel)


def reports(run, kernel):
    try:
        run(kernel)
    except SanitizerError:
        return True
    return False


def test_the_other_checks_are_off_with_the_switch(run):
    with sanitize(False):
        assert not any(reports(run, kernel) for kernel, *_ in SWITCHED)


def test_the_environment_and_the_devices_hook_are_switches_too(run, monkeypatch):
    monkeypatch.setenv("PYBOOST_SANITIZE", "1")
    assert reports(run, stops_short)
    monkeypatch.setenv("PYBOOST_SANITIZE", "0")
    assert not reports(run, stops_short)
    monkeypatch.delenv("PYBOOST_SANITIZE")
    with NpuSim().checking():
        assert reports(run, stops_short)
    assert not reports(run, stops_short)


def test_a_core_may_rewrite_and_read_back_its_own_output(run):
    def twice(core, x, out):
        correct(core, x, out)
        correct(core, out, out)

    with sanitize():
        assert torch.equal(run(twice), torch.arange(64.0))


def test_the_ub_is_the_chips_plus_the_slack(run):
    def takes(nbytes):
        return lambda core, x, out: core.alloc(nbytes, torch.uint8)

    with sanitize(False), use_chip(Chip(2, 65536)):
        assert [reports(run, takes(nbytes)) for nbytes in (65536, 65537)] == [False, True]
        run(takes(65536 + 768), ub_slack=768)
        with pytest.raises(SanitizerError, match="holds 66304"):
            run(takes(65536 + 769), ub_slack=768)


def test_a_built_in_kernel_that_skips_a_step_is_caught(npu, monkeypatch):
    fill = Core.fill

    def all_but_the_restoring_fill(core, dst, value):
        if len(dst.shape) == 1:
            fill(core, dst, value)

    monkeypatch.setattr(Core, "fill", all_but_the_restoring_fill)
    with sanitize(), pytest.raises(pb.PyboostError, match=r"(?s)^Pad: uninitialized.*key 30021") as caught:
        pb.pad(torch.ones(100, 99).to(npu), [(1, 1), (1, 1)])
    assert caught.value.filename == pad_kernels.__file__
