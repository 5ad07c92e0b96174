"""Plans against CANN's own host tiling. Nothing here runs a kernel."""

import tracemalloc
from math import prod

import pytest
import torch
from npusim.support import cann_rows

import pyboost as pb
from pyboost.npusim import Chip, TilingKey, current_chip, plan_pad, plan_tile, use_chip

PLANNERS = {"pad": plan_pad, "tile": plan_tile}


@pytest.mark.parametrize("op", PLANNERS)
def test_every_row_equals_cann(op):
    rows = list(cann_rows(op))
    plans = [PLANNERS[op](*call) for call, _ in rows]
    assert len(rows) >= 300
    assert [(p.tiling_key, p.block_dim, p.workspace) for p in plans] == [figures for _, figures in rows]


def test_the_keys_are_exactly_canns():
    assert set(TilingKey) == {key for op in PLANNERS for _, (key, _, _) in cann_rows(op)}
    assert len(TilingKey) == 27


@pytest.mark.parametrize("op", PLANNERS)
def test_every_plan_fits_the_chip_and_shares_out_the_whole_output(op):
    for call, _ in cann_rows(op):
        plan, chip = PLANNERS[op](*call), call[-1]
        assert plan.block_dim <= chip.core_num
        assert plan.ub_bytes <= chip.ub_size + plan.ub_slack
        assert sum(plan.loads) == prod(plan.output_shape)
        assert not any(plan.loads[chip.core_num - plan.idle_cores :])


def test_a_buffered_plan_in_full():
    plan = plan_pad((1239, 1025), torch.bool, [(20, 25), (10, 18)])
    assert plan.tiling_key is TilingKey.PAD_WIDE_ROWS_2D
    assert (plan.input_shape, plan.output_shape) == ((1239, 1025), (1284, 1053))
    # 62 rows at a pitch of 1056 B fit 64 KiB, and 1284 rows make 21 such pieces.
    assert (plan.ub_split, plan.piece_count, plan.block_dim, plan.idle_cores) == ((0, 62), 21, 21, 43)
    assert plan.ub_buffers == (63 * 1056,) * 2
    assert (plan.shares[20], plan.loads[20]) == (range(20, 21), 44 * 1053)


def test_unpadded_axes_collapse_and_tile_axes_alternate():
    plan = plan_pad((2, 3, 4, 5), "int8", [(1, 0), (0, 0), (0, 2), (0, 0)])
    assert (plan.input_shape, plan.output_shape) == ((6, 20), (9, 30))
    plan = plan_tile((2, 3, 1, 1000, 1, 1), "float32", (2, 3, 1, 1, 2, 2))
    assert (plan.input_shape, plan.output_shape) == ((1, 2, 1, 3000, 1), (2, 2, 3, 3000, 4))


@pytest.mark.parametrize(("rank", "threads"), [(5, 2048), (6, 1024), (7, 1024), (8, 256)])
def test_64_bit_indices_start_at_2_to_the_31_and_cost_threads(rank, threads):
    def plan(extent):
        return plan_pad((extent, *[1] * (rank - 1)), torch.int8, [(-9, 0)] + [(1, -1)] * (rank - 1))

    assert (plan(2**31 - 1).tiling_key, plan(2**31 - 1).threads) == (20000, 2048)
    assert (plan(2**31).tiling_key, plan(2**31).threads, plan(2**31).block_dim) == (20001, threads, 64)


@pytest.mark.parametrize(
    ("shape", "paddings", "axis"),
    [
        ((64, 2, 2, 200), [(-1, 0)] * 4, 0),
        ((64, 2**25, 2, 200), [(-1, 0), (2 - 2**25, 0), (-1, 0), (-1, 0)], 1),
        ((64, 3, 2**25, 200), [(-1, 0), (-1, 0), (2 - 2**25, 0), (-1, 0)], 2),
        ((64, 3, 3, 2**32), [(-1, 0), (-1, 0), (-1, 0), (200 - 2**32, 0)], 3),
    ],
)
def test_a_burst_crop_gives_up_the_axes_whose_strides_overflow(shape, paddings, axis):
    assert plan_pad(shape, torch.int8, paddings).ub_split.axis == axis


