"""Gives an ArrayDevice's compiler a graph as a function of arrays, which `jax.jit` and its like can trace."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import profiler, torch_private
from ..call.steps import thread
from ..decompose.graph import View
from ..tensors import bytes_needed, is_dense, memory_order
from .device import ArrayDevice, array_of, tensor_of
from .moves import Array


def over_arrays(device: ArrayDevice, inputs: tuple[View, ...], replay: Callable[..., Any]) -> Callable[..., Any]:
    """The ordinary replay, on tensors that hold whatever the compiler passes for arrays."""

    def run(*arrays: Array) -> list[Array]:
        was_traced = thread.is_traced
        try:
            thread.is_traced = True
            with profiler.paused():
                stored = [tensor_of(device, array) for array in arrays]
                tensors = [
                    torch_private.restride(t, v.shape, v.strides, 0) for t, v in zip(stored, inputs, strict=False)
                ]
                return [array_of(device, result) for result in replay(*tensors, *stored[len(inputs) :])]
        finally:
            thread.is_traced = was_traced

    return run


def over_tensors(device: ArrayDevice, compiled: Callable[..., Any]) -> Callable[..., Any]:
    def as_array(value: Tensor | int) -> Array:
        if isinstance(value, Tensor):
            return array_of(device, value if value.is_contiguous() else _as_stored(value))
        return device.upload(torch.tensor(value, device="cpu"))  # As a number, a seed might be compiled in.

    return lambda *inputs: [tensor_of(device, array) for array in compiled(*map(as_array, inputs))]


def _as_stored(tensor: Tensor) -> Tensor:
    """The memory that a tensor spans. Its strides are undone inside the graph, where a transpose is often free."""
    if is_dense(tensor):
        return tensor.permute(memory_order(tensor.stride()))
    return torch_private.restride(tensor, (bytes_needed(0, tensor.shape, tensor.stride(), 1),), (1,), 0)
