"""Tile."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ...dispatcher import OpRunner, TensorSpec, Unsupported, register, register_infer
from ...dispatcher.call.equivalents import Run, map_arguments
from ...dispatcher.compiled.entries import compiled
from ...dispatcher.infer.shapes import Shape, check_not_negative, left_pad, product
from ...dispatcher.schema.spec import MAX_AXES, UNKNOWN, UNKNOWN_RANK
from ...dispatcher.tensors import check_storage

MOST_ELEMENTS = 1 << 36
"""No memory holds more, and sizes far beyond it can overflow."""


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
    if len(dims) > MAX_AXES:
        op.infer(input, dims)  # It refuses them.
    # A tracer's sizes must not be compared: that would tie its graph to them.
    if not is_dynamo_compiling() and type(elements := input.numel() * math.prod(dims)) is int:
        check_storage(input, "input")
        is_ordinary = 0 < elements <= MOST_ELEMENTS and min(dims, default=0) >= 0
        if not is_ordinary and max(op.infer(input, dims).shape) >= 2**63:
            raise OverflowError  # torch would let the extent wrap around.
    return torch.tile(input, dims)


def _from_aten(run: Run, input: Tensor, repeats: list[int]) -> Any:
    if len(repeats) < input.dim():
        raise Unsupported("there are fewer repeats than axes")
    return run(input, tuple(repeats))


def _to_aten(run: Run, input: Tensor, dims: Shape) -> Any:
    return run(input, list(left_pad(dims, input.dim())))


map_arguments("Tile", "aten::repeat", _from_aten, _to_aten)
