"""The plans and the rule, which need neither Triton nor a GPU."""

import math
import os

import pytest
import torch
from gpu.support import examples, pads, products, tiles, torch_pad
from hypothesis import given

from pyboost import Unsupported
from pyboost.customize.cuda import plans, rule
from pyboost.customize.strides import Layout, dense_strides
from pyboost.dispatcher.call.op import OPS


def layout(tensor):
    return Layout(tuple(tensor.shape), tensor.stride())


def dense(*shape):
    return Layout(shape, dense_strides(shape))


def test_the_kernels_are_off_unless_asked_for():
    assert ("cuda" in OPS["Pad"].kernels) == (os.environ.get("PYBOOST_TRITON") == "1")


@examples(100)
@given(products([torch.float32]))
def test_a_product_has_torchs_strides(pair):
    assert plans.plan_mul(*map(layout, pair), 4).output == layout(torch.mul(*pair))
    assert plans.plan_mul(layout(pair[0]), layout(pair[0]), 4).output == layout(pair[0] * pair[0])


@examples(60)
@given(pads(), tiles())
def test_pad_and_tile_have_torchs_strides(pad, tile):
    assert plans.plan_pad(layout(pad[0]), pad[1], 1, 1).output == layout(torch_pad(*pad))
    assert plans.plan_tile(layout(tile[0]), tile[1], 1, 1).output == layout(torch.tile(*tile))


@pytest.mark.parametrize(
    "plan",
    [
        plans.plan_pad(dense(3, 2**31 + 1), ((1, 1), (2, 0)), 1, 8),
        plans.plan_pad(Layout((9, 5), (2**33, 1)), ((0, 1), (1, -1)), 1, 8),
        plans.plan_tile(dense(70001, 3), (3, 11001), 1, 8),
        plans.plan_mul(dense(70001, 1), dense(70001), 2),
    ],
)
def test_each_launch_has_32_bit_offsets_and_together_they_cover_the_output(plan):
    end = 0
    for walk in plans.launches(plan.walk):
        assert walk.output_start == end and walk.words < 2**31 and len(walk.axes) == len(plan.walk.axes)
        assert sum(max(axis.kept - 1, 0) * max(axis.strides) for axis in walk.axes) < 2**31
        end += walk.words
    assert end * plan.word // (2 if len(plan.walk.starts) == 2 else 1) == math.prod(plan.output.shape)


def pad(input, paddings, itemsize):
    rule.check_pad(plans.plan_pad(input, paddings, itemsize, 8), itemsize)


def tile(input, dims, itemsize):
    rule.check_tile(plans.plan_tile(input, dims, itemsize, 8), itemsize)


def mul(input, other, *itemsizes):
    read = sum(math.prod(x.shape) * size for x, size in zip((input, other), itemsizes, strict=True))
    rule.check_mul(plans.plan_mul(input, other, max(itemsizes)), read, casts=len(set(itemsizes)) > 1)


@pytest.mark.parametrize(
    ("check", "args", "refusal"),
    [
        (pad, (dense(64, 256, 112, 112), ((0, 0), (0, 0), (3, 3), (3, 3)), 2), None),
        (pad, (dense(4096, 50257), ((0, 0), (0, 47)), 2), None),
        (pad, (dense(1090, 7078, 4), ((15, 22), (11, 1), (22, 5)), 1), "as fast"),  # It is nearly all padding.
        (pad, (dense(1024, 1024), ((1, 1), (1, 1)), 4), "as fast"),
        (pad, (Layout((12000, 12000), (1, 12000)), ((1, 1), (1, 1)), 4), "gaps"),
        (pad, (dense(*[16] * 7), ((1, 1),) * 7, 8), "more than 6 axes"),
        (tile, (dense(4_000_001, 5), (4, 3), 1), None),
        (tile, (dense(12000, 12000), (1, 1), 4), "as fast"),
        (tile, (dense(12000, 12000), (2**20, 2**20), 4), "too large"),
        (mul, (dense(32, 2048, 4096), dense(4096), 2, 2), None),
        (mul, (dense(12000, 12000), dense(12000, 12000), 2, 4), None),
        (mul, (dense(12000, 12000), dense(12000, 12000), 4, 4), "as fast"),
    ],
)
def test_the_rule_leaves_to_torch_what_a_kernel_would_not_win(check, args, refusal):
    if refusal is None:
        assert check(*args) is None
    else:
        with pytest.raises(Unsupported, match=refusal):
            check(*args)
