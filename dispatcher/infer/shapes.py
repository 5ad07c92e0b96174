"""Arithmetic on shapes that may have unknown extents or an unknown rank."""

import math
from collections.abc import Sequence

from ..errors import ArgumentValueError
from ..spec import UNKNOWN, UNKNOWN_RANK

Shape = tuple[int, ...]


def product(extents: Sequence[int]) -> int:
    """The number of elements. A zero settles it even beside unknown extents."""
    if 0 in extents:
        return 0
    return UNKNOWN if any(extent < 0 for extent in extents) else math.prod(extents)


def left_pad(extents: Sequence[int], rank: int) -> Shape:
    return (1,) * (rank - len(extents)) + tuple(extents)


def broadcast_shape(x: Sequence[int], y: Sequence[int], x_name: str = "x", y_name: str = "y") -> Shape:
    x, y = tuple(x), tuple(y)
    for name, shape in ((x_name, x), (y_name, y)):
        if shape != UNKNOWN_RANK and any(extent < UNKNOWN for extent in shape):
            raise ArgumentValueError(f"{name} has shape {shape}, but -2 (an unknown rank) must stand alone")
    if UNKNOWN_RANK in (x, y):
        return UNKNOWN_RANK
    rank = max(len(x), len(y))
    extents = []
    for axis, (a, b) in enumerate(zip(left_pad(x, rank), left_pad(y, rank), strict=True), -rank):
        if a == 1 or (a == UNKNOWN and b != 1):
            extents.append(b)
        elif b in (1, UNKNOWN, a):
            extents.append(a)
        else:
            raise ArgumentValueError(
                f"{x_name} (shape {x}) and {y_name} (shape {y}) do not broadcast: {a} against {b} on axis {axis}"
            )
    return tuple(extents)


def check_not_negative(extents: Sequence[int], name: str) -> None:
    for index, extent in enumerate(extents):
        if extent < 0:
            raise ArgumentValueError(f"{name} is {tuple(extents)}, but {name}[{index}] = {extent} is negative")
