"""Samples of Tile."""

import torch

from ..conformance.sampling import TensorMaker
from .entries import Samples, entry, floats


@entry("Tile", reference=torch.tile, bad={"negative": (floats(2), (-1,))})
def tile(make: TensorMaker) -> Samples:
    yield make(3), (2,)
    yield make(2, 3), (3, 2)
    yield make(2, 3), (1, 1)
    yield make(2, 3), (2,)
    yield make(3), (2, 1, 2)
    yield make(1, 3), (4, 1)
    yield make(2, 3), ()
    yield make(), ()
    yield make(), (3,)
    yield make(2, 3), (0, 2)
    yield make(0, 2), (2, 2)
    yield make(2, 1, 3, 2), (1, 3, 2, 2)
    yield make.extremes(), (2,)
    yield make(33, 65), (2, 3)
