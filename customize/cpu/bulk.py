"""What the large-tensor paths of Mul, Pad and Tile share: when they may run, and how to copy well with ATen."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ...dispatcher.tensors import is_bare, needs_grad

LONG_RUN_BYTES = 512
"""ATen pays about as much to start a row as to write this many bytes of it."""

_FEW_COLUMNS = 3
_WORDS = {8: torch.int64, 4: torch.int32, 2: torch.int16, 1: torch.uint8}


def may_take_over(*tensors: Tensor) -> bool:
    """Whether nothing but the values of these tensors matters, so that any way to compute the result will do."""
    return not needs_grad(tensors) and all(
        t.is_cpu and is_bare(t) and not (t.is_conj() or t.is_neg() or t.is_quantized) for t in tensors
    )


def row_major_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


def memory_order(tensor: Tensor) -> list[int] | None:
    """The axes from outermost to innermost, if the tensor is dense and its strides leave no doubt of that order."""
    shape, strides = tensor.shape, tensor.stride()
    if strides == row_major_strides(shape):
        return list(range(len(shape)))
    order = sorted(range(len(shape)), key=strides.__getitem__, reverse=True)
    dense = tuple([strides[axis] for axis in order]) == row_major_strides([shape[axis] for axis in order])
    return order if dense and len(set(strides)) == len(strides) else None


def copy(target: Tensor, source: Tensor) -> None:
    """`target.copy_(source)` for one shape and dtype, with fewer and longer inner loops where rows are short."""
    itemsize = target.element_size()
    if (
        target.dim() > 1
        and target.shape[-1] * itemsize < LONG_RUN_BYTES
        and target.stride(-1) == source.stride(-1) == 1
    ):
        # Rows are copied as the widest words that their length and every row's address allow.
        steps = [step for t in (target, source) for step in (int(t.storage_offset()), *t.stride()[:-1])]
        alignment = math.gcd(8, target.data_ptr(), source.data_ptr(), itemsize * math.gcd(target.shape[-1], *steps))
        if alignment > itemsize:
            target, source = target.view(_WORDS[alignment]), source.view(_WORDS[alignment])
    if target.dtype == torch.bool:
        target, source = target.view(torch.uint8), source.view(torch.uint8)  # ATen does not vectorise bool.
    if target.dim() > 1 and target.shape[-1] <= _FEW_COLUMNS < target.shape[-2]:
        for column, values in zip(target.unbind(-1), source.unbind(-1), strict=True):
            column.copy_(values)
    else:
        target.copy_(source)
