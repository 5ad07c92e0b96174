"""What a family's file says of each of its ops, and the shapes and tensors that the families share."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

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


class Entry(NamedTuple):
    good: Sampler
    bad: dict[str, tuple[Any, ...]]
    reference: Callable[..., Any] | None
    dtypes: tuple[torch.dtype, ...]
    sized_by_data: bool
    detached: tuple[int, ...]


ENTRIES: dict[str, Entry] = {}


def entry(
    op: str,
    *,
    reference: Callable[..., Any] | None,
    bad: dict[str, tuple[Any, ...]],
    dtypes: tuple[torch.dtype, ...] = (torch.float32,),
    sized_by_data: bool = False,
    detached: tuple[int, ...] = (),
) -> Callable[[Sampler], Sampler]:
    """A decorator for the function that yields the good calls of `op`, which are also its samples for plugins.

    reference      computes the result without pyboost; None if the values are uninitialised, or are the device's
    bad            calls that are refused, each under a part of its message
    dtypes         those in which every good call must be accepted, and match the reference
    sized_by_data  the shape of the result depends on values, so the infer rule cannot know it
    detached       the positions of the floating-point results that get no gradient
    """

    def decorate(good: Sampler) -> Sampler:
        ENTRIES[op] = Entry(good, bad, reference, dtypes, sized_by_data, detached)
        return register_samples(op)(good)

    return decorate
