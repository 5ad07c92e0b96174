"""The shapes and tensors that the families share."""

import torch
from torch import Tensor

from ..conformance.maker import TensorMaker

SHAPES = ((2, 3), (5,), (), (1,), (0,), (2, 0, 3), (2, 3, 4), (1, 3, 1, 2), (67,), (33, 65))
"""Common shapes and edge cases, and two that pass a vector's or a work group's width by a little."""

BROADCASTS = (
    *(((2, 3), (2, 3)), ((3,), ()), ((), (3,)), ((), ()), ((2, 3), (3,)), ((2, 1), (1, 3)), ((3, 3), (3, 1))),
    *(((3, 1, 2), (2, 1, 4, 1)), ((0,), (0,)), ((2, 0), (1,)), ((1, 3), (0, 1)), ((67,), (67,)), ((33, 65), (65,))),
)

INDEX_DTYPES = (torch.int32, torch.int64)

floats = TensorMaker(torch.float32)
"""Makes the tensors of bad calls."""


def ints(values: object, dtype: torch.dtype = torch.int32) -> Tensor:
    return torch.tensor(values, dtype=dtype)
