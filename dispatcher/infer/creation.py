"""Rules of the ops that allocate."""

import torch

from ..call.registry import register_infer
from ..errors import ArgumentValueError
from ..schema.spec import TensorSpec
from .shapes import Shape, check_not_negative


@register_infer("Empty")
def empty(size: Shape, dtype: torch.dtype | None, device: torch.device | None, pin_memory: bool) -> TensorSpec:
    check_not_negative(size, "size")
    _check_pinning(pin_memory, device)
    return TensorSpec(size, dtype or torch.get_default_dtype())


@register_infer("EmptyLike")
def empty_like(
    input: TensorSpec, dtype: torch.dtype | None, device: torch.device | None, pin_memory: bool
) -> TensorSpec:
    _check_pinning(pin_memory, device)
    return TensorSpec(input.shape, dtype or input.dtype)


@register_infer("NewEmpty")
def new_empty(input: TensorSpec, size: Shape, dtype: torch.dtype | None, device: torch.device | None) -> TensorSpec:
    return empty(size, dtype or input.dtype, device, pin_memory=False)


@register_infer("NewOnes")
@register_infer("NewZeros")
def new_filled(input: TensorSpec, size: Shape, dtype: torch.dtype | None) -> TensorSpec:
    return empty(size, dtype or input.dtype, None, pin_memory=False)


def _check_pinning(pin_memory: bool, device: torch.device | None) -> None:
    if pin_memory and device is not None and device.type != "cpu":
        raise ArgumentValueError(f"pin_memory is True, but only CPU memory can be pinned, and device is {device}")
    if pin_memory and not torch.accelerator.is_available():
        raise ArgumentValueError("pin_memory is True, but torch sees no accelerator to pin memory for")
