"""Refuses, before anything is written, the targets that torch would refuse only after a write, or never."""

from typing import Any, Literal

import torch
from torch import Tensor

from . import torch_private
from .errors import ArgumentValueError
from .tensors import is_bare, is_dense, tensors_in


def check_not_frozen(tensor: Tensor, name: str) -> None:
    """ATen writes to an inference tensor first, and complains afterwards."""
    if not torch.compiler.is_compiling() and tensor.is_inference() and not torch.is_inference_mode_enabled():
        raise ArgumentValueError(f"{name} is an inference tensor, which can be written only in inference mode")


def check_not_leaf(tensor: Tensor, name: str) -> None:
    if torch.is_grad_enabled() and (base := torch_private.base_of(tensor)).requires_grad and base.is_leaf:
        raise ArgumentValueError(
            f"{name}, {'' if base is tensor else 'a view of '}a leaf Variable that requires grad, is being used in an "
            "in-place operation; call it under torch.no_grad()"
        )


def is_expanded(tensor: Tensor) -> bool:
    shape = tensor.shape
    return 0 not in shape and any(n > 1 and stride == 0 for n, stride in zip(shape, tensor.stride(), strict=True))


def check_writable(tensor: Tensor, name: str) -> None:
    check_not_frozen(tensor, name)
    if is_expanded(tensor):
        raise ArgumentValueError(f"{name} is an expanded view, whose elements share memory; write to a clone of it")


def overlap(a: Tensor, b: Tensor) -> Literal["none", "same", "partial", "unknown"]:
    """Whether two tensors share elements. As in torch, that is not worked out for one with gaps."""
    if not (torch_private.share_storage(a, b) and a.numel() and b.numel()):
        return "none"
    if (a.data_ptr(), a.dtype, a.shape, a.stride()) == (b.data_ptr(), b.dtype, b.shape, b.stride()):
        return "same"
    if not (is_dense(a) and is_dense(b)):
        return "unknown"
    return "partial" if a.data_ptr() < b.data_ptr() + b.nbytes and b.data_ptr() < a.data_ptr() + a.nbytes else "none"


def check_not_overlapping(target: Tensor, name: str, source: Tensor) -> None:
    if overlap(target, source) == "partial":
        raise ArgumentValueError(
            f"some elements of {name} and of an input refer to a single memory location; clone one"
        )


def check_apart(targets: dict[str, Any]) -> None:
    """For an op that writes several tensors: each must be writable, and no two may start at the same element."""
    starts: dict[int, str] = {}
    for name, target in targets.items():
        for tensor in tensors_in([target]):
            check_writable(tensor, name)
            has_memory = is_bare(tensor) and tensor.numel() and not tensor.is_meta
            if has_memory and (first := starts.setdefault(tensor.data_ptr(), name)) != name:
                raise ArgumentValueError(f"{first} and {name} share memory, but both are written")
