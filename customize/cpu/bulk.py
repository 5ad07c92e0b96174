"""What the large-tensor paths of Mul, Pad and Tile share: when they may run, and the layouts that they know."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...dispatcher.tensors import is_bare
from ...dispatcher.torch_private import is_traced
from ..strides import dense_strides

LARGEST_BYTES = 1 << 40
"""Beyond this nothing is planned: torch is left to make the output, or to say that it cannot."""

PLANS_KEPT = 128
"""Making a plan can take a good part of the time that running it does, so each op keeps its latest ones."""


def may_take_over(tensor: Tensor) -> bool:
    """Whether nothing but this tensor's values matters, so that any way to compute the result will do."""
    return (
        tensor.is_cpu
        and not (tensor.requires_grad and torch.is_grad_enabled())
        and not is_traced()  # A graph would keep the strides that this plan was made for.
        and is_bare(tensor)
        and not (tensor.is_conj() or tensor.is_neg() or tensor.is_quantized)
    )


def memory_order(shape: Sequence[int], strides: tuple[int, ...]) -> list[int] | None:
    """The axes from outermost to innermost, if the layout is dense and its strides leave no doubt of that order."""
    if strides == dense_strides(shape):
        return list(range(len(shape)))
    order = sorted(range(len(shape)), key=strides.__getitem__, reverse=True)
    dense = tuple([strides[axis] for axis in order]) == dense_strides([shape[axis] for axis in order])
    return order if dense and len(set(strides)) == len(strides) else None
