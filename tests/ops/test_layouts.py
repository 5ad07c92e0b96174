"""TransData: each layout against its index formula, and round trips."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from ops.support import ENTRIES, assert_identical

import pyboost as pb

trans_data = pb.OpRunner("TransData")

IMAGES = ("NCHW", "NHWC", "HWCN")
PAIRS = [
    *((plain, other) for plain in IMAGES for other in (*IMAGES, "NC1HWC0", "FRACTAL_Z", "C1HWNCoC0") if plain != other),
    *(("NCDHW", "NDC1HWC0"), ("NDHWC", "NDC1HWC0"), ("NCDHW", "NDHWC"), ("ND", "FRACTAL_NZ")),
]
DTYPES = [torch.float32, torch.float16, torch.int8, torch.uint8, torch.int32, torch.float64, torch.bool]
EDGES = [1, 2, 15, 16, 17, 32, 33]  # around the sizes of the blocks


def filled(shape, dtype):
    """No element is zero, which would pass for padding, unless it is a bool."""
    values = torch.randint(1, 120, shape, generator=torch.Generator().manual_seed(0))
    return values > 30 if dtype == torch.bool else values.to(dtype)


@st.composite
def tensors(draw, plain, least=1):
    blocked, small = st.sampled_from([least, *EDGES]), st.integers(least, 3)
    if plain == "ND":
        shape = [*draw(st.lists(small, max_size=2)), draw(blocked), draw(blocked)]
    else:
        shape = [draw(blocked if axis in "NC" else small) for axis in plain]
    return filled(shape, draw(st.sampled_from(DTYPES)))


@pytest.mark.parametrize(("plain", "other"), PAIRS)
@settings(max_examples=12)
@given(data=st.data())
def test_each_layout_follows_its_formula(plain, other, data):
    x = data.draw(tensors(plain))
    expected = ENTRIES["TransData"].reference(x, plain, other)
    # Whatever lies in the padding must be left behind on the way back.
    noise = filled(expected.shape, x.dtype)
    expected_back = ENTRIES["TransData"].reference(noise, other, plain, x.shape)
    for device in ("cpu", "npusim"):
        assert_identical(trans_data(x.to(device), plain, other), expected)
        assert_identical(trans_data(noise.to(device), other, plain, x.shape), expected_back)


@pytest.mark.parametrize(("plain", "other"), PAIRS)
@settings(max_examples=12)
@given(data=st.data())
def test_a_round_trip_changes_nothing(plain, other, data):
    x = data.draw(tensors(plain, least=0)).to(data.draw(st.sampled_from(["cpu", "npusim"])))
    there = trans_data(x, plain, other)
    assert there.is_contiguous()
    assert_identical(trans_data(there, other, plain, x.shape), x)


@pytest.mark.parametrize("other", ["NHWC", "HWCN", "NC1HWC0", "FRACTAL_Z", "C1HWNCoC0"])
@pytest.mark.parametrize(
    ("shape", "full"), [((), (1, 1, 1, 1)), ((17,), (1, 17, 1, 1)), ((3, 2), (1, 3, 2, 1)), ((3, 2, 4), (1, 3, 2, 4))]
)
def test_a_low_rank_fills_c_h_and_w(shape, full, other, device):
    x = filled(shape, torch.float32)
    there = trans_data(x.to(device), "ND", other)
    assert_identical(there, ENTRIES["TransData"].reference(x.reshape(full), "NCHW", other))
    assert_identical(trans_data(there, other, "ND", shape), x)


@pytest.mark.parametrize(("length", "dtype"), [(1, torch.float32), (48, torch.float32), (64, torch.int8)])
def test_fractal_nz_keeps_a_vector_of_whole_blocks(length, dtype, device):
    x = filled((length,), dtype).to(device)
    assert_identical(trans_data(x, "ND", "FRACTAL_NZ"), x)
    assert_identical(trans_data(x, "FRACTAL_NZ", "ND", (length,)), x)


@pytest.mark.parametrize(
    ("shape", "dtype", "layout", "expected"),
    [
        ((2, 17, 3, 4), torch.float32, "NC1HWC0", (2, 2, 3, 4, 16)),
        ((2, 17, 3, 4), torch.uint8, "NC1HWC0", (2, 1, 3, 4, 32)),
        ((2, 17, 5, 3, 4), torch.float16, "NDC1HWC0", (2, 5, 2, 3, 4, 16)),
        ((7, 17, 33), torch.int8, "FRACTAL_NZ", (7, 2, 2, 16, 32)),
        ((20, 17, 3, 4), torch.float16, "FRACTAL_Z", (24, 2, 16, 16)),
        ((1, 17, 3, 4), torch.float16, "C1HWNCoC0", (2, 3, 4, 1, 16, 16)),
        ((20, -1, 3, 4), torch.float16, "FRACTAL_Z", (-1, 2, 16, 16)),
        ((-2,), torch.float16, "NC1HWC0", (-1, -1, -1, -1, 16)),
        ((-2,), torch.float16, "FRACTAL_NZ", (-2,)),
    ],
)
def test_shapes_in_each_layout(shape, dtype, layout, expected):
    assert trans_data.infer(pb.TensorSpec(shape, dtype), "ND", layout).shape == expected
