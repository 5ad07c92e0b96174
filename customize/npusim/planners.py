"""`plan_pad` and `plan_tile`. They are called directly, with no schema in front, so they check their own arguments."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from math import prod

import torch

from ...devices.npusim import Chip, current_chip
from ...dispatcher import ArgumentTypeError, ArgumentValueError, PyboostError, unless_interrupt
from .pad.tiling import PadPlan, pad_tiling
from .plan import MAX_RANK, Shape
from .tile.plan import TilePlan
from .tile.tiling import tile_tiling

_NO_INT = (TypeError, ValueError, RuntimeError)  # The last two are a tensor's, if it has no value.


def plan_pad(
    shape: Sequence[int], dtype: torch.dtype | str, paddings: Sequence[Sequence[int]], chip: Chip | None = None
) -> PadPlan:
    """How the AI Core pads a tensor, given one (before, after) pair per axis. `chip` defaults to the current one."""
    with _errors_of("Pad"):
        sizes, pairs = _extents("shape", shape), _pairs(paddings)
        if not 1 <= len(sizes) <= MAX_RANK:
            raise ArgumentValueError(f"the AI Core takes ranks 1 to {MAX_RANK}, got shape {sizes}")
        if len(pairs) != len(sizes):
            raise ArgumentValueError(
                f"paddings has {len(pairs)} pairs, but input has rank {len(sizes)} (shape {sizes})"
            )
        return pad_tiling(sizes, _itemsize_of(dtype), pairs, _chip_or_current(chip))


def plan_tile(
    shape: Sequence[int], dtype: torch.dtype | str, multiples: Sequence[int], chip: Chip | None = None
) -> TilePlan:
    """How the AI Core tiles a tensor. `chip` defaults to the current one."""
    with _errors_of("Tile"):
        sizes, times = _extents("shape", shape), _extents("multiples", multiples)
        call = f"shape {sizes} with multiples {times}"
        if max(len(sizes), len(times)) > MAX_RANK:
            raise ArgumentValueError(f"the AI Core takes ranks up to {MAX_RANK}, got {call}")
        if 0 in sizes + times:
            raise ArgumentValueError(f"{call} gives an empty result, which launches nothing")
        if prod(sizes + times) >= 1 << 63:
            raise ArgumentValueError(f"{call} has too many elements for int64")
        return tile_tiling(sizes, _itemsize_of(dtype), times, _chip_or_current(chip))


@contextmanager
def _errors_of(op: str) -> Iterator[None]:
    try:
        yield
    except PyboostError as error:
        error.op = op
        raise


def _integers(name: str, values: Iterable[int]) -> Shape:
    try:
        return tuple(operator.index(value) for value in values)
    except unless_interrupt(*_NO_INT):
        raise ArgumentTypeError(f"{name} must be a sequence of ints, got {values!r}") from None


def _extents(name: str, values: Iterable[int]) -> Shape:
    result = _integers(name, values)
    if any(not 0 <= extent < 1 << 63 for extent in result):
        raise ArgumentValueError(f"{name} must hold no negative number and fit int64, got {result}")
    return result


def _pairs(paddings: Iterable[Iterable[int]]) -> tuple[tuple[int, int], ...]:
    try:
        return tuple((operator.index(before), operator.index(after)) for before, after in paddings)
    except unless_interrupt(*_NO_INT):
        raise ArgumentTypeError(
            f"paddings must be one (before, after) pair of ints per axis, got {paddings!r}"
        ) from None


def _itemsize_of(dtype: torch.dtype | str) -> int:
    found = vars(torch).get(dtype) if isinstance(dtype, str) else dtype
    if not isinstance(found, torch.dtype):
        raise ArgumentTypeError(f"dtype must be a torch dtype or its name, such as 'float32', got {dtype!r}")
    if found.itemsize > 8:
        raise ArgumentValueError(f"the AI Core moves elements of at most 8 bytes, so {found} has no tiling")
    return found.itemsize


def _chip_or_current(chip: Chip | None) -> Chip:
    if chip is None:
        return current_chip()
    if not isinstance(chip, Chip):
        raise ArgumentTypeError(f"chip must be a Chip, got {chip!r}")
    return chip
