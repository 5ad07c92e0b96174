"""Large Mul, Pad and Tile from torch ops, for when the compiled core does not take the call.

Each gives torch's result to the bit, in an output on huge pages. Where it could do no better, it gives None.
"""

import math

import torch
from torch import Tensor

from ...devices.cpu import pages
from ...dispatcher.infer.shapes import Shape, left_pad
from ...dispatcher.schema.values import Number
from ...dispatcher.tensors import check_storage, is_bare, is_dense, strides_in_order
from ...dispatcher.torch_private import is_traced
from ..strides import Layout, dense_strides, pad_order

MOST_ELEMENTS = 1 << 36
"""Beyond this, torch is left to make the output, or to say that it cannot."""

LONG_RUN_BYTES = 256
"""ATen pays about as much to start a row as to write this many bytes of it."""


def mul(input: Tensor, other: Tensor | Number) -> Tensor | None:
    """torch casts an operand of another dtype into a whole new tensor. Here it is cast into the output."""
    tensors = {"input": input, "other": other} if isinstance(other, Tensor) else {"input": input}
    dtype, shape = torch.result_type(input, other), _broadcast(input.shape, getattr(other, "shape", ()))
    elements = math.prod(shape)
    # Complex products round differently when they are made in place.
    cast = [] if dtype.is_complex else [x for x in tensors.values() if x.dtype != dtype and x.shape == shape]
    if not (cast or elements * dtype.itemsize >= pages.HUGE_FROM_BYTES) or not 1 < elements <= MOST_ELEMENTS:
        return None
    if not all(map(_may_take_over, tensors.values())) or not (strides := _product_strides([*tensors.values()], shape)):
        return None
    for name, tensor in tensors.items():
        check_storage(tensor, name)
    out = pages.empty(shape, strides, dtype)
    if cast and cast[0] is input:
        input = out.copy_(input)
    elif cast:
        other = out.copy_(cast[0])
    return torch.mul(input, other, out=out)


def pad(input: Tensor, paddings: tuple[tuple[int, int], ...], value: Number) -> Tensor | None:
    shape = [before + extent + after for extent, (before, after) in zip(input.shape, paddings, strict=True)]
    grows = min(map(min, paddings)) >= 0 and math.prod(shape) > input.numel()
    if not _may_take_over(input) or not grows or math.prod(shape) > MOST_ELEMENTS:
        return None
    strides = strides_in_order(shape, pad_order(Layout(tuple(input.shape), input.stride())))
    out = inside = pages.empty(shape, strides, input.dtype).fill_(value)
    for axis, (before, _) in enumerate(paddings):
        inside = inside.narrow(axis, before, input.shape[axis])
    inside.copy_(input)
    return out


def tile(input: Tensor, dims: Shape) -> Tensor | None:
    """torch broadcasts the input, so a short last axis makes every inner loop short. Here the output copies itself."""
    rank = max(input.dim(), len(dims))
    counts, extents = left_pad(dims, rank), left_pad(input.shape, rank)
    shape = [count * extent for count, extent in zip(counts, extents, strict=True)]
    last = max([axis for axis in range(rank) if counts[axis] > 1], default=0)
    has_long_rows = math.prod(extents[last:]) * input.itemsize >= LONG_RUN_BYTES
    if (has_long_rows and math.prod(shape) * input.itemsize < pages.HUGE_FROM_BYTES) or not _may_take_over(input):
        return None

    # Each axis of the output is two: which copy, and where in that copy. Copies of long runs are made last.
    out = pages.empty(shape, dense_strides(shape), input.dtype)
    first = out.view([size for pair in zip(counts, extents, strict=True) for size in pair])
    later = []
    for axis in range(0, 2 * rank, 2):
        if not has_long_rows and first.shape[axis] > 1 and first.stride(axis) * input.itemsize >= LONG_RUN_BYTES:
            first, rest = first.split_with_sizes((1, first.shape[axis] - 1), axis)
            later.append((rest, first))
    first.copy_(input.reshape([size for extent in extents for size in (1, extent)]))
    for rest, written in reversed(later):
        rest.copy_(written)
    return out


def _may_take_over(tensor: Tensor) -> bool:
    """Whether nothing but this tensor's values matters, so that any way to compute the result will do."""
    return (
        tensor.is_cpu
        and not (tensor.requires_grad and torch.is_grad_enabled())
        and not is_traced()  # A graph would keep the strides of this call.
        and is_bare(tensor)
        and not (tensor.is_conj() or tensor.is_neg() or tensor.is_quantized)
        and tensor.numel() > 0
    )


def _broadcast(x: Shape, y: Shape) -> Shape:
    """The output's shape, or an empty one if there is none."""
    if x == y or not y:
        return x
    pairs = list(zip(left_pad(x, len(y)), left_pad(y, len(x)), strict=True))
    return tuple([b if a == 1 else a for a, b in pairs]) if all(a == b or 1 in (a, b) for a, b in pairs) else (0,)


def _product_strides(operands: list[Tensor], shape: Shape) -> Shape | None:
    """The strides that torch would give a product, in the layouts where its casts on the CPU cannot change them."""
    if all(x.stride() == dense_strides(x.shape) for x in operands):
        return dense_strides(shape)
    model, *others = [x for x in operands if x.dim()]
    # An axis of extent 1 has no sure place in the order, unless it is outermost.
    is_clear = 1 not in shape[1:] and (shape[0] > 1 or model.stride(0) == model.numel())
    is_shared = all((x.shape, x.stride()) == (model.shape, model.stride()) for x in others)
    return model.stride() if is_clear and is_shared and is_dense(model) else None
