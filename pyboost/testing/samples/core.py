"""Samples of the ops that make, view and move tensors."""

from collections.abc import Iterator

import torch

from ...dispatcher.schema.enums import DTYPE_BY_ID
from ..conformance.calls import Args
from ..conformance.declarations import register_samples
from ..conformance.maker import TensorMaker

Samples = Iterator[Args]

SHAPES = ((2, 3), (5,), (), (1,), (0,), (2, 0, 3), (2, 3, 4), (1, 3, 1, 2), (67,), (33, 65))
"""The usual suspects, and two that pass a vector's or a work group's width by a little."""

BROADCASTS = (
    *(((2, 3), (2, 3)), ((3,), ()), ((), (3,)), ((), ()), ((2, 3), (3,)), ((2, 1), (1, 3)), ((3, 3), (3, 1))),
    *(((3, 1, 2), (2, 1, 4, 1)), ((0,), (0,)), ((2, 0), (1,)), ((1, 3), (0, 1)), ((67,), (67,)), ((33, 65), (65,))),
)


@register_samples("Pad")
def pad(make: TensorMaker) -> Samples:
    yield make(3), ((1, 2),)
    yield make(2, 3), ((1, 0), (2, 1)), 3
    yield make(2, 3), ((0, 0), (0, 0))
    yield make(2, 3), ((0, 2), (0, 0)), -1.5
    yield make(4, 5), ((-1, -1), (0, -2))
    yield make(4, 5), ((-1, 2), (3, -2)), 1
    yield make(3), ((-3, 0),)
    yield make(3), ((2, -3),), 1
    yield make(0, 2), ((1, 1), (0, 1)), 2
    yield make(2, 0), ((1, 0), (0, 0))
    yield make(2, 3, 1, 4), ((0, 1), (1, 0), (2, 2), (0, 3)), 1
    yield make(2, 1, 2, 1, 2, 2), ((1, 0), (0, 1), (0, 0), (1, 1), (0, 0), (0, 1))
    yield make.extremes(), ((1, 1),), make.extremes()[5].item()
    yield make(33, 65), ((2, 1), (3, 4)), 1
    yield make(4099), ((5, 70),)


@register_samples("Tile")
def tile(make: TensorMaker) -> Samples:
    yield make(3), (2,)
    yield make(2, 3), (3, 2)
    yield make(2, 3), (1, 1)
    yield make(2, 3), (2,)
    yield make(3), (2, 1, 2)
    yield make(1, 3), (4, 1)
    yield make(2, 3), ()
    yield make(), ()
    yield make(), (3,)
    yield make(2, 3), (0, 2)
    yield make(0, 2), (2, 2)
    yield make(2, 1, 3, 2), (1, 3, 2, 2)
    yield make.extremes(), (2,)
    yield make(33, 65), (2, 3)


@register_samples("Reshape")
def reshape(make: TensorMaker) -> Samples:
    for shape, target in ((2, 3), (3, 2)), ((2, 3, 4), (4, -1)), ((), (1, 1)), ((1,), ()), ((0, 3), (3, 0)):
        yield make(*shape), target


@register_samples("Meshgrid")
def meshgrid(make: TensorMaker) -> Samples:
    for indexing in "ij", "xy":
        for shapes in ((2,), (3,)), ((3,),), ((2,), (), (4,)), ((0,), (2,)):
            yield tuple(make(*shape) for shape in shapes), indexing


@register_samples("Empty")
def empty(make: TensorMaker) -> Samples:
    for shape in SHAPES:
        yield shape, make.dtype, torch.device("cpu")


@register_samples("EmptyLike")
def empty_like(make: TensorMaker) -> Samples:
    yield from ((make(*shape),) for shape in SHAPES)
    yield make(2, 3), torch.int32


@register_samples("NewEmpty")
@register_samples("NewOnes")
@register_samples("NewZeros")
def new(make: TensorMaker) -> Samples:
    yield from ((make(2), shape) for shape in SHAPES)
    yield make(), (2, 3), torch.int32


