"""Tile."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ...dispatcher import OpRunner, TensorSpec, Unsupported, register, register_infer
from ...dispatcher.call.equivalents import Run
from ...dispatcher.call.registry import register_equivalent
from ...dispatcher.compiled.entries import compiled
from ...dispatcher.infer.shapes import Shape, check_not_negative, left_pad, product
from ...dispatcher.schema.spec import UNKNOWN, UNKNOWN_RANK
from ...dispatcher.tensors import check_storage
from . import large

LARGE_FROM = 1 << 16
"""Below this many output elements, the large path does not earn back its cost."""

_FEW_COPIES = 16


@register_infer("Tile")
def infer_tile(input: TensorSpec, dims: Shape | TensorSpec) -> TensorSpec:
    if isinstance(dims, TensorSpec):
        if (length := product(dims.shape)) == UNKNOWN:
            return TensorSpec(UNKNOWN_RANK, input.dtype)
        dims = (UNKNOWN,) * length
    else:
        check_not_negative(dims, "dims")
    if input.rank is None:
        return input
    rank = max(input.rank, len(dims))
    pairs = zip(left_pad(input.shape, rank), left_pad(dims, rank), strict=True)
    return TensorSpec([product(pair) for pair in pairs], input.dtype)


@register("Tile", device="cpu")
@compiled("Tile")
def tile(op: OpRunner, input: Tensor, dims: tuple[int, ...]) -> Tensor:
    # A tracer's sizes must not be compared: that would tie its graph to them.
    if is_dynamo_compiling() or type(elements := input.numel() * math.prod(dims)) is not int:
        return torch.tile(input, dims)
    check_storage(input, "input")
    if elements <= 0 or elements > large.MOST_ELEMENTS or (dims and min(dims) < 0):
        if max(op.infer(input, dims).shape) >= 2**63:
            raise OverflowError  # torch would let the extent wrap around.
    elif elements >= LARGE_FROM:
        if (tiled := large.tile(input, dims)) is not None:
            return tiled
    elif _suits_cat(input, dims):
        for axis, copies in enumerate(dims, -len(dims)):
            if copies > 1:
                input = torch.cat((input,) * copies, axis)
        return input
    return torch.tile(input, dims)


def _suits_cat(input: Tensor, dims: tuple[int, ...]) -> bool:
    """On a small tensor, torch.tile spends its time on views, and a `cat` per axis is several times faster."""
    return (
        type(input) is Tensor
        and input.is_cpu
        and not input.requires_grad
        and (input.itemsize > 2 or not input.is_floating_point())  # Under autocast, `cat` refuses some of these.
        and 0 < len(dims) <= input.dim() <= 3  # From rank 4, `cat` may choose channels-last.
        and len(dims) < sum(dims) <= _FEW_COPIES
    )


def _from_aten(run: Run, input: Tensor, repeats: list[int]) -> Any:
    if len(repeats) < input.dim():
        raise Unsupported("there are fewer repeats than axes")
    return run(input, tuple(repeats))


def _to_aten(run: Run, input: Tensor, dims: Shape) -> Any:
    return run(input, list(left_pad(dims, input.dim())))


register_equivalent("Tile", "aten::repeat", _from_aten, _to_aten)
