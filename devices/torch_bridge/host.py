"""Runs a CPU function on the device's tensors: the one implementation of a fallback."""

import re
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ...dispatcher import torch_private
from ...dispatcher.call.op import CPU, Args, Op
from ...dispatcher.call.policy import COPY
from ...dispatcher.errors import Unsupported
from ...dispatcher.tensors import span, tensors_in
from . import strided
from .memory import Memory, alias, set_storage

# The factories' ops, which write all of their only tensor and do not read it.
_FILLING = frozenset(["aten::fill_.Scalar", "aten::zero_", "aten::normal_", "aten::uniform_", "aten::random_.from"])
# These write only the elements that they are told to, so threads may share one tensor as they do on the CPU.
_SCATTERING = re.compile(r"aten::(_?index_[a-z_]+|masked_fill|masked_scatter|scatter[a-z_]*|put)_(\.|$)")


def on_host(memory: Memory, op: Op, function: Callable[[Args], Any]) -> Callable[[Args], Any]:
    """Makes `function`, which takes the arguments of `op` on the CPU, take them on the device."""
    trusted, is_aten = all(kernel.built_in for kernel in op.kernels["cpu"]), op.overload is not None
    whole, overwrites = "as_strided" in op.name or not trusted, op.name == COPY or op.name in _FILLING
    fills, scatters = op.name in _FILLING, _SCATTERING.match(op.name)

    def run(args: Args, resizable: bool = False) -> Any:
        memory.wait(args[0].untyped_storage() if fills else None)
        stage = Stage(memory, whole, trusted, not is_aten and torch.is_grad_enabled())
        if not op.written_slots:
            return stage.to_device(function(stage.to_host(args)))

        written = tensors_in([args[slot] for slot in op.written_slots])
        stage.will_write(written, resizable, overwrites)
        host_args = stage.to_host(args)
        if scatters and stage.copies and threading.active_count() > 1:  # Alone, one write for all is as right.
            stage.before = strided.snapshot(host_args[0])
        try:
            result = function(host_args)
        except RuntimeError as error:
            # An `out` of the wrong size is rare, and ATen finds it out before it computes anything.
            if resizable or not is_aten or "not resizable" not in str(error):
                raise
            return run(args, resizable=True)
        for tensor in written:
            stage.write_back(tensor)
        return stage.to_device(result)

    return run


class Stage:
    """The host tensors of one call. They have the device's strides and share memory where its tensors do."""

    def __init__(self, memory: Memory, whole: bool = False, trusted: bool = True, tracked: bool = False) -> None:
        self.memory = memory
        self.whole = whole  # The function may look at bytes outside its tensors.
        self.trusted = trusted  # It keeps neither its arguments nor its results.
        self.tracked = tracked  # Autograd is to follow it.
        self.before: Tensor | None = None  # a snapshot of the one tensor that it writes, if only changes go back
        self.hosts: dict[int, Tensor] = {}  # by the id of a device tensor
        self.originals: dict[int, Tensor] = {}  # the reverse
        self.copies: dict[int, Any] = {}  # by the id of a device storage: its copy on the host, if it needs one
        self.origins: dict[int, tuple[Any, Any]] = {}  # by the id of a host storage: it, and its device storage

    def will_write(self, tensors: Sequence[Tensor], resizable: bool, overwrite: bool) -> None:
        """Call this first. A function can resize only a copy; and what it will overwrite need not be fetched."""
        for tensor in tensors:
            if resizable or not tensor.numel():
                self.copies[id(tensor.untyped_storage())] = None
        for tensor in tensors:
            if tensor.is_cpu:
                self.originals[id(tensor)] = tensor
            elif overwrite:
                self.host_tensor(tensor, fetch=False)

    def to_host(self, values: Sequence[Any]) -> Any:
        found = []
        for value in values:
            if isinstance(value, Tensor):
                value = self.host_tensor(value)
            elif type(value) in (list, tuple):
                value = self.to_host(value)
            elif type(value) is torch.device and value.type == self.memory.device.name:
                value = CPU
            found.append(value)
        return found if type(values) is list else tuple(found)

    def host_tensor(self, tensor: Tensor, fetch: bool = True) -> Tensor:
        if tensor.device != self.memory.place:
            return tensor.cpu()
        if id(tensor) not in self.hosts:
            # Autograd may save a tensor that it follows, so that one must be a copy.
            host = tensor.cpu() if self.tracked and tensor.requires_grad else alias(tensor, self._bytes(tensor, fetch))
            self.hosts[id(tensor)], self.originals[id(host)] = host, tensor
        return self.hosts[id(tensor)]

    def _bytes(self, tensor: Tensor, fetch: bool) -> Any:
        """A host storage that holds the tensor where its own storage does."""
        storage = tensor.untyped_storage()
        block = self.memory.block_of(storage)
        if (found := block.host) is None or id(storage) in self.copies:
            start, stop = (0, 0) if not fetch else (0, block.nbytes) if self.whole else span(tensor)
            found = self.copies[id(storage)] = self.memory.download(block, self.copies.get(id(storage)), start, stop)
        self.origins[id(found)] = found, storage
        return found

    def write_back(self, tensor: Tensor) -> None:
        """Gives a device tensor the shape and the values that the function left in its host tensor."""
        if tensor.is_cpu:
            return
        host, storage = self.hosts[id(tensor)], tensor.untyped_storage()
        data = host.untyped_storage()
        stale = id(storage) in self.copies or id(data) not in self.origins
        layout = host.storage_offset(), host.shape, host.stride()
        if layout != (tensor.storage_offset(), tensor.shape, tensor.stride()):
            if host.numel() and (stop := span(host)[1]) > storage.nbytes():
                storage = self.memory.resized(storage, stop)
            set_storage(tensor, storage, *layout)
        if host.is_conj() != tensor.is_conj() or host.is_neg() != tensor.is_neg():
            torch_private.copy_lazy_bits(host, tensor)
        if stale and self.before is not None:
            strided.write_changes(self.memory, storage, host, self.before)
        elif stale:
            strided.write(self.memory, storage, host)

    def to_device(self, result: Any) -> Any:
        """A result on the device. One that is an argument, or a view of one, stays so."""
        if not isinstance(result, Tensor):
            if not isinstance(result, (list, tuple)):
                return result
            items = [self.to_device(item) for item in result]
            return items if isinstance(result, list) else tuple(items)
        if self.originals and id(result) in self.originals:
            return self.originals[id(result)]
        if result.layout is not torch.strided or result.is_quantized or result.is_nested:
            raise Unsupported(f"{self.memory.device.name} holds no sparse, quantized or nested tensors")
        data = result.untyped_storage()
        known = self.origins.get(id(data))
        if (self.tracked and result.requires_grad) or (known is None and not self.trusted):
            return result.to(self.memory.place)
        if known is None:
            known = self.origins[id(data)] = data, self.memory.storage_from(data)
        tensor = self.memory.tensor(known[1], result.dtype, int(result.storage_offset()), result.shape, result.stride())
        if result.is_conj() or result.is_neg():
            torch_private.copy_lazy_bits(result, tensor)
        return tensor
