"""Samples of the ops that trade blocks of space for batch entries or channels."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..conformance.sampling import TensorMaker
from .entries import Samples, entry, floats

Pairs = tuple[tuple[int, int], ...]

PAIRS = ((1, 0), (0, 2))
_NOTHING = ((0, 0), (0, 0))


def _offsets(blocks: int | tuple[int, ...]) -> list[tuple[Any, ...]]:
    """For each place in a block, the index of all the elements that have it."""
    blocks = (blocks, blocks) if isinstance(blocks, int) else blocks
    return [(..., *(slice(o, None, b) for o, b in zip(at, blocks, strict=True))) for at in np.ndindex(*blocks)]


def _space_to_batch(x: Tensor, blocks: int | tuple[int, ...], paddings: Pairs) -> Tensor:
    padded = F.pad(x, [amount for pair in reversed(paddings) for amount in pair])
    return torch.cat([padded[at] for at in _offsets(blocks)])


def _batch_to_space(x: Tensor, blocks: int | tuple[int, ...], crops: Pairs) -> Tensor:
    offsets = _offsets(blocks)
    parts = x.tensor_split(len(offsets))
    factors = (1,) * (x.dim() - len(crops)) + tuple(step.step for step in offsets[0][1:])
    whole = x.new_zeros(tuple(np.multiply(parts[0].shape, factors)))
    for part, at in zip(parts, offsets, strict=True):
        whole[at] = part
    return F.pad(whole, [-amount for pair in reversed(crops) for amount in pair])


@entry(
    "PixelShuffle",
    reference=F.pixel_shuffle,
    bad={"multiple": (floats(3, 1, 1), 2), "at least 1": (floats(4, 1, 1), -2)},
)
def pixel_shuffle(make: TensorMaker) -> Samples:
    for shape, factor in ((4, 2, 3), 2), ((2, 18, 2, 1), 3), ((1, 3, 2, 2), 1), ((2, 1, 8, 1, 2), 2), ((0, 4, 2, 2), 2):
        yield make(*shape), factor


@entry(
    "SpaceToBatchND",
    reference=_space_to_batch,
    bad={"multiple": (floats(1, 1, 2, 2), (2, 2), PAIRS), "rank 3 or more": (floats(1, 2), (2, 2), PAIRS)},
)
def space_to_batch_nd(make: TensorMaker) -> Samples:
    yield make(1, 2, 2, 6), (2, 3), _NOTHING
    yield make(2, 17, 3, 2), (2, 1), ((1, 0), (1, 2))
    yield make(2, 5), (3,), ((0, 1),)
    yield make(0, 2, 2, 2), (2, 2), _NOTHING
    yield make(1, 1, 2), 2, PAIRS


@entry(
    "BatchToSpaceND",
    reference=_batch_to_space,
    bad={"multiple": (floats(3, 1, 2, 2), (2, 2), PAIRS), "leaves none": (floats(4, 1, 1, 1), (2, 2), PAIRS)},
)
def batch_to_space_nd(make: TensorMaker) -> Samples:
    yield make(6, 2, 1, 2), (2, 3), _NOTHING
    yield make(4, 17, 2, 5), (2, 1), ((1, 0), (1, 2))
    yield make(6, 2), (3,), ((0, 1),)
    yield make(0, 2, 1, 1), (2, 2), _NOTHING


@entry(
    "SpaceToBatch",
    reference=_space_to_batch,
    bad={"at least 2": (floats(1, 1, 1, 1), 1, PAIRS), "negative": (floats(1, 1, 3, 2), 2, ((-1, 0), (0, 0)))},
)
def space_to_batch(make: TensorMaker) -> Samples:
    yield make(1, 2, 2, 4), 2, _NOTHING
    yield make(2, 17, 3, 2), 2, ((1, 0), (1, 3))
    yield make(1, 1, 4, 3), 3, ((0, 2), (0, 0))
    yield make(0, 2, 2, 2), 2, _NOTHING


@entry("BatchToSpace", reference=_batch_to_space, bad={"rank 4": (floats(4, 2, 2), 2, PAIRS)})
def batch_to_space(make: TensorMaker) -> Samples:
    yield make(4, 2, 1, 2), 2, _NOTHING
    yield make(8, 17, 2, 3), 2, ((1, 0), (1, 3))
    yield make(9, 1, 2, 1), 3, ((0, 2), (0, 0))
    yield make(0, 2, 1, 1), 2, _NOTHING
