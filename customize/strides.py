"""The strides of a contiguous tensor."""

import math
from collections.abc import Sequence


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])
