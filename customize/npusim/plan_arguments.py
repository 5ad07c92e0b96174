"""Checks on what `plan_pad` and `plan_tile` are given. They are called directly, with no schema in front."""

import operator
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch

from ...devices.npusim import Chip, current_chip
from ...dispatcher import ArgumentTypeError, ArgumentValueError, PyboostError, unless_interrupt
from .plan import Shape

_NO_INT = (TypeError, ValueError, RuntimeError)  # The last two are a tensor's, if it has no value.


@contextmanager
def errors_of(op: str) -> Iterator[None]:
    try:
        yield
    except PyboostError as error:
        error.op = op
        raise


def integers(name: str, values: Iterable[int]) -> Shape:
    try:
        return tuple(operator.index(value) for value in values)
    except unless_interrupt(*_NO_INT):
        raise ArgumentTypeError(f"{name} must be a sequence of ints, got {values!r}") from None


def extents(name: str, values: Iterable[int]) -> Shape:
    result = integers(name, values)
    if any(not 0 <= extent < 1 << 63 for extent in result):
        raise ArgumentValueError(f"{name} must hold no negative number and fit int64, got {result}")
    return result


def pairs(paddings: Iterable[Iterable[int]]) -> tuple[tuple[int, int], ...]:
    try:
        return tuple((operator.index(before), operator.index(after)) for before, after in paddings)
    except unless_interrupt(*_NO_INT):
        raise ArgumentTypeError(
            f"paddings must be one (before, after) pair of ints per axis, got {paddings!r}"
        ) from None


def itemsize_of(dtype: torch.dtype | str) -> int:
    found = vars(torch).get(dtype) if isinstance(dtype, str) else dtype
    if not isinstance(found, torch.dtype):
        raise ArgumentTypeError(f"dtype must be a torch dtype or its name, such as 'float32', got {dtype!r}")
    if found.itemsize > 8:
        raise ArgumentValueError(f"the AI Core moves elements of at most 8 bytes, so {found} has no tiling")
    return found.itemsize


def chip_or_current(chip: Chip | None) -> Chip:
    if chip is None:
        return current_chip()
    if not isinstance(chip, Chip):
        raise ArgumentTypeError(f"chip must be a Chip, got {chip!r}")
    return chip
