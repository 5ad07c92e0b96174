"""What a family's file says of each of its ops."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from ..conformance.declarations import register_samples
from ..conformance.maker import TensorMaker

Samples = Iterator[tuple[Any, ...]]
Sampler = Callable[[TensorMaker], Samples]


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
