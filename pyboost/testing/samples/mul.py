"""Samples of Mul."""

import torch
from torch import float32, int32

from ..conformance.sampling import TensorMaker
from .entries import BROADCASTS, Samples, entry, floats


@entry("Mul", reference=torch.mul, dtypes=(float32, int32), bad={"broadcast": (floats(2), floats(3))})
def mul(make: TensorMaker) -> Samples:
    yield from ((make(*left), make(*right)) for left, right in BROADCASTS)
    for number in 3, 2.5, True, 1 + 2j:
        yield make(2, 3), number
    yield -1.5, make(3)
    yield make.extremes().reshape(8, 1), make.extremes()
