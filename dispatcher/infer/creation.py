"""Rules of the ops that allocate."""

import torch

from ..call.registry import register_infer
from ..schema.spec import TensorSpec
from .shapes import Shape, check_not_negative


@register_infer("Empty")
def empty(size: Shape, dtype: torch.dtype | None, device: torch.device | None) -> TensorSpec:
    check_not_negative(size, "size")
    return TensorSpec(size, dtype or torch.get_default_dtype())


@register_infer("EmptyLike")
def empty_like(input: TensorSpec, dtype: torch.dtype | None, device: torch.device | None) -> TensorSpec:
    return TensorSpec(input.shape, dtype or input.dtype)


@register_infer("NewEmpty")
def new_empty(input: TensorSpec, size: Shape, dtype: torch.dtype | None, device: torch.device | None) -> TensorSpec:
    return empty(size, dtype or input.dtype, device)


@register_infer("NewOnes")
@register_infer("NewZeros")
def new_filled(input: TensorSpec, size: Shape, dtype: torch.dtype | None) -> TensorSpec:
    return empty(size, dtype or input.dtype, None)
