"""Samples of the ops that allocate."""

import torch
from torch import float16, float32, int8, int32

from ..conformance.sampling import TensorMaker
from .entries import SHAPES, Samples, entry, floats


@entry("Empty", reference=None, bad={"negative": ((2, -3),)})
def empty(make: TensorMaker) -> Samples:
    for shape in SHAPES:
        yield shape, make.dtype, torch.device("cpu")
    yield (2, 3), make.dtype


@entry("EmptyLike", reference=None, bad={"no dtype": (floats(2), "abacus")})
def empty_like(make: TensorMaker) -> Samples:
    yield from ((make(*shape),) for shape in SHAPES)
    yield make(2, 3), int32


@entry("NewEmpty", reference=None, bad={"negative": (floats(2), (-1,))})
@entry(
    "NewOnes",
    reference=lambda x, size, dtype=None: x.new_ones(size, dtype=dtype),
    dtypes=(float32, float16),
    bad={"negative": (floats(2), (-1,))},
)
@entry(
    "NewZeros",
    reference=lambda x, size, dtype=None: x.new_zeros(size, dtype=dtype),
    dtypes=(float32, float16),
    bad={"negative": (floats(2), (-1,))},
)
def new(make: TensorMaker) -> Samples:
    yield from ((make(2), shape) for shape in SHAPES)
    yield make(), (2, 3), int32
    yield make(2), 3, int8
