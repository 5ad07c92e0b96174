"""The shape utilities, and how much infer knows when extents are unknown."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import pyboost as pb
from pyboost.dispatcher.infer import broadcast_shape, concat_offsets, gather_permutation

shapes = st.lists(st.integers(0, 3), max_size=4).map(tuple)


def spec(*shape, dtype=torch.float32):
    return pb.TensorSpec(shape, dtype)


@given(shapes, shapes)
def test_broadcast_shape_matches_torch(x, y):
    try:
        expected = torch.broadcast_tensors(torch.empty(x), torch.empty(y))[0].shape
    except RuntimeError:
        with pytest.raises(pb.ArgumentValueError, match="do not broadcast"):
            broadcast_shape(x, y)
    else:
        assert broadcast_shape(x, y) == expected


@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [((-1, 3), (4, 1), (4, 3)), ((-1,), (1,), (-1,)), ((-1,), (0,), (0,)), ((-1,), (-1,), (-1,)), ((-2,), (3,), (-2,))],
)
def test_broadcast_shape_with_unknowns(x, y, expected):
    assert broadcast_shape(x, y) == broadcast_shape(y, x) == expected


def test_broadcast_shape_checks_equal_shapes_too():
    with pytest.raises(pb.ArgumentValueError, match="stand alone"):
        broadcast_shape((3, -2), (3, -2))


@pytest.mark.parametrize(
    ("inputs", "axis", "expected"),
    [
        ([(2, 3), (2, 0), (2, 5)], 1, ((0, 3, 3), 8, 1)),
        ([(2, 3), (2, -1), (2, 5)], -1, ((0, 3, -1), -1, 1)),
        ([(2, -1), (4, 3)], -2, ((0, 2), 6, 0)),
        ([(2, 3), (-2,), (2, 5)], -1, ((0, 3, -1), -1, 1)),
        ([(-2,), (-2,)], 0, ((0, -1), -1, 0)),
    ],
)
def test_concat_offsets(inputs, axis, expected):
    assert concat_offsets([spec(*shape) for shape in inputs], axis) == expected


@pytest.mark.parametrize(
    ("inputs", "axis", "words"),
    [
        ([], 0, "at least one"),
        ([spec(), spec()], 0, "0-d"),
        ([spec(2), spec(2, 1)], 0, r"inputs\[1\] has shape"),
        ([spec(2), spec(2, dtype=torch.int8)], 0, "int8"),
        ([spec(-2), spec(2, 3)], 2, "from -2 to 1"),
        ([spec(1, -1), spec(1, 2), spec(1, 3)], 0, r"inputs\[2\] has shape"),
    ],
)
def test_concat_offsets_refuses(inputs, axis, words):
    with pytest.raises(pb.PyboostError, match=words):
        concat_offsets(inputs, axis)


@given(st.data())
def test_gather_permutation_puts_the_index_axes_after_the_batch(data):
    batch, before, index, after = (
        [f"{part}{n}" for n in range(data.draw(st.integers(0, 2)))] for part in ("batch", "before", "index", "after")
    )
    out = batch + before + index + after
    for axis in (len(batch + before), -1 - len(after)):
        order = gather_permutation([-1] * len(out), [-1] * len(batch + index), axis, len(batch))
        assert [out[n] for n in order] == batch + index + before + after


@pytest.mark.parametrize("args", [((-2,), (2,), 0), ((2, 2), (2,), 2), ((2, 2), (2, 2), 0, 1), ((2, 2), (2,), 1, 2)])
def test_gather_permutation_refuses(args):
    with pytest.raises(pb.ArgumentValueError):
        gather_permutation(*args)


def index(*shape):
    return spec(*shape, dtype=torch.int64)


@pytest.mark.parametrize(
    ("name", "args", "expected"),
    [
        ("DivMod", (spec(-1, 3), spec(4, 1)), [(4, 3)]),
        ("SumExt", (spec(-1, 3, 2), 1, True), [(-1, 1, 2)]),
        ("SumExt", (spec(-2),), [()]),
        ("MeanExt", (spec(-2), 0), [(-2,)]),
        ("MatMulExt", (spec(-1, 2, -1), spec(3, 4)), [(-1, 2, 4)]),
        ("MatMul", (spec(-2), spec(5, 3), False, True), [(-1, 5)]),
        ("GroupedMatmul", ([spec(-1, 3)], [spec(-1, 3, 4)], *[None] * 5, index(2), 3, 0), [(-1, 4)]),
        ("GroupNorm", (spec(-1, -1, 5), 2, spec(4)), [(-1, 4, 5), (-1, 2), (-1, 2)]),
        ("LayerNormExt", (spec(2, -1), 4), [(2, 4), (2, 1), (2, 1)]),
        ("MaskedSelect", (spec(2, 3), spec(3, dtype=torch.bool)), [(-1,)]),
        ("NonZero", (spec(2, 3),), [(-1, 2)]),
        ("NonZero", (spec(-2),), [(-1, -1)]),
        ("UniqueConsecutive", (spec(2, 3), True, True, 1), [(2, -1), (3,), (-1,)]),
        ("DynamicBroadcastTo", (spec(1, 3), index(3)), [(-1, -1, 3)]),
        ("DynamicBroadcastTo", (spec(3), index(-1)), [(-2,)]),
        ("GatherNd", (spec(2, 3, 4), index(-1, 2)), [(-1, 4)]),
        ("GatherNd", (spec(2, 3, 4), index(5, -1)), [(-2,)]),
        ("PixelShuffle", (spec(-1, 8, -1, 3), 2), [(-1, 2, -1, 6)]),
        ("SpaceToBatch", (spec(2, 3, -1, 4), 2, ((0, 0), (1, 1))), [(8, 3, -1, 3)]),
        ("BatchToSpace", (spec(-2), 2, ((0, 0), (1, 1))), [(-1, -1, -1, -1)]),
        ("DepthwiseConv2D", (spec(-1, -1, 5, -1), spec(1, 4, 3, 3)), [(-1, 4, 3, -1)]),
    ],
)
def test_infer_keeps_what_is_known(name, args, expected):
    result = pb.OpRunner(name).infer(*args)
    assert [each.shape for each in (result if isinstance(result, tuple) else [result])] == expected
