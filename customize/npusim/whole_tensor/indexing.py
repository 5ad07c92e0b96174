"""The gather and scatter ops. Their rows need no layout, so the arithmetic is the CPU's, on the device's memory."""

import torch
from torch import Tensor, float16, float32, int8, int32, int64, uint8

from ....dispatcher import OpRunner
from ...cpu import indexing
from ..rows import Row, Slot, row
from .runner import kernel, uses_cpu_code

_GATHER_ROWS = [
    row(Slot(dtype), x=Slot(dtype), indices=Slot(index))
    for dtype in (torch.bool, int8, uint8, int32, int64, float16, float32)
    for index in (int32, int64)
]


def _scatter_rows(*dtypes: torch.dtype) -> list[Row]:
    return [row(Slot(dtype), var=Slot(dtype), indices=Slot(int32), updates=Slot(dtype)) for dtype in dtypes]


@kernel("GatherNd", _GATHER_ROWS)
@uses_cpu_code
def gather_nd(op: OpRunner, x: Tensor, indices: Tensor, negative_index_support: bool) -> Tensor:
    return indexing.gather_nd(op, x, indices, negative_index_support)


@kernel("ScatterNdAdd", _scatter_rows(float16, float32, int32))
@uses_cpu_code
def scatter_nd_add(op: OpRunner, var: Tensor, indices: Tensor, updates: Tensor, use_locking: bool) -> Tensor:
    return indexing.scatter_nd_add(op, var, indices, updates, use_locking)


@kernel("ScatterMul", _scatter_rows(float16, float32, int32, int8, uint8))
@uses_cpu_code
def scatter_mul(op: OpRunner, var: Tensor, indices: Tensor, updates: Tensor, use_locking: bool) -> Tensor:
    return indexing.scatter_mul(op, var, indices, updates, use_locking)


@kernel("InplaceIndexAdd", _scatter_rows(float16, float32, int32))
@uses_cpu_code
def inplace_index_add(op: OpRunner, var: Tensor, indices: Tensor, updates: Tensor, axis: int) -> Tensor:
    return indexing.inplace_index_add(op, var, indices, updates, axis)
