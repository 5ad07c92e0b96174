"""Samples of the ops that search a tensor."""

from typing import Any

import torch
from torch import Tensor, float32, int8, int32, int64

from ..conformance.sampling import TensorMaker
from .entries import BROADCASTS, SHAPES, Samples, entry, floats, ints


@entry(
    "MaskedSelect",
    reference=torch.masked_select,
    sized_by_data=True,
    bad={"must be bool": (floats(2), floats(2)), "broadcast": (floats(2), floats(3) > 1)},
)
def masked_select(make: TensorMaker) -> Samples:
    for shape, mask in BROADCASTS:
        yield make(*shape), make(*mask, dtype=torch.bool)
    for fill in False, True:
        yield make.extremes(), torch.full((8,), fill)


@entry("NonZero", reference=torch.nonzero, sized_by_data=True, bad={"a tensor": ("x",)})
def non_zero(make: TensorMaker) -> Samples:
    for shape in SHAPES:
        yield (torch.where(make(*shape, dtype=torch.bool), make(*shape), torch.zeros((), dtype=make.dtype)),)
    yield (make.extremes(),)
    yield (torch.zeros(2, 3, dtype=make.dtype),)


def _search_sorted(
    sequence: Tensor, values: Any, sorter: Tensor | None = None, dtype: torch.dtype = int64, right: bool = False
) -> Tensor:
    return torch.searchsorted(sequence, values, sorter=sorter, out_int32=dtype == int32, right=right)


@entry(
    "SearchSorted",
    reference=_search_sorted,
    dtypes=(float32, int32),
    bad={
        "all axes but the last": (floats(2, 3), floats(3, 1)),
        "int32 or int64": (floats(2), floats(2), None, int8),
        "like sorted_sequence": (floats(2), floats(2), ints([0], int64)),
    },
)
def search_sorted(make: TensorMaker) -> Samples:
    ordered = torch.tensor([[0, 1, 1, 3, 4], [1, 2, 2, 2, 3]]).to(make.dtype)
    for right in False, True:
        yield ordered[0].clone(), make(2, 3, low=-1, high=5), None, int64, right
        yield ordered, torch.tensor([[1, 0, 4], [2, 3, 5]]).to(make.dtype), None, int32, right
        yield ordered[1].clone(), 2, None, int64, right
    yield torch.tensor([3, 0, 2, 1]).to(make.dtype), make(5, low=0), torch.tensor([1, 3, 2, 0])
    yield make(0), make(2)
    yield ordered[0].clone(), make(0)
    yield ordered[0].clone(), make()
    yield torch.tensor([[2, 1, 2]]).to(make.dtype), make(1, 2), torch.tensor([[1, 0, 2]]), int32, True


def _unique_consecutive(x: Tensor, inverse: bool = False, counts: bool = False, dim: int | None = None) -> Any:
    full = torch.unique_consecutive(x, True, True, dim)
    return full[0], full[1] if inverse else torch.tensor(0), full[2] if counts else torch.tensor(0)


@entry(
    "UniqueConsecutive",
    reference=_unique_consecutive,
    dtypes=(float32, int32),
    sized_by_data=True,
    bad={"from -1 to 0": (floats(2), False, False, 1), "are empty": (floats(0, 2), False, False, 1)},
)
def unique_consecutive(make: TensorMaker) -> Samples:
    runs = torch.tensor([[1, 1, 0, 3], [1, 1, 0, 3], [3, 3, 2, 2], [1, 1, 0, 3]]).to(make.dtype)
    for dim in None, 0, -1:
        yield runs, True, True, dim
    for inverse, counts in (False, False), (True, False), (False, True):
        yield runs[2].clone(), inverse, counts
    for values in make(), make(0), make(67), make.extremes():
        yield values, True, True
    yield (runs,)
    yield runs, True, False, -1
