"""Samples of the ops on layouts. Their channels fall on both sides of a block of 16."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, int8, int32, int64

from ...dispatcher import OpRunner, PyboostError
from ..conformance.sampling import TensorMaker
from .entries import INDEX_DTYPES, SHAPES, Samples, entry, floats, ints


def _place(layout: str, index: Any, extents: Any, c0: int) -> tuple[Any, ...]:
    """Where a layout keeps an element. `index` and `extents` are in the order N, C, [D,] H, W."""
    if layout == "FRACTAL_NZ":
        *batch, h, w = index
        return *batch, w // c0, h // 16, h % 16, w % c0
    n, c, *d, h, w = index
    height, width = extents[-2:]
    return {
        "NCHW": (n, c, h, w),
        "NHWC": (n, h, w, c),
        "HWCN": (h, w, c, n),
        "NCDHW": (n, c, *d, h, w),
        "NDHWC": (n, *d, h, w, c),
        "NC1HWC0": (n, c // c0, h, w, c % c0),
        "NDC1HWC0": (n, *d, c // c0, h, w, c % c0),
        "FRACTAL_Z": ((c // c0 * height + h) * width + w, n // 16, n % 16, c % c0),
        "C1HWNCoC0": (c // c0, h, w, n, c % c0, c % c0),
    }[layout]


def _trans_data(x: Tensor, source: str, target: str, shape: Any = None) -> Tensor:
    """Moves each element by the index formulas. The plain tensor must have its full rank."""
    plain, plain_shape = (source, x.shape) if shape is None else (target, shape)
    axes = "NCDHW" if len(plain_shape) == 5 else "NCHW"
    if plain == "ND" or "FRACTAL_NZ" in (source, target):
        extents, order = list(plain_shape), list(range(len(plain_shape)))
    else:
        extents, order = [plain_shape[plain.index(axis)] for axis in axes], [axes.index(axis) for axis in plain]
    index = np.indices(extents).reshape(len(extents), math.prod(extents))
    c0 = 32 if x.dtype in (int8, torch.uint8) else 16
    plain_at = tuple(index[axis] for axis in order)
    other = target if shape is None else source
    other_at = _place(other, index, extents, c0)
    source_at, target_at = (plain_at, other_at) if shape is None else (other_at, plain_at)
    if shape is None:
        fixed = {
            "NC1HWC0": [c0],
            "NDC1HWC0": [c0],
            "FRACTAL_NZ": [16, c0],
            "FRACTAL_Z": [16, c0],
            "C1HWNCoC0": [c0, c0],
        }
        blocks = fixed.get(target, [])
        last = _place(target, [extent - 1 for extent in extents], extents, c0)
        shape = [at + 1 for at in last[: len(last) - len(blocks)]] + blocks
    result = torch.zeros(shape, dtype=x.dtype)
    bits = {1: int8, 2: torch.int16, 4: int32, 8: int64}[x.dtype.itemsize]
    result.view(bits).numpy()[target_at] = x.view(bits).numpy()[source_at]
    return result


@entry(
    "TransData",
    reference=_trans_data,
    bad={
        "must be given": (floats(1, 1, 1, 1, 16), "NC1HWC0", "ND"),
        "form of shape": (floats(1, 1, 1, 1, 16), "NC1HWC0", "ND", (17,)),
        "did you mean 'NC1HWC0'": (floats(2), "ND", "NC1HWC"),
        "both blocked": (floats(1, 1, 1, 1, 16), "NC1HWC0", "FRACTAL_Z"),
        "same axes": (floats(1, 1, 1, 1), "NHWC", "NDC1HWC0"),
        "multiple of 16": (floats(5), "ND", "FRACTAL_NZ"),
        "has rank 4": (floats(2, 3), "NHWC", "HWCN"),
        "groups": (floats(2), "ND", "FRACTAL_Z", None, 2),
    },
)
def trans_data(make: TensorMaker) -> Samples:
    conversions = [
        *(("NCHW", (2, 3, 2, 4), layout) for layout in ("NHWC", "HWCN", "NC1HWC0", "FRACTAL_NZ")),
        *(("NCHW", (17, 33, 1, 2), layout) for layout in ("NC1HWC0", "FRACTAL_Z")),
        *(("HWCN", (2, 1, 17, 2), layout) for layout in ("NHWC", "FRACTAL_Z", "C1HWNCoC0")),
        ("NHWC", (1, 2, 2, 17), "NC1HWC0"),
        ("NCHW", (1, 2, 17, 33), "FRACTAL_NZ"),
        ("NCHW", (0, 3, 2, 2), "NC1HWC0"),
        ("ND", (2, 3), "FRACTAL_NZ"),
        ("NCDHW", (1, 17, 2, 1, 2), "NDC1HWC0"),
    ]
    for source, shape, target in conversions:
        plain = make(*shape)
        yield plain, source, target
        try:
            yield OpRunner("TransData")(plain, source, target), target, source, shape
        except PyboostError:
            continue  # Then the CPU refuses the way there too.


def _dim_map(x: Tensor, source: str = "NHWC", target: str = "NCHW") -> Tensor:
    return x.clone().apply_(lambda axis: source.index(target[axis % 4]))


@entry("DataFormatDimMap", reference=_dim_map, dtypes=INDEX_DTYPES, bad={"'ABCD'": (ints([0]), "ABCD")})
def data_format_dim_map(make: TensorMaker) -> Samples:
    yield from ((make(*shape, high=3),) for shape in SHAPES)
    for source, target in ("NCHW", "NHWC"), ("NHWC", "NHWC"):
        yield torch.arange(-4, 4).to(make.dtype), source, target
    yield (torch.tensor([[0, 1], [-2, 7]]).to(make.dtype),)
