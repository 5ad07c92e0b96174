"""Hypothesis strategies for tensors in every dtype and layout."""

import math

import torch
from hypothesis import strategies as st

SIGNED = [torch.int8, torch.int16, torch.int32, torch.int64]
FLOATING = [torch.bfloat16, torch.float16, torch.float32, torch.float64]
PROMOTING = [torch.uint8, *SIGNED, *FLOATING, torch.complex64, torch.complex128]
DTYPES = [torch.bool, torch.uint16, torch.uint32, torch.uint64, *PROMOTING]


def values(shape, dtype, seed=0):
    generator = torch.Generator().manual_seed(seed)
    if dtype.is_floating_point or dtype.is_complex:
        return (torch.randn(shape, generator=generator, dtype=torch.complex128 if dtype.is_complex else None) * 9).to(
            dtype
        )
    return torch.randint(*((0, 2) if dtype == torch.bool else (-3000, 3000)), shape, generator=generator).to(dtype)


def shapes(min_rank=0, max_rank=4, min_extent=0, max_extent=5):
    extents = st.integers(max(min_extent, 1), max_extent) | st.integers(min_extent, max_extent)
    return st.lists(extents, min_size=min_rank, max_size=max_rank).map(tuple)


@st.composite
def tensors(draw, shape=None, dtypes=DTYPES):
    """Contiguous, offset, permuted, channels-last, sliced or expanded."""
    shape = draw(shapes() if shape is None else st.just(shape) if isinstance(shape, tuple) else shape)
    dtype, seed = draw(st.sampled_from(dtypes)), draw(st.integers(0, 9))
    layout = draw(st.sampled_from(["contiguous"] * 3 + ["offset", "permuted", "channels last", "sliced", "expanded"]))
    dense = values(shape, dtype, seed)
    if layout == "offset":
        return values((math.prod(shape) + 3,), dtype, seed)[3:].view(shape)
    if layout == "permuted":
        order = draw(st.permutations(range(len(shape))))
        return torch.empty_permuted(shape, order, dtype=dtype).copy_(dense)
    if layout == "channels last" and len(shape) == 4:
        return torch.empty(shape, dtype=dtype, memory_format=torch.channels_last).copy_(dense)
    if layout == "sliced":
        return values([2 * extent + 1 for extent in shape], dtype, seed)[(slice(1, None, 2),) * len(shape)]
    if layout == "expanded":
        return values([min(extent, draw(st.sampled_from([1, 99]))) for extent in shape], dtype, seed).expand(shape)
    return dense


@st.composite
def broadcasting_pairs(draw, dtypes=(torch.bool, *PROMOTING)):
    shape = draw(shapes())
    other = shape
    if draw(st.booleans()):
        other = tuple(draw(st.sampled_from([1, extent])) for extent in shape[draw(st.integers(0, len(shape))) :])
    return draw(st.permutations([draw(tensors(shape, dtypes)), draw(tensors(other, dtypes))]))


@st.composite
def pad_cases(draw, shape=None):
    x = draw(tensors(shape or shapes(min_rank=1)))
    crops = draw(st.booleans())
    paddings = []
    for extent in x.shape:
        before = draw(st.just(0) | st.integers(-extent * crops, 4))
        paddings.append((before, draw(st.just(0) | st.integers(-(extent + min(before, 0)) * crops, 4))))
    return x, paddings, draw(st.sampled_from([0, 1, 7, True, 2.5]))


def moved(tensor, device):
    """On the device with the same strides and offset, which `.to` would not keep."""
    if not isinstance(tensor, torch.Tensor) or device == "cpu":
        return tensor
    storage = torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).to(device).untyped_storage()
    blank = torch.empty(0, dtype=tensor.dtype, device=device)
    return blank.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def assert_same_bits(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    raw = [t.cpu().flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8) for t in (actual, expected)]
    assert torch.equal(*raw), f"{actual}\n!=\n{expected}"


def assert_as_torch(actual, expected):
    assert_same_bits(actual, expected)
    assert actual.numel() == 0 or actual.stride() == expected.stride()
    assert actual._base is None
