"""Every kernel of Pad and Tile, run under the sanitizer and held to numpy."""

from collections import defaultdict
from math import prod

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from npusim.support import BY_SIZE, call, cann_rows, run_as_planned

from pyboost.devices.npusim import shadow
from pyboost.npusim import Chip, TilingKey, plan_pad, plan_tile

PLANNERS = {"pad": plan_pad, "tile": plan_tile}


def cost(op, *args):
    """Roughly, in bytes: a piece costs about as much as moving 16 KB, and a step of SIMT threads 64 KB."""
    plan = PLANNERS[op](*args)
    per_piece = 16_000 if plan.ub_buffers else 64_000
    return prod(plan.input_shape) * plan.itemsize + plan.bytes_written + per_piece * plan.piece_count


CALLS = defaultdict(list)
for _op in PLANNERS:
    for _args, (_key, _, _) in cann_rows(_op):
        CALLS[_key].append((_op, *_args))
for _calls in CALLS.values():
    _calls.sort(key=lambda each: cost(*each))

QUICK = 6
RUNNABLE = [key for key in TilingKey if key is not TilingKey.PAD_SIMT_64BIT]

UPSTREAM = [
    ("pad", (55,), torch.float32, [(4, 1)], 20000),
    ("pad", (1991203,), torch.float32, [(9, 17)], 30010),
    ("pad", (1239, 1025), torch.bool, [(20, 25), (10, 18)], 30021),
    ("pad", (109, 7078, 4), torch.int8, [(15, 22), (11, 1), (22, 5)], 30023),
    ("pad", (70, 73, 74, 69), torch.float16, [(5, 3), (4, 4), (4, 4), (5, 4)], 30031),
    ("pad", (4, 45, 42, 21), torch.bool, [(24, 14), (6, 17), (6, 7), (15, 17)], 30033),
    ("tile", (2, 3, 1, 1000, 1, 1), torch.float32, (2, 3, 1, 1, 2, 2), 11000),
]


@pytest.mark.parametrize(("op", "shape", "dtype", "amounts", "key"), UPSTREAM)
def test_canns_unit_test_cases_at_full_size(op, shape, dtype, amounts, key, npu):
    plan = run_as_planned(op, shape, dtype, amounts, Chip(), npu)
    assert (plan.tiling_key, plan.workspace) == (key, 16777216)


@pytest.mark.parametrize("key", RUNNABLE, ids=lambda key: key.name)
def test_each_key_equals_numpy(key, npu):
    for each in CALLS[key][:QUICK]:
        assert run_as_planned(*each, npu).tiling_key is key


@pytest.mark.sweep
@pytest.mark.parametrize("key", RUNNABLE, ids=lambda key: key.name)
def test_each_key_equals_numpy_on_the_larger_rows(key, npu):
    for each in CALLS[key][QUICK:]:
        if cost(*each) < 4e8:
            assert run_as_planned(*each, npu).tiling_key is key


def test_the_empty_crop_has_a_plan_with_no_work():
    plan = plan_pad((3, 4), torch.int8, [(-3, 0), (0, -1)])
    assert (plan.tiling_key, plan.idle_cores, plan.piece_count) == (10200, 64, 0)


def test_64_bit_simt_reaches_past_2_to_the_31(npu):
    x = torch.empty(2**31 + 3, dtype=torch.int8, device=npu)  # The host backs only the page that is written.
    x[-4:] = torch.tensor([1, 2, 3, 4], dtype=torch.int8)
    result, event = call("pad", x, [(1 - 2**31, 2)], 9)
    assert (result.tolist(), event.tiling_key) == ([1, 2, 3, 4, 9, 9], 20001)


def test_a_row_that_fits_the_buffer_while_its_pitch_does_not(npu):
    # CANN's factor is 0 here, and its kernel divides by it.
    plan = run_as_planned("tile", (24, 4169), torch.int64, (1, 48), Chip(72, 253952), npu)
    assert 4169 < plan.buffer_length < 4172
    assert (plan.tiling_key, plan.ub_split.factor) == (11001, 1)


