"""Samples of the ops that read or write at given indices."""

import numpy as np
import torch
from torch import Tensor, float32, int32

from ..conformance.sampling import TensorMaker
from .entries import INDEX_DTYPES, Samples, entry, floats, ints


def _gather_nd(x: Tensor, indices: Tensor, negative: bool = False) -> Tensor:
    result = x.new_empty(indices.shape[:-1] + x.shape[indices.shape[-1] :])
    for at in np.ndindex(indices.shape[:-1]):
        result[at] = x[tuple(indices[at].tolist())]
    return result


@entry(
    "GatherNd",
    reference=_gather_nd,
    bad={"3 indices per position": (floats(2, 3), ints([0, 0, 0])), "int32 or int64": (floats(2), floats(1))},
)
def gather_nd(make: TensorMaker) -> Samples:
    for dtype in INDEX_DTYPES:
        yield make(3, 4), make.indices(3, 5, 2, dtype=dtype)
        yield make(3, 4, 2), make.indices(3, 2, 2, 1, dtype=dtype)
    yield make(3, 4), torch.tensor([2, 3])
    yield make(3, 4), torch.tensor([[-1, -4], [0, -1]]), True
    yield make(3, 4), make.indices(3, 0, 2)
    yield make(3, 0), make.indices(3, 2, 1)
    yield make.extremes(), torch.arange(8).reshape(8, 1)
    yield make(2), ints([[], []])


def _scatter_nd_add(var: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    for at in np.ndindex(indices.shape[:-1]):
        var[tuple(indices[at].tolist())] += updates[at]
    return var


@entry(
    "ScatterNdAdd",
    reference=_scatter_nd_add,
    bad={
        "rank 2 or more": (floats(2), ints([0]), floats()),
        "updates has shape": (floats(2, 3), ints([[0]]), floats(3)),
    },
)
def scatter_nd_add(make: TensorMaker) -> Samples:
    for dtype in INDEX_DTYPES:
        yield make(3, 4), torch.tensor([[2, 3], [0, 1], [2, 3]], dtype=dtype), make(3)
        yield make(3, 2, 2), make.indices(3, 2, 2, 1, dtype=dtype), make(2, 2, 2, 2)
        yield make(3, 2), make.indices(3, 0, 1, dtype=dtype), make(0, 2)
    yield make(2), ints([[], []]), make(2, 2)


def _scatter_mul(var: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    for at in np.ndindex(indices.shape):
        var[int(indices[at])] *= updates[at]
    return var


@entry(
    "ScatterMul",
    reference=_scatter_mul,
    dtypes=(float32, int32),
    bad={
        "updates is int32": (floats(2), ints([0]), ints([2])),
        "updates has shape": (floats(2, 3), ints([0]), floats(3)),
    },
)
def scatter_mul(make: TensorMaker) -> Samples:
    for dtype in INDEX_DTYPES:
        yield make(4, 3), torch.tensor([3, 0], dtype=dtype), make(2, 3)
        yield make(3), torch.tensor([[1, 2], [1, 0]], dtype=dtype), make(2, 2)
        yield make(3, 2), torch.tensor(2, dtype=dtype), make(2)
        yield make(3, 2), make.indices(3, 0, dtype=dtype), make(0, 2)


@entry(
    "InplaceIndexAdd",
    reference=lambda var, indices, updates, axis: var.index_add_(axis, indices, updates),
    bad={
        "from -1 to 0": (floats(2), ints([0]), floats(1), 1),
        "updates has shape": (floats(2, 3), ints([0]), floats(1, 1), 0),
    },
)
def inplace_index_add(make: TensorMaker) -> Samples:
    for dtype in INDEX_DTYPES:
        yield make(4, 3), torch.tensor([3, 0], dtype=dtype), make(2, 3), 0
        yield make(2, 3, 2), torch.tensor([1, 1, 2, 1], dtype=dtype), make(2, 4, 2), 1
        yield make(2, 3), torch.tensor([2], dtype=dtype), make(2, 1), -1
        yield make(3), make.indices(3, 0, dtype=dtype), make(0), 0
    yield make(), ints([0]), make(), 0
