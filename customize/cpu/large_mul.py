"""Mul of large CPU tensors: equal to torch's to the bit, without its temporaries and page faults.

For mixed dtypes torch first casts each operand into a whole new tensor. Here an operand is cast into the output
and multiplied there.
"""

import functools
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...devices.cpu import pages
from ...dispatcher.schema.values import Number
from ..strides import dense_strides
from . import bulk

BLOCK_BYTES = 16 << 20
"""The output is cast into and multiplied a block at a time, so the second pass finds it in the cache."""

SCRATCH_BYTES = 2 << 20
"""Up to this size, torch may cast a second operand whole: the steps that avoid it would cost more than it does."""

_Layout = tuple[tuple[int, ...], tuple[int, ...], torch.dtype]  # shape, strides, dtype
_NUMBER: Any = ((), (), None)


class Plan(NamedTuple):
    output: _Layout
    cast: tuple[int, ...]  # which operands are cast, a block at a time
    blocks: tuple[int, ...]  # their lengths in memory order; none if the output is taken whole


def multiply(input: Tensor, other: Tensor | Number, large_from: int) -> Tensor:
    if input.is_nested or (isinstance(other, Tensor) and other.is_nested):
        return input.mul(other)
    if isinstance(other, Tensor):
        shape = input.shape
        if shape == other.shape and (
            shape.numel() <= large_from or (input.dtype is other.dtype and input.nbytes < pages.HUGE_FROM_BYTES)
        ):
            return input.mul(other)
        if not bulk.may_take_over(other):
            return input.mul(other)
    if not bulk.may_take_over(input):
        return input.mul(other)
    plan = _plan(_layout(input), _layout(other), torch.result_type(input, other), large_from)
    if plan is None:
        return input.mul(other)

    out = pages.empty(*plan.output)
    factors: list[Any] = [input, other]
    if plan.blocks:
        _multiply_in_blocks(out, factors, plan)
        return out
    if plan.cast:
        factors[plan.cast[0]] = out.copy_(factors[plan.cast[0]])
    return torch.mul(*factors, out=out)


def _multiply_in_blocks(out: Tensor, operands: list[Any], plan: Plan) -> None:
    """All the operands but scalars lie in memory as `out` does."""
    flat, *sides = [x.as_strided((out.numel(),), (1,)) if _has_axes(x) else x for x in (out, *operands)]
    pieces = [x.split_with_sizes(plan.blocks) if _has_axes(x) else [x] * len(plan.blocks) for x in (flat, *sides)]
    end = 0
    for length, block, *factors in zip(plan.blocks, *pieces, strict=True):
        end += length
        factors[plan.cast[0]] = block.copy_(factors[plan.cast[0]])
        if len(plan.cast) == 2:
            # The second operand is cast into the part of the output that comes next, while there is one.
            scratch = flat[end : end + length] if end + length <= flat.numel() else torch.empty_like(block)
            factors[1] = scratch.copy_(factors[1])
        torch.mul(*factors, out=block)


def _has_axes(operand: Tensor | Number) -> bool:
    return isinstance(operand, Tensor) and operand.dim() > 0


def _layout(operand: Tensor | Number) -> _Layout:
    return (operand.shape, operand.stride(), operand.dtype) if isinstance(operand, Tensor) else _NUMBER


@functools.lru_cache(bulk.PLANS_KEPT)
def _plan(x: _Layout, y: _Layout, dtype: torch.dtype, large_from: int) -> Plan | None:
    """How to multiply such operands, or None if torch does as well or must report an error."""
    shape = _broadcast(x[0], y[0])
    elements = math.prod(shape)
    strides = _output_strides([x, y], shape) if elements > large_from else None
    # Complex products round differently in ATen's vector loop and in its tail, so blocks would move last bits.
    cast = () if dtype.is_complex else tuple(i for i, (s, _, d) in enumerate((x, y)) if s == shape and d != dtype)
    if (
        strides is None
        or elements * dtype.itemsize > bulk.LARGEST_BYTES
        or not (cast or elements * dtype.itemsize >= pages.HUGE_FROM_BYTES)
    ):
        return None
    whole_up_to = SCRATCH_BYTES if len(cast) == 2 else BLOCK_BYTES
    cut = cast and elements * dtype.itemsize > whole_up_to and all(layout[0] in (shape, ()) for layout in (x, y))
    longest = max(1, BLOCK_BYTES // dtype.itemsize)
    return Plan((shape, strides, dtype), cast, _blocks(elements, longest, len(cast) == 2) if cut else ())


def _blocks(elements: int, longest: int, needs_scratch: bool) -> tuple[int, ...]:
    """With scratch, each block leaves as much after it, but for a last one of an eighth of the output at most."""
    lengths, left = [], elements
    while left:
        halve = needs_scratch and left > min(longest, -(-elements // 8))
        lengths.append(min(longest, left // 2 if halve else left))
        left -= lengths[-1]
    return tuple(lengths)


def _broadcast(x: tuple[int, ...], y: tuple[int, ...]) -> tuple[int, ...]:
    """The output's shape, or an empty one if there is none."""
    rank = max(len(x), len(y))
    pairs = list(zip((1,) * (rank - len(x)) + x, (1,) * (rank - len(y)) + y, strict=True))
    return tuple([b if a == 1 else a for a, b in pairs]) if all(a == b or 1 in (a, b) for a, b in pairs) else (0,)


def _output_strides(operands: list[_Layout], shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """The strides that torch would give the output, in the layouts where that is plain to see."""
    layouts = {(extents, strides) for extents, strides, _ in operands if extents}
    if all(strides == dense_strides(extents) for extents, strides in layouts):
        return dense_strides(shape)
    (extents, strides), *others = layouts
    order = None if others else bulk.memory_order(extents, strides)
    long_axes = [axis for axis in order or () if extents[axis] > 1]
    return strides if long_axes != sorted(long_axes) else None
