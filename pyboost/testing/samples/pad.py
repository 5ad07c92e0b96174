"""Samples of Pad."""

import torch.nn.functional as F
from torch import Tensor

from ..conformance.sampling import TensorMaker
from .entries import Samples, entry, floats


def _pad(x: Tensor, pairs: tuple[tuple[int, int], ...], value: float = 0) -> Tensor:
    return F.pad(x, [amount for pair in reversed(pairs) for amount in pair], value=value)


@entry("Pad", reference=_pad, bad={"2 pairs": (floats(2), ((1, 0), (0, 2)))})
def pad(make: TensorMaker) -> Samples:
    yield make(3), ((1, 2),)
    yield make(2, 3), ((1, 0), (2, 1)), 3
    yield make(2, 3), ((0, 0), (0, 0))
    yield make(2, 3), ((0, 2), (0, 0)), -1.5
    yield make(4, 5), ((-1, -1), (0, -2))
    yield make(4, 5), ((-1, 2), (3, -2)), 1
    yield make(3), ((-3, 0),)
    yield make(3), ((2, -3),), 1
    yield make(0, 2), ((1, 1), (0, 1)), 2
    yield make(2, 0), ((1, 0), (0, 0))
    yield make(2, 3, 1, 4), ((0, 1), (1, 0), (2, 2), (0, 3)), 1
    yield make(2, 1, 2, 1, 2, 2), ((1, 0), (0, 1), (0, 0), (1, 1), (0, 0), (0, 1))
    yield make.extremes(), ((1, 1),), make.extremes()[5].item()
    yield make(33, 65), ((2, 1), (3, 4)), 1
    yield make(4099), ((5, 70),)
