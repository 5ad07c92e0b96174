"""Questions about the tensors in a call."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    """The tensors among `values`, and inside those that are tuples or lists."""
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, (tuple, list)):
            found += tensors_in(value)
    return found


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    """`value` with `function` applied to each tensor in it, through tuples and lists."""
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, (tuple, list)):
        items = [map_tensors(function, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def needs_grad(tensors: Iterable[Tensor]) -> bool:
    return any(tensor.requires_grad for tensor in tensors) and torch.is_grad_enabled()


def is_bare(tensor: Tensor) -> bool:
    """Whether a tensor is just its memory: no subclass, tracer, vmap or forward-mode tangent rides on it."""
    return (
        not torch.compiler.is_compiling()
        and type(tensor) in (Tensor, torch.nn.Parameter)
        and tensor.layout is torch.strided
        and not tensor.is_nested
        and torch.func.debug_unwrap(tensor, recurse=False) is tensor
        and forward_ad.unpack_dual(tensor).tangent is None
    )
