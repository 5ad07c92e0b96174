"""The gather and scatter ops. Their rows need no layout, so the arithmetic is the CPU's, on the device's memory."""

from functools import partial

import torch
from torch import float16, float32, int8, int32, int64, uint8

from ...cpu import indexing
from ..rows import Row, Slot, row
from .runner import kernel

_GATHER_ROWS = [
    row(Slot(dtype), x=Slot(dtype), indices=Slot(index))
    for dtype in (torch.bool, int8, uint8, int32, int64, float16, float32)
    for index in (int32, int64)
]


def _scatter_rows(*dtypes: torch.dtype) -> list[Row]:
    return [row(Slot(dtype), var=Slot(dtype), indices=Slot(int32), updates=Slot(dtype)) for dtype in dtypes]


_cpu_kernel = partial(kernel, uses_cpu_code=True)
_cpu_kernel("GatherNd", _GATHER_ROWS)(indexing.gather_nd)
_cpu_kernel("ScatterNdAdd", _scatter_rows(float16, float32, int32))(indexing.scatter_nd_add)
_cpu_kernel("ScatterMul", _scatter_rows(float16, float32, int32, int8, uint8))(indexing.scatter_mul)
_cpu_kernel("InplaceIndexAdd", _scatter_rows(float16, float32, int32))(indexing.inplace_index_add)
