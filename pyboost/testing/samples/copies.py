"""Samples of the ops that copy, convert or clear a tensor."""

import numpy as np
import torch
from torch import Tensor, float16, float32, int8, int32, int64

from ...dispatcher.schema.enums import DTYPE_BY_ID
from ..conformance.sampling import TensorMaker, register_samples
from .entries import BROADCASTS, SHAPES, Samples, entry, floats, ints


@entry("Identity", reference=torch.clone, bad={"a tensor": ([1.0],)})
def identity(make: TensorMaker) -> Samples:
    yield from ((make(*shape),) for shape in SHAPES)
    yield (make.extremes(),)


@register_samples("aten::copy_")
@entry("InplaceCopy", reference=Tensor.copy_, dtypes=(float32, int32), bad={"broadcast": (floats(3), floats(1, 3))})
def inplace_copy(make: TensorMaker) -> Samples:
    for target, source in BROADCASTS:
        yield make(*torch.broadcast_shapes(target, source)), make(*source)
    yield make(8), make.extremes()
    for dtype in float32, int64, torch.bool:
        yield make(2, 3), make(2, 3, low=0, dtype=dtype)


@entry("Cast", reference=Tensor.to, bad={"no dtype": (floats(2), "x")})
def cast(make: TensorMaker) -> Samples:
    for dtype in DTYPE_BY_ID.values():
        # C leaves it undefined what a negative float is as an unsigned integer.
        yield make(2, 5, low=-4 if dtype.is_signed else 0) * make(5, dtype=torch.bool).to(make.dtype), dtype
    for shape in (), (0, 2), (33, 65):
        yield make(*shape), float16 if make.dtype == float32 else float32
    if not make.dtype.is_floating_point:
        yield make.extremes(), int8
    yield make.extremes(), float16


@entry(
    "DynamicBroadcastTo",
    reference=lambda x, shape: x.expand(torch.as_tensor(shape).tolist()),
    bad={"fewer axes": (floats(2, 3), ints([3])), "broadcast": (floats(2), ints([3])), "negative": (floats(), (-1,))},
)
def broadcast_to(make: TensorMaker) -> Samples:
    for shape, other in BROADCASTS:
        yield make(*shape), tuple(torch.broadcast_shapes(shape, other))
    yield make(2, 1), (3, -1, 4)
    yield make(3, 1), ints([2, 3, 4])


def _clean(buffers: tuple[Tensor, ...], sizes: tuple[int, ...] = ()) -> tuple[Tensor, ...]:
    for index, buffer in enumerate(buffers):
        buffer.numpy().reshape(-1).view(np.uint8)[: sizes[index] if sizes else None] = 0
    return buffers


@entry(
    "DynamicAtomicAddrClean",
    reference=_clean,
    bad={"has 8 bytes": ((floats(3), floats(2)), (4, 9)), "1 sizes": ((floats(3), floats(2)), (4,))},
)
def dynamic_atomic_addr_clean(make: TensorMaker) -> Samples:
    yield ((make(2, 3),),)
    yield ((make(67), make(), make(0)),)
    yield (make(5), make(2, 2)), (2 * make.dtype.itemsize, 0)
    yield (make(2, 3), make(2, dtype=int32)), (make.dtype.itemsize, 4)
