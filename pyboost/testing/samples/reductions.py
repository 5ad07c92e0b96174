"""Samples of the reductions."""

from collections.abc import Callable

import torch
from torch import Tensor, complex64, float32, float64, int8, int32

from ..conformance.sampling import TensorMaker
from .entries import SHAPES, Samples, entry, floats, ints

_AXES = (((2, 3), 0), ((2, 3), -1), ((2, 3, 4), 1), ((), 0), ((0, 3), 0), ((0, 3), 1), ((1, 4), 0), ((67, 3), 0))


def _with_defaults(reduce: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, dim=None, keepdim=False, dtype=None: reduce(x, dim, keepdim, dtype=dtype)


@entry("Max", reference=torch.max, dtypes=(float32, torch.bool), bad={"empty": (floats(0, 2),)})
@entry("Min", reference=torch.min, bad={"input (complex64)": (floats(2, dtype=complex64),)})
def extremum(make: TensorMaker) -> Samples:
    yield from ((make(*shape),) for shape in SHAPES if 0 not in shape)
    yield (make(5, low=1),)
    yield (make(5, high=-1),)
    yield (make.extremes(),)
    yield (make.extremes()[:7].clone(),)


@entry(
    "MeanExt",
    reference=_with_defaults(torch.mean),
    bad={"input (int32)": (ints([1]),), "from -2 to 1": (floats(2, 3), 2)},
)
def mean(make: TensorMaker) -> Samples:
    yield from ((make(*shape),) for shape in SHAPES)
    for turn, (shape, axis) in enumerate(_AXES):
        yield make(*shape), (axis,), turn % 2 == 1
    yield make(2, 3, 4), (2, 0), True
    yield make(2, 3), ()
    yield make(2, 3), None, True
    yield make(2, 3), 1
    yield make(2, dtype=int32), 0, False, float64
    yield make(2, 3), (1,), False, float64
    yield (make(40, low=100, high=127),)  # More than a narrow integer can add up.


@entry("SumExt", reference=_with_defaults(torch.sum), dtypes=(float32, int32), bad={"twice": (floats(2, 3), (1, -1))})
def sum_(make: TensorMaker) -> Samples:
    yield from mean(make)
    yield make(2, dtype=int32), 0, True, int8


@entry(
    "ProdExt",
    reference=lambda x, *where: _with_defaults(torch.prod)(x, *where) if where else x.prod(),
    dtypes=(float32, int32),
    bad={"no dim to keep": (floats(2), None, True), "an int": (floats(2, 3), (0, 1))},
)
def prod(make: TensorMaker) -> Samples:
    yield from ((make(*shape, low=1, high=2),) for shape in SHAPES[:6])
    for turn, (shape, axis) in enumerate(_AXES[:-1]):
        yield make(*shape), axis, turn % 2 == 1
    yield make(2, 3), 1, False, float64
    yield (make(4, low=5, high=9),)
