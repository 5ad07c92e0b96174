"""Samples of the ops that return views."""

import torch

from ..conformance.sampling import TensorMaker
from .entries import Samples, entry, floats


@entry("Reshape", reference=torch.reshape, bad={"6 elements": (floats(2, 3), (4,))})
def reshape(make: TensorMaker) -> Samples:
    for shape, target in ((2, 3), (3, 2)), ((2, 3, 4), (4, -1)), ((), (1, 1)), ((1,), ()), ((0, 3), (3, 0)):
        yield make(*shape), target


@entry(
    "Meshgrid",
    reference=lambda inputs, indexing="xy": torch.meshgrid(inputs, indexing=indexing),
    bad={"rank": ((floats(2, 2),),)},
)
def meshgrid(make: TensorMaker) -> Samples:
    for indexing in "ij", "xy":
        for shapes in ((2,), (3,)), ((3,),), ((2,), (), (4,)), ((0,), (2,)):
            yield tuple(make(*shape) for shape in shapes), indexing
    yield ((make(2), make(3)),)