def test_wide_rows_are_cut_when_a_small_ub_cannot_hold_their_spare_slot(npu):
    plan = run_as_planned("pad", (9, 4000), torch.float32, [(1, 1), (3, 5)], Chip(4, 65536), npu)
    assert (plan.tiling_key, plan.ub_split) == (30010, (1, 1002))


@pytest.mark.parametrize(
    ("shape", "dtype", "paddings", "key", "excess"),
    [
        ((4000, 12), torch.uint8, [(1, 1), (2, 2)], 30022, 768),
        ((4000, 2), torch.uint8, [(1, 1), (7, 7)], 30023, 768),
        ((9000, 8), torch.int16, [(-1, 0), (-1, -6)], 10300, 224),
    ],
)
def test_canns_own_plans_may_use_their_slack(shape, dtype, paddings, key, excess, npu):
    plan = run_as_planned("pad", shape, dtype, paddings, Chip(1, 65536), npu)
    assert plan.tiling_key == key
    assert 65536 < plan.ub_bytes <= 65536 + plan.ub_slack
    assert plan.ub_bytes - 65536 >= excess - 64


@pytest.mark.parametrize("key", [key for key in RUNNABLE if key != 10200], ids=lambda key: key.name)
def test_the_plans_pieces_are_what_the_cores_write(key, npu, monkeypatch):
    writers = []
    monkeypatch.setattr(shadow, "check_all_written", lambda output, _: writers.append(output.marks - 1))
    plan = run_as_planned(*CALLS[key][QUICK - 1], npu)
    (writer,) = writers
    pieces = [plan.piece_at(0)]
    while pieces[-1].stop < len(writer):
        pieces.append(plan.piece_at(pieces[-1].stop))
    assert len(pieces) == plan.piece_count
    assert np.array_equal(np.repeat([p.core for p in pieces], [p.stop - p.start for p in pieces]), writer)
    assert plan.loads == tuple(np.bincount(writer, minlength=plan.block_dim))


chips = st.builds(
    Chip,
    st.sampled_from([1, 2, 3, 64]) | st.integers(1, 128),
    (st.sampled_from([64, 240]) | st.integers(64, 512)).map(lambda kib: kib * 1024),
)


@st.composite
def shapes(draw, most):
    """The extents share a budget of elements, so that any rank can have a long axis."""
    shape, left = [], draw(st.sampled_from([most // 1000, most // 30, most]))
    for _ in range(draw(st.integers(1, 8))):
        shape.append(draw(st.integers(1, min(left, draw(st.sampled_from([4, 40, 400, most]))))))
        left //= shape[-1]
    return draw(st.permutations(shape))


@st.composite
def pad_calls(draw):
    shape, (crop, grow) = draw(shapes(300_000)), draw(st.sampled_from([(0, 1), (0, 1), (1, 0), (1, 1)]))
    paddings = []
    for extent in shape:
        most = grow * draw(st.sampled_from([1, 5, 40]))
        before = draw(st.integers(-crop * (extent // 2), most))
        paddings.append((before, draw(st.integers(-crop * ((extent - 1) // 2), most))))
    return "pad", shape, draw(st.sampled_from(list(BY_SIZE.values()))), paddings, draw(chips)


@st.composite
def tile_calls(draw):
    dtype = draw(st.sampled_from([*BY_SIZE.values(), torch.complex64, torch.bfloat16]))
    return "tile", draw(shapes(30_000)), dtype, draw(shapes(3_000)), draw(chips)


@settings(max_examples=150)
@given(pad_calls() | tile_calls())
def test_any_call_on_any_chip_equals_numpy(npu, each):
    assume(cost(*each) < 6e6)
    run_as_planned(*each, npu)


@pytest.mark.sweep
@settings(max_examples=1500)
@given(pad_calls() | tile_calls())
@pytest.mark.long
def test_many_more_calls_equal_numpy(npu, each):
    assume(cost(*each) < 3e7)
    run_as_planned(*each, npu)