@register_samples("Identity")
def identity(make: TensorMaker) -> Samples:
    yield from ((make(*shape),) for shape in SHAPES)
    yield (make.extremes(),)


@register_samples("InplaceCopy")
@register_samples("aten::copy_")
def inplace_copy(make: TensorMaker) -> Samples:
    for target, source in BROADCASTS:
        yield make(*torch.broadcast_shapes(target, source)), make(*source)
    yield make(8), make.extremes()
    for dtype in torch.float32, torch.int64, torch.bool:
        yield make(2, 3), make(2, 3, low=0, dtype=dtype)


@register_samples("Cast")
def cast(make: TensorMaker) -> Samples:
    for dtype in DTYPE_BY_ID.values():
        # C leaves it undefined what a negative float is as an unsigned integer.
        yield make(2, 5, low=-4 if dtype.is_signed else 0) * make(5, dtype=torch.bool).to(make.dtype), dtype
    for shape in (), (0, 2), (33, 65):
        yield make(*shape), torch.float16 if make.dtype == torch.float32 else torch.float32
    if not make.dtype.is_floating_point:
        yield make.extremes(), torch.int8
    yield make.extremes(), torch.float16


@register_samples("DynamicBroadcastTo")
def broadcast_to(make: TensorMaker) -> Samples:
    for shape, other in BROADCASTS:
        yield make(*shape), tuple(torch.broadcast_shapes(shape, other))
    yield make(2, 1), (3, -1, 4)


@register_samples("PixelShuffle")
def pixel_shuffle(make: TensorMaker) -> Samples:
    for shape, factor in ((4, 2, 3), 2), ((2, 18, 2, 1), 3), ((1, 3, 2, 2), 1), ((2, 1, 8, 1, 2), 2), ((0, 4, 2, 2), 2):
        yield make(*shape), factor


@register_samples("MaskedSelect")
def masked_select(make: TensorMaker) -> Samples:
    for shape, mask in BROADCASTS:
        yield make(*shape), make(*mask, dtype=torch.bool)
    for fill in False, True:
        yield make.extremes(), torch.full((8,), fill)


@register_samples("NonZero")
def non_zero(make: TensorMaker) -> Samples:
    for shape in SHAPES:
        yield (torch.where(make(*shape, dtype=torch.bool), make(*shape), torch.zeros((), dtype=make.dtype)),)
    yield (make.extremes(),)
    yield (torch.zeros(2, 3, dtype=make.dtype),)


@register_samples("UniqueConsecutive")
def unique_consecutive(make: TensorMaker) -> Samples:
    runs = torch.tensor([[1, 1, 0, 3], [1, 1, 0, 3], [3, 3, 2, 2], [1, 1, 0, 3]]).to(make.dtype)
    for dim in None, 0, -1:
        yield runs, True, True, dim
    for inverse, counts in (False, False), (True, False), (False, True):
        yield runs[2].clone(), inverse, counts
    for values in make(), make(0), make(67), make.extremes():
        yield values, True, True


@register_samples("SearchSorted")
def search_sorted(make: TensorMaker) -> Samples:
    ordered = torch.tensor([[0, 1, 1, 3, 4], [1, 2, 2, 2, 3]]).to(make.dtype)
    for right in False, True:
        yield ordered[0].clone(), make(2, 3, low=-1, high=5), None, torch.int64, right
        yield ordered, torch.tensor([[1, 0, 4], [2, 3, 5]]).to(make.dtype), None, torch.int32, right
        yield ordered[1].clone(), 2, None, torch.int64, right
    yield torch.tensor([3, 0, 2, 1]).to(make.dtype), make(5, low=0), torch.tensor([1, 3, 2, 0])
    yield make(0), make(2)
    yield ordered[0].clone(), make(0)
    yield ordered[0].clone(), make()


@register_samples("SequenceLen")
def sequence_len(make: TensorMaker) -> Samples:
    yield ((make(2), make(), 3),)
    yield ((),)
