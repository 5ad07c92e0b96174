"""Lends device tensors to a CPU kernel for one call, and brings its results and writes back."""

from typing import Any

import torch
from torch import Tensor

from ...dispatcher.errors import Unsupported
from . import private
from .memory import CPU, Memory, alias, set_storage, span


class Stage:
    """Tensors that share memory on the device share it on the host too, so kernels see the same overlaps."""

    __slots__ = ("copied", "hosts", "memory", "storages", "twins", "whole")

    def __init__(self, memory: Memory, whole: bool = False) -> None:
        self.memory = memory
        self.whole = whole  # whether the kernel may look at bytes outside its tensors
        self.twins: dict[int, Tensor] = {}  # the CPU tensor for each device tensor, by id
        self.hosts: dict[int, Any] = {}  # the CPU storage for each device storage, by id
        self.copied: set[int] = set()  # the device storages whose host is a copy
        self.storages: dict[int, tuple[Any, Any]] = {}  # by the id of a CPU storage: it, and its device storage

    def use_copy(self, tensor: Tensor) -> None:
        """Stages this tensor's storage as a copy, which the kernel is free to resize. Call it before `lend`."""
        self.copied.add(id(tensor.untyped_storage()))

    def lend(self, value: Any) -> Any:
        """An argument as the CPU kernel takes it."""
        if isinstance(value, Tensor):
            if value.is_cpu:
                return value
            twin = self.twins.get(id(value))
            if twin is None:
                twin = self.twins[id(value)] = alias(value, self._host(value))
            return twin
        if isinstance(value, (list, tuple)):
            return [self.lend(item) for item in value]
        if isinstance(value, torch.device) and value.type == self.memory.place.type:
            return CPU
        return value

    def _host(self, tensor: Tensor) -> Any:
        storage = tensor.untyped_storage()
        key = id(storage)
        host = self.hosts.get(key)
        if host is None and key not in self.copied:
            host = self.memory.host_storage(storage)
        if host is None or key in self.copied:
            self.copied.add(key)
            host = self.memory.download(storage, host, *((0, storage.nbytes()) if self.whole else span(tensor)))
        self.hosts[key], self.storages[id(host)] = host, (host, storage)
        return host

    def write_back(self, tensor: Tensor) -> None:
        """Gives a device tensor the shape and the values that the kernel left in its twin."""
        twin, storage = self.twins[id(tensor)], tensor.untyped_storage()
        host = twin.untyped_storage()
        stale = id(storage) in self.copied or host is not self.hosts[id(storage)]
        start, stop = span(twin)
        layout = twin.storage_offset(), twin.shape, twin.stride()
        if layout != (tensor.storage_offset(), tensor.shape, tensor.stride()):
            if stop > storage.nbytes():
                storage = self.memory.resized(storage, stop)
            set_storage(tensor, storage, *layout)
        if twin.is_conj() != tensor.is_conj() or twin.is_neg() != tensor.is_neg():
            private.copy_lazy_bits(twin, tensor)
        if stale:
            self.memory.upload(storage, host, start, stop)

    def bring_back(self, result: Any) -> Any:
        """A result as a device tensor. One that is a view of an argument stays one."""
        if isinstance(result, Tensor):
            if result.layout != torch.strided or result.is_quantized or result.is_nested:
                raise Unsupported(f"{self.memory.device.name} holds no sparse, quantized or nested tensors")
            host = result.untyped_storage()
            known = self.storages.get(id(host))
            if known is None:
                known = self.storages[id(host)] = host, self.memory.storage_from(host)
            tensor = self.memory.tensor(known[1], result.dtype, result.storage_offset(), result.shape, result.stride())  # type: ignore[arg-type]
            if result.is_conj() or result.is_neg():
                private.copy_lazy_bits(result, tensor)
            return tensor
        if isinstance(result, (list, tuple)):
            items = [self.bring_back(item) for item in result]
            return items if isinstance(result, list) else tuple(items)
        return result