def test_fewer_multiples_than_axes_are_left_padded():
    assert plan_tile((2, 3, 4), torch.int8, (5, 6)) == plan_tile((2, 3, 4), torch.int8, (1, 5, 6))


@pytest.mark.parametrize(
    ("op", "amounts"),
    [("pad", [(1, 1)] * 3), ("pad", [(-1, 1)] * 3), ("pad", [(-1, -1)] * 3), ("tile", (2, 3, 2))],
)
def test_planning_takes_no_memory_in_proportion_to_the_tensor(op, amounts):
    tracemalloc.start()
    try:
        plan = PLANNERS[op]((10**6, 10**6, 10**5), torch.float32, amounts)
        assert sum(plan.loads) >= 10**16 and plan.piece_count >= 10**11 and plan.bytes_read >= 10**16
        assert plan.piece_at(10**16).start <= 10**16
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_plans_are_for_the_current_chip_unless_given_one():
    small = Chip(2, 65536)
    with use_chip(small):
        assert plan_tile((1000,), torch.int8, (1000,)).chip == small
        assert plan_pad((9,), torch.int8, [(1, 1)], Chip(5)).block_dim == 5
    assert current_chip() == Chip(64, 245760)


@pytest.mark.parametrize(
    ("op", "args", "error", "message"),
    [
        ("pad", ((), "int8", []), ValueError, "Pad: .*ranks 1 to 8"),
        ("pad", ((1,) * 9, "int8", [(0, 1)] * 9), ValueError, "ranks 1 to 8"),
        ("pad", ((3, 5), "int8", [(1, 1)] * 3), ValueError, "3 pairs, but input has rank 2"),
        ("pad", ((3, 5), "int8", [1, 1, 2, 2]), TypeError, "pair of ints per axis"),
        ("pad", ((3,), "int8", [(1, 2, 3)]), TypeError, "pair of ints per axis"),
        ("pad", ((3,), "int8", [(-4, 9)]), ValueError, "crop more than there is"),
        ("pad", ((3,), "int8", [(-2, -2)]), ValueError, "crop more than there is"),
        ("pad", ((-1,), "int8", [(1, 1)]), ValueError, "no negative number"),
        ("pad", ((2.5,), "int8", [(1, 1)]), TypeError, "shape must be a sequence of ints"),
        ("pad", ((3,), "int8", [(2**63, 1)]), ValueError, "too many elements"),
        ("pad", ((3,), "pi", [(1, 1)]), TypeError, "dtype must be"),
        ("pad", ((3,), "int8", [(1, 1)], 64), TypeError, "chip must be a Chip"),
        ("tile", ((3,), torch.complex128, (2,)), ValueError, "Tile: .*at most 8 bytes"),
        ("tile", ((3,), "int8", (-2,)), ValueError, "multiples must hold no negative"),
        ("tile", ((3,), "int8", (0,)), ValueError, "empty result"),
        ("tile", ((3,), "int8", (1,) * 9), ValueError, "ranks up to 8"),
        ("tile", ((2**40,), "int8", (2**40,)), ValueError, "too many elements"),
    ],
)
def test_bad_calls_are_refused(op, args, error, message):
    with pytest.raises(error, match=message) as caught:
        PLANNERS[op](*args)
    assert isinstance(caught.value, pb.PyboostError)


@pytest.mark.parametrize("args", [(0,), (129,), (2.0,), (64, 1024), (64, 245761), (64, 1 << 20)])
def test_a_chip_outside_the_known_rules_is_refused(args):
    with pytest.raises(pb.PyboostError, match="core_num" if len(args) == 1 else "ub_size"):
        Chip(*args)
