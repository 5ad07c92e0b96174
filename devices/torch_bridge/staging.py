"""Lends device tensors to a CPU kernel for one call, and brings its results and writes back."""

from typing import Any

import torch
from torch import Tensor

from ...dispatcher import torch_private
from ...dispatcher.errors import Unsupported
from .memory import CPU, Memory, alias, set_storage, span

_LENT_AS_THEY_ARE = frozenset([int, float, bool, str, type(None), torch.dtype])


class Stage:
    """Tensors that share memory on the device share it on the host too, so kernels see the same overlaps."""

    __slots__ = ("copies", "memory", "origins", "twins", "whole")

    def __init__(self, memory: Memory, whole: bool = False) -> None:
        self.memory = memory
        self.whole = whole  # whether the kernel may look at bytes outside its tensors
        self.twins: dict[int, Tensor] = {}  # the CPU tensor for each device tensor, by id
        self.copies: dict[int, Any] = {}  # the CPU copy of each device storage that needs one, by id
        self.origins: dict[int, tuple[Any, Any]] = {}  # by the id of a CPU storage: it, and its device storage

    def use_copy(self, tensor: Tensor) -> None:
        """Stages this tensor's storage as a copy, which the kernel is free to resize. Call it before `lend`."""
        self.copies[id(tensor.untyped_storage())] = None

    def lend(self, value: Any) -> Any:
        """An argument as the CPU kernel takes it."""
        kind = type(value)
        if kind in _LENT_AS_THEY_ARE:
            return value
        if kind is list or kind is tuple:
            return [self.lend(item) for item in value]
        if not isinstance(value, Tensor):
            return CPU if kind is torch.device and value.type == self.memory.place.type else value
        if id(value) in self.twins:
            return self.twins[id(value)]
        if value.is_cpu:
            return value

        storage = value.untyped_storage()
        host = self.memory.host_storage(storage)
        if host is None or id(storage) in self.copies:
            start, stop = (0, storage.nbytes()) if self.whole else span(value)
            host = self.copies[id(storage)] = self.memory.download(storage, self.copies.get(id(storage)), start, stop)
        self.origins[id(host)] = host, storage
        twin = self.twins[id(value)] = alias(value, host)
        return twin

    def write_back(self, tensor: Tensor) -> None:
        """Gives a device tensor the shape and the values that the kernel left in its twin."""
        twin, storage = self.twins[id(tensor)], tensor.untyped_storage()
        host = twin.untyped_storage()
        stale = id(storage) in self.copies or id(host) not in self.origins
        start, stop = span(twin)
        layout = twin.storage_offset(), twin.shape, twin.stride()
        if layout != (tensor.storage_offset(), tensor.shape, tensor.stride()):
            if stop > storage.nbytes():
                storage = self.memory.resized(storage, stop)
            set_storage(tensor, storage, *layout)
        if twin.is_conj() != tensor.is_conj() or twin.is_neg() != tensor.is_neg():
            torch_private.copy_lazy_bits(twin, tensor)
        if stale:
            self.memory.upload(storage, host, start, stop)

    def bring_back(self, result: Any) -> Any:
        """A result as a device tensor. One that is a view of an argument stays one."""
        if isinstance(result, Tensor):
            if result.layout is not torch.strided or result.is_quantized or result.is_nested:
                raise Unsupported(f"{self.memory.device.name} holds no sparse, quantized or nested tensors")
            host = result.untyped_storage()
            known = self.origins.get(id(host))
            if known is None:
                known = self.origins[id(host)] = host, self.memory.storage_from(host)
            tensor = self.memory.tensor(known[1], result.dtype, result.storage_offset(), result.shape, result.stride())  # type: ignore[arg-type]
            if result.is_conj() or result.is_neg():
                torch_private.copy_lazy_bits(result, tensor)
            return tensor
        if isinstance(result, (list, tuple)):
            items = [self.bring_back(item) for item in result]
            return items if isinstance(result, list) else tuple(items)
        return result
