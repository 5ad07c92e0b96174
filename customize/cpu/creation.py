"""The ops that allocate. They do so through torch, so they serve every device."""

import torch
from torch import Tensor

from ...dispatcher import ArgumentValueError, OpRunner, TensorSpec, register, register_infer
from ...dispatcher.call.op import CPU
from ...dispatcher.compiled.entries import compiled
from ...dispatcher.infer.shapes import Shape, check_not_negative


@register_infer("Empty")
def infer_empty(size: Shape, dtype: torch.dtype | None, device: torch.device | None, pin_memory: bool) -> TensorSpec:
    check_not_negative(size, "size")
    _check_pinning(pin_memory, device)
    return TensorSpec(size, dtype or torch.get_default_dtype())


@register("Empty", device="*")
@compiled("Empty")
def empty(
    op: OpRunner, size: tuple[int, ...], dtype: torch.dtype | None, device: torch.device | None, pin_memory: bool
) -> Tensor:
    return torch.empty(size=size, dtype=dtype, device=device or CPU, pin_memory=pin_memory)


@register_infer("EmptyLike")
def infer_empty_like(
    input: TensorSpec, dtype: torch.dtype | None, device: torch.device | None, pin_memory: bool
) -> TensorSpec:
    _check_pinning(pin_memory, device)
    return TensorSpec(input.shape, dtype or input.dtype)


@register("EmptyLike", device="*")
@compiled("EmptyLike")
def empty_like(
    op: OpRunner, input: Tensor, dtype: torch.dtype | None, device: torch.device | None, pin_memory: bool
) -> Tensor:
    return torch.empty_like(input, dtype=dtype, device=device, pin_memory=pin_memory)


@register_infer("NewEmpty")
def infer_new_empty(
    input: TensorSpec, size: Shape, dtype: torch.dtype | None, device: torch.device | None
) -> TensorSpec:
    return infer_empty(size, dtype or input.dtype, device, pin_memory=False)


@register("NewEmpty", device="*")
@compiled("NewEmpty", reads_tensors=False)
def new_empty(
    op: OpRunner, input: Tensor, size: tuple[int, ...], dtype: torch.dtype | None, device: torch.device | None
) -> Tensor:
    return input.new_empty(size, dtype=dtype, device=device)


@register_infer("NewOnes")
@register_infer("NewZeros")
def infer_new_filled(input: TensorSpec, size: Shape, dtype: torch.dtype | None) -> TensorSpec:
    return infer_empty(size, dtype or input.dtype, None, pin_memory=False)


@register("NewOnes", device="*")
@compiled("NewOnes", reads_tensors=False)
def new_ones(op: OpRunner, input: Tensor, size: tuple[int, ...], dtype: torch.dtype | None) -> Tensor:
    return input.new_ones(size, dtype=dtype)


@register("NewZeros", device="*")
@compiled("NewZeros", reads_tensors=False)
def new_zeros(op: OpRunner, input: Tensor, size: tuple[int, ...], dtype: torch.dtype | None) -> Tensor:
    return input.new_zeros(size, dtype=dtype)


def _check_pinning(pin_memory: bool, device: torch.device | None) -> None:
    if pin_memory and device is not None and device.type != "cpu":
        raise ArgumentValueError(f"pin_memory is True, but only CPU memory can be pinned, and device is {device}")
    if pin_memory and not torch.accelerator.is_available():
        raise ArgumentValueError("pin_memory is True, but torch sees no accelerator to pin memory for")
