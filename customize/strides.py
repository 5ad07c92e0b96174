"""The strides that torch gives to new tensors."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..dispatcher.tensors import memory_order, strides_in_order


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


class Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def strides_beside(self, shape: Sequence[int]) -> tuple[int, ...]:
        """Its strides when it is broadcast to `shape`."""
        added = len(shape) - len(self.shape)
        own = zip(self.shape, self.strides, shape[added:], strict=True)
        return (0,) * added + tuple([stride if extent == wanted else 0 for extent, stride, wanted in own])

    def lies_in(self, order: Sequence[int]) -> bool:
        """Whether it has no gaps, and its axes are in this order in memory, the outermost first."""
        expected = strides_in_order(self.shape, order)
        return all(a == b for extent, a, b in zip(self.shape, self.strides, expected, strict=True) if extent > 1)


def pad_order(input: Layout) -> tuple[int, ...]:
    """The order in memory of the axes of torch's pad: channels last if the input's strides suggest it."""
    (shape, strides), plain = input, tuple(range(len(input.shape)))
    if len(shape) not in (4, 5) or not strides[1]:
        return plain
    order, least = (0, *plain[2:], 1), 0
    for axis in reversed(order):
        if strides[axis] < least or (axis == 0 and least == strides[1]):
            return plain
        least = strides[axis] * shape[axis]
    return order


def elementwise_strides(operands: Sequence[Layout], shape: tuple[int, ...]) -> tuple[int, ...]:
    """The strides of torch's result for these operands, which broadcast to `shape`."""
    order = list(range(len(shape)))
    if all(operand.shape == shape for operand in operands):
        for usual in [order, (0, 2, 3, 1)] if len(shape) == 4 else [order]:
            if all(operand.lies_in(usual) for operand in operands):
                return strides_in_order(shape, usual)
        if len(set(operands)) == 1 and operands[0].lies_in(memory_order(operands[0].strides)):
            return operands[0].strides
    all_strides = [operand.strides_beside(shape) for operand in operands]

    def is_outside(a: int, b: int) -> bool | None:
        """The first operand that tells the two axes apart decides."""
        for strides in all_strides:
            if strides[a] and strides[b] and (strides[a] != strides[b] or shape[a] > shape[b]):
                return strides[a] >= strides[b]
        return None

    # An insertion sort from the innermost axis, which passes over the axes that it cannot compare.
    order.reverse()
    for moving in range(1, len(order)):
        for earlier in range(moving - 1, -1, -1):
            if verdict := is_outside(order[earlier], order[moving]):
                order[earlier], order[moving], moving = order[moving], order[earlier], earlier
            elif verdict is not None:
                break
    return strides_in_order(shape, order[::-1])
