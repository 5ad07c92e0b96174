"""The ops that return views. A view acts on the device's own memory, so they serve every device."""

import torch
from torch import Tensor

from ...dispatcher import ArgumentTypeError, ArgumentValueError, OpRunner, TensorSpec, register, register_infer
from ...dispatcher.compiled.entries import compiled
from ...dispatcher.errors import describe
from ...dispatcher.infer.checks import check_same_dtype
from ...dispatcher.infer.shapes import Shape, product
from ...dispatcher.schema.enums import WORDS_BY_ARGUMENT
from ...dispatcher.schema.spec import UNKNOWN, UNKNOWN_RANK

_INDEXING = WORDS_BY_ARGUMENT["indexing"]


@register_infer("Reshape")
def infer_reshape(input: TensorSpec, shape: Shape | TensorSpec) -> TensorSpec:
    if isinstance(shape, TensorSpec):
        length = product(shape.shape)
        return TensorSpec(UNKNOWN_RANK if length == UNKNOWN else (UNKNOWN,) * length, input.dtype)
    if any(extent < -1 for extent in shape) or shape.count(-1) > 1:
        raise ArgumentValueError(f"shape is {shape}, but its extents must be at least 0, apart from one -1")

    elements = product(input.shape)
    stated = product([extent for extent in shape if extent != -1])
    if -1 in shape and stated == 0:
        raise ArgumentValueError(f"shape is {shape}, whose -1 could be anything beside an extent of 0")
    if elements == UNKNOWN:
        known = product([extent for extent in input.shape if extent > 0])
        if -1 not in shape and stated % known:
            raise ArgumentValueError(f"shape is {shape}, which no input of shape {input.shape} can fill")
        return TensorSpec(shape, input.dtype)
    if elements % stated if -1 in shape else elements != stated:
        raise ArgumentValueError(f"shape is {shape}, but input has {elements} elements (shape {input.shape})")
    return TensorSpec([elements // stated if extent == -1 else extent for extent in shape], input.dtype)


@register("Reshape", device="*")
@compiled("Reshape")
def reshape(op: OpRunner, input: Tensor, shape: tuple[int, ...]) -> Tensor:
    return torch.reshape(input, shape)


@register_infer("Meshgrid")
def infer_meshgrid(inputs: tuple[TensorSpec, ...], indexing: int) -> tuple[TensorSpec, ...]:
    if not inputs:
        raise ArgumentValueError("inputs is empty, but a grid needs at least one tensor")
    for index, spec in enumerate(inputs):
        if len(spec.shape) > 1:
            raise ArgumentValueError(f"inputs[{index}] must have rank 0 or 1, but has shape {spec.shape}")
    check_same_dtype(**{f"inputs[{index}]": spec for index, spec in enumerate(inputs)})
    extents = [product(spec.shape) for spec in inputs]
    if _INDEXING[indexing] == "xy":
        extents[:2] = reversed(extents[:2])
    return (TensorSpec(extents, inputs[0].dtype),) * len(inputs)


@register("Meshgrid", device="*")
@compiled("Meshgrid")
def meshgrid(op: OpRunner, inputs: tuple[Tensor, ...], indexing: int) -> tuple[Tensor, ...]:
    for tensor in inputs:
        if tensor.is_nested:  # ATen would crash.
            raise ArgumentTypeError(f"inputs holds {describe(tensor)}, but a grid is made of vectors")
    return torch.meshgrid(*inputs, indexing=_INDEXING[indexing])
