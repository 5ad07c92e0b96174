"""Mul of large CPU tensors: equal to torch's to the bit, without its temporaries and page faults.

For mixed dtypes torch first casts each operand into a whole new tensor. Here an operand is cast into the output
and multiplied there, a block at a time, so that the block is still in the cache when it is read back.
"""

import math
from typing import Any

import torch
from torch import Tensor

from ...devices.cpu import pages
from ...dispatcher.values import Number
from .bulk import may_take_over, memory_order, row_major_strides

BLOCK_BYTES = 1 << 20
_BLOCKS_AT_LEAST = 8  # where a block of scratch memory is needed, so that it stays small beside the output


def multiply(input: Tensor, other: Tensor | Number, large_from: int) -> Tensor:
    if not isinstance(other, Tensor):
        tensors, shape = [input], tuple(input.shape)
    elif input.is_nested or other.is_nested:
        return input.mul(other)
    else:
        tensors, shape = [input, other], _broadcast(input.shape, other.shape)
    elements = math.prod(shape)
    if elements <= large_from:
        return input.mul(other)

    dtype = torch.result_type(input, other)
    # Complex products round differently in ATen's vector loop and in its tail, so blocks would move last bits.
    to_cast = [] if dtype.is_complex else [t for t in tensors if t.dtype != dtype and t.shape == shape]
    worthwhile = to_cast or elements * dtype.itemsize >= pages.HUGE_FROM_BYTES
    strides = _output_strides(tensors, shape) if worthwhile and may_take_over(*tensors) else None
    if strides is None:
        return input.mul(other)

    out = pages.empty(shape, strides, dtype)
    if not to_cast:
        return torch.mul(input, other, out=out)
    if all(t.shape == shape or t.dim() == 0 for t in tensors):
        _multiply_in_blocks(out, input, other)
    elif to_cast[0] is input:
        torch.mul(out.copy_(input), other, out=out)
    else:
        torch.mul(input, out.copy_(to_cast[0]), out=out)
    return out


def _multiply_in_blocks(out: Tensor, input: Tensor, other: Tensor | Number) -> None:
    """All the operands but scalars lie in memory as `out` does."""
    operands = [x.as_strided((x.numel(),), (1,)) if isinstance(x, Tensor) and x.dim() else x for x in (input, other)]
    cast = [side for side, x in enumerate(operands) if isinstance(x, Tensor) and x.dim() and x.dtype != out.dtype]
    flat, length = out.as_strided((out.numel(),), (1,)), max(1, BLOCK_BYTES // out.element_size())
    scratch = None
    if len(cast) == 2:
        length = min(length, -(-len(flat) // _BLOCKS_AT_LEAST))
        scratch = flat.new_empty(length)

    for start in range(0, len(flat), length):
        block = flat[start : start + length]
        factors: list[Any] = [x[start : start + length] if isinstance(x, Tensor) and x.dim() else x for x in operands]
        factors[cast[0]] = block.copy_(factors[cast[0]])
        if scratch is not None:
            factors[1] = scratch[: len(block)].copy_(factors[1])
        torch.mul(*factors, out=block)


def _broadcast(x: torch.Size, y: torch.Size) -> tuple[int, ...]:
    """The output's shape, if there is one. If not, the multiplication will say so."""
    if x == y:
        return tuple(x)
    rank = max(len(x), len(y))
    pairs = list(zip((1,) * (rank - len(x)) + x, (1,) * (rank - len(y)) + y, strict=True))
    return tuple([b if a == 1 else a for a, b in pairs]) if all(a == b or 1 in (a, b) for a, b in pairs) else (0,)


def _output_strides(tensors: list[Tensor], shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """The strides that torch would give the output, in the layouts where that is plain to see."""
    if all(t.stride() == row_major_strides(t.shape) for t in tensors):
        return row_major_strides(shape)
    first, *rest = [t for t in tensors if t.dim()]
    alike = all(t.shape == first.shape and t.stride() == first.stride() for t in rest)
    return first.stride() if alike and not first.is_contiguous() and memory_order(first) else None
