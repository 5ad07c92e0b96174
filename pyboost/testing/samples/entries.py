"""What a family's file says of each of its ops, and the shapes and tensors that the families share."""

from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

import torch
from torch import Tensor

from ..conformance.sampling import TensorMaker, register_samples

Samples = Iterator[tuple[Any, ...]]
Sampler = Callable[[TensorMaker], Samples]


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


@dataclass
class entry:
    """A decorator for the function that yields the good calls of `op`, which are also its samples for plugins."""

    op: str
    _: KW_ONLY
    reference: Callable[..., Any] | None  # needs no pyboost; None if the values are uninitialised, or are the device's
    bad: dict[str, tuple[Any, ...]]  # calls that are refused, each under a part of its message
    dtypes: tuple[torch.dtype, ...] = (torch.float32,)  # in these, every good call must match the reference
    sized_by_data: bool = False  # The shape of the result depends on values, so the infer rule cannot know it.
    detached: tuple[int, ...] = ()  # the positions of the floating-point results that get no gradient

    def __call__(self, good: Sampler) -> Sampler:
        self.good, ENTRIES[self.op] = good, self
        return register_samples(self.op)(good)


ENTRIES: dict[str, entry] = {}
