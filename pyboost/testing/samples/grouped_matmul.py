"""Samples of GroupedMatmul."""

from typing import Any

import torch
from torch import Tensor, int8, int64

from ..conformance.sampling import TensorMaker
from .entries import Samples, entry, floats, ints


def _grouped_matmul(
    x: Any,
    weight: Any,
    bias: Any = None,
    _scale: None = None,
    _offset: None = None,
    scale: Any = None,
    offset: Any = None,
    ends: Tensor | None = None,
    *settings: int,
) -> tuple[Tensor, ...]:
    transpose_a, transpose_b = settings[2:] or (False, False)
    x = [each.mT if transpose_a else each for each in x]
    if ends is not None:  # One group for each row.
        groups = [int((ends <= row).sum()) for row in range(len(x[0]))]
        weight, bias, scale, offset = (each and each[0][groups].unbind() for each in (weight, bias, scale, offset))
        x = x[0].split(1)
    results = []
    for i, (left, right) in enumerate(zip(x, weight, strict=True)):
        right = (right.T if transpose_b else right).to(left.dtype)
        right = (right + (offset[i] if offset else 0)) * (scale[i] if scale else 1)
        results.append(left @ right + (bias[i] if bias else 0))
    return tuple(results) if ends is None else (torch.cat(results),)


@entry(
    "GroupedMatmul",
    reference=_grouped_matmul,
    bad={
        "weight has 2 tensors": ((floats(2, 2),), (floats(2, 2), floats(2, 2))),
        "cannot be multiplied": ((floats(2, 3),), (floats(2, 2),)),
        "not supported": ((floats(2, 2),), (floats(2, 2),), None, (floats(2),)),
        "needs an antiquant_scale": ((floats(2, 2),), (floats(2, 2),), *[None] * 4, (floats(2),)),
        "needs a group_list": ((floats(2, 2),), (floats(1, 2, 2),), *[None] * 5, None, 3, 0),
        "is (2, 0)": ((floats(2, 2),), (floats(1, 2, 2),), *[None] * 5, ints([2], int64), 2, 0),
    },
)
def grouped_matmul(make: TensorMaker) -> Samples:
    x, weight, vectors = (make(2, 3), make(4, 2)), (make(3, 4), make(2, 5)), (make(4), make(5))
    yield x, weight
    yield x, weight, vectors
    yield (make(0, 3), make(2, 0)), (make(3, 2), make(0, 2))
    yield (make(3, 2),), (make(4, 3),), *[None] * 6, 0, -1, True, True
    quantised = tuple(make(*each.shape, dtype=int8) for each in weight)
    yield x, quantised, None, None, None, vectors, (make(4), make(5))
    for ends in (2, 3, 6), (0, 6, 6):
        yield (make(6, 3),), (make(3, 3, 4),), (make(3, 4),), *[None] * 4, torch.tensor(ends), 3, 0
    yield (make(2, 1, 2),), (make(2, 3),), (make(3),)
    left, right, ends_of_groups = (make(2, 3),), (make(2, 4, 2, dtype=int8),), ints([1, 3], int64)
    bias, scale, offset = ((make(2, 4),) for _ in range(3))
    yield left, right, bias, None, None, scale, offset, ends_of_groups, 3, 0, True, True
