"""Ties a Device's buffers to torch's storages, and moves their bytes to and from the host."""

import ctypes
import gc
import weakref
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...dispatcher import profiler, torch_private
from ...dispatcher.call.op import CPU
from ...dispatcher.compiled import load
from ...dispatcher.counts import Count
from ...dispatcher.device import defines
from ...dispatcher.errors import ArgumentValueError, DeviceError, OutOfMemoryError, Unsupported, describe
from ...dispatcher.locks import fork_safe_lock
from ...dispatcher.signals import unless_interrupt
from .cache import Cache
from .queue import Queue

set_storage = torch_private.cpu_kernel(torch.ops.aten.set_.source_Storage_storage_offset)

# Opaque buffers get made-up addresses, since torch tells storages apart by them. No process maps this range.
FIRST_MADE_UP_ADDRESS = 1 << 60

Runs = Iterator[tuple[int, int]]  # where each starts and stops within a range of bytes


class Block:
    """One buffer. A storage owns its block through an attribute, so the buffer goes when the last view does."""

    __slots__ = ("__weakref__", "_host", "address", "buffer", "counted", "lease", "memory", "nbytes", "owner")

    def __init__(self, memory: "Memory", buffer: Any, nbytes: int, address: int, owner: object) -> None:
        """`owner` keeps the bytes at `address` alive, if the host can address them; otherwise it is None."""
        self.memory, self.buffer, self.nbytes = memory, buffer, nbytes
        self.address, self.owner = address, owner
        self._host: Any = None
        self.lease: object = None  # what keeps an opaque buffer out of the cache
        self.counted = memory.in_use.add(nbytes)
        memory.blocks[address] = weakref.ref(self, partial(memory.blocks.pop, address))

    @property
    def host(self) -> Any:
        """A CPU storage over the same bytes, or None if the host cannot address them."""
        if self._host is None and self.owner is not None:
            host = torch_private.storage_at(self.address, CPU, self.nbytes)
            host.pyboost_owners = self.buffer, self.owner  # A CPU alias may outlive the device tensor.
            if self._host is None:  # Another thread may have been here.
                self._host = host
        return self._host

    def swap(self, other: "Block") -> None:
        # With no call or loop among these lines, an interrupt comes before them all or after.
        self.address, other.address = other.address, self.address
        self.nbytes, other.nbytes = other.nbytes, self.nbytes
        self.buffer, other.buffer = other.buffer, self.buffer
        self.owner, other.owner = other.owner, self.owner
        self._host, other._host = other._host, self._host
        self.lease, other.lease = other.lease, self.lease
        self.counted, other.counted = other.counted, self.counted
        blocks = self.memory.blocks
        blocks.update({each.address: weakref.ref(each, partial(blocks.pop, each.address)) for each in (self, other)})


class Memory:
    """The memory of the enabled device, as torch sees it.

    Each storage has `pyboost_block`, and `pyboost_start`: where in the block it begins, which is 0 unless the
    storage is a slice of another.
    """

    def __init__(self, queue: Queue) -> None:
        self.queue, self.device, self.place = queue, queue.device, queue.place
        self.in_use = Count()
        self.reserved_peak = 0
        self.cache = Cache()
        self.constants: dict[object, Tensor] = {}
        self.blocks: dict[int, weakref.ref[Block]] = {}  # by address
        self.adopts = defines(self.device, "adopt")
        self._is_addressable = defines(self.device, "host_view")
        self._next_address = FIRST_MADE_UP_ADDRESS
        self._lock = fork_safe_lock()

    @property
    def allocated(self) -> int:
        return self.in_use.total()

    @property
    def reserved(self) -> int:
        return self.allocated + self.cache.spare.total()

    def empty_cache(self) -> None:
        self.constants.clear()
        self.cache.empty()

    def new_storage(self, nbytes: int) -> Any:
        return self._storage_over(self._new_block(nbytes))

    def wait(self, overwritten: Any = None) -> None:
        """Call it before the host takes a view of any memory, with the storage that it will only write, if that is all.

        Opaque memory needs no such wait, since each copy of it has its own.
        """
        if self._is_addressable and (overwritten is None or overwritten.data_ptr() != self.queue.unused_address):
            self.device.synchronize()

    def storage_from(self, source: torch.UntypedStorage) -> Any:
        """A device storage with the bytes of a CPU storage that nothing else will use."""
        nbytes = source.nbytes()
        if self.adopts and nbytes:
            buffer = self._obtain(self.device.adopt, source, nbytes)
            return self._storage_over(Block(self, buffer, nbytes, source.data_ptr(), source))
        storage = self.new_storage(nbytes)
        self.upload(storage, source, 0, nbytes)
        return storage

    def tensor(
        self, storage: Any, dtype: torch.dtype, offset: int, size: Sequence[int], stride: Sequence[int]
    ) -> Tensor:
        tensor = torch_private.blank_tensor(dtype)
        set_storage(tensor, storage, offset, size, stride)
        return tensor

    def resized(self, storage: Any, nbytes: int) -> Any:
        """Gives a storage another size, with its contents kept. All its views follow."""
        block = storage.pyboost_block
        if storage.pyboost_start or (torch_private.CAN_REPOINT and storage.nbytes() != block.nbytes):
            raise Unsupported("a slice of a storage cannot be resized")
        if not torch_private.CAN_REPOINT:
            nbytes = max(nbytes, block.nbytes)  # Another view may have grown the block already.
        replacement = self.new_storage(nbytes)
        if kept := min(nbytes, block.nbytes):
            whole = self._storage_over(block)
            self.wait()
            self.upload(replacement, self.host_storage(whole) or self.download(whole, None, 0, kept), 0, kept)
        if not torch_private.CAN_REPOINT:
            block.swap(replacement.pyboost_block)
            return self._storage_over(block)  # Older views keep a stale address, but reach bytes through the block.
        try:
            block.swap(replacement.pyboost_block)
            torch_private.repoint(storage, block.address, block.nbytes)
        except BaseException:  # An interrupt must not leave the storage with the buffer that is about to be freed.
            torch_private.repoint(storage, block.address, block.nbytes)
            raise
        return storage

    def locate(self, storage: Any) -> None:
        """Finds the block of a storage made without one: a slice, a blob's, or a compiled fallback's result."""
        address, nbytes = storage.data_ptr(), storage.nbytes()
        if not nbytes:
            storage.pyboost_block, storage.pyboost_start = self._new_block(0), 0
            return
        if load.core is not None:
            with self._lock:
                load.core.hand_over(address, self._take_over)
        exact = self.blocks.get(address)
        for reference in [exact] if exact else list(self.blocks.values()):
            block = reference()
            if block is not None and block.address <= address <= block.address + block.nbytes - nbytes:
                storage.pyboost_block, storage.pyboost_start = block, address - block.address
                return
        raise DeviceError(f"a storage of {nbytes} bytes at {address:#x} is not in the memory of {self.device.name}")

    def _take_over(self, storage: Any, buffer: Any, host: Any) -> None:
        storage.pyboost_block, storage.pyboost_start = Block(self, buffer, host.nbytes(), host.data_ptr(), host), 0

    def host_storage(self, storage: Any) -> Any:
        """A CPU storage over the same bytes, or None if the host cannot address them."""
        host, start = storage.pyboost_block.host, storage.pyboost_start
        return host[start : start + storage.nbytes()] if start and host is not None else host

    def download(self, storage: Any, target: Any, start: int, stop: int) -> Any:
        """Copies a range of bytes to the same range of a CPU storage, which is made if `target` is None."""
        if target is None:
            target = torch.empty(size=(storage.nbytes(),), dtype=torch.uint8, device=CPU).untyped_storage()
        if start < stop:
            out = self._window(storage, start, target, start, stop, waits=True)
            self.device.read(storage.pyboost_block.buffer, storage.pyboost_start + start, out)
            profiler.count_copy(stop - start)
        return target

    def upload(
        self, storage: Any, source: Any, start: int, stop: int, shift: int = 0, runs: Runs | None = None
    ) -> None:
        """Copies a range of a CPU storage's bytes to the device, `shift` bytes further on; or only some runs of it."""
        if start >= stop:
            return
        waits = storage.data_ptr() != self.queue.unused_address
        data = self._window(storage, start + shift, source, start, stop, waits)
        write, buffer, offset = self.device.write, storage.pyboost_block.buffer, storage.pyboost_start + start + shift
        written = 0
        for first, end in runs or [(0, stop - start)]:
            write(buffer, offset + first, data[first:end])
            written += end - first
        profiler.count_copy(written)

    def _window(self, storage: Any, offset: int, host: Any, start: int, stop: int, waits: bool) -> memoryview:
        """A range of a CPU storage, once the device may read it or write it at `offset` in its own."""
        if (end := offset + stop - start) > storage.nbytes():
            raise DeviceError(f"a tensor reaches byte {end} of a storage that was resized to {storage.nbytes()}")
        # A storage of a fixed size, since numpy() would forbid resizing `host` for good.
        window = torch_private.storage_at(host.data_ptr() + start, CPU, stop - start)
        window.pyboost_owners = host
        if waits and not self.device.queues_copies:
            self.device.synchronize()
        return torch.empty(size=(0,), dtype=torch.uint8, device=CPU).set_(window).numpy().data

    def buffer(self, tensor: Tensor) -> Any:
        storage = self._storage_of(tensor)
        if storage.pyboost_start:
            raise Unsupported("a tensor lies on a slice of a storage")
        self.queue.unused_address = None
        return storage.pyboost_block.buffer

    def host_tensor(self, tensor: Tensor) -> Tensor:
        host = self.host_storage(self._storage_of(tensor))
        if host is None:
            raise DeviceError(f"{self.device.name} has no host_view; use read and write, or tensor.cpu()")
        self.queue.synchronize()
        self.queue.unused_address = None
        return alias(tensor, host)

    def _storage_of(self, tensor: Tensor) -> Any:
        if not isinstance(tensor, Tensor) or tensor.device != self.place:
            where = f" on {tensor.device}" if isinstance(tensor, Tensor) else ""
            raise ArgumentValueError(f"expected a tensor on {self.device.name}, but got {describe(tensor)}{where}")
        return tensor.untyped_storage()

    def _new_block(self, nbytes: int) -> Block:
        if not nbytes:
            return Block(self, None, 0, 0, b"")
        if self.device.caches_memory:
            buffer, is_new, lease = self._obtain(
                partial(self.cache.lease, allocate=self.device.allocate), nbytes, nbytes
            )
            self.reserved_peak = max(self.reserved_peak, self.reserved + nbytes)
        else:
            buffer, is_new, lease = self._obtain(self.device.allocate, nbytes, nbytes), True, None
        view = self.device.host_view(buffer)
        if view is None:
            with self._lock:
                address = self._next_address
                self._next_address += -(-nbytes // 512) * 512
            block = Block(self, buffer, nbytes, address, None)
            block.lease = lease
        elif not isinstance(view, memoryview) or view.readonly or not view.c_contiguous or view.nbytes < nbytes:
            raise DeviceError(f"{self.device.name}.host_view must give a writable memoryview of all {nbytes} bytes")
        else:
            block = Block(self, buffer, nbytes, ctypes.addressof(ctypes.c_char.from_buffer(view)), (view, lease))
        self.queue.unused_address = block.address if is_new else None
        return block

    def _obtain(self, method: Any, argument: object, nbytes: int) -> Any:
        try:
            return method(argument)
        except unless_interrupt(MemoryError, OverflowError):
            gc.collect()  # Dead tensors in reference cycles may be all that is in the way.
            self.empty_cache()
        try:
            return method(argument)
        except unless_interrupt(MemoryError, OverflowError) as error:
            detail = f" ({error})" if str(error) else ""
        raise OutOfMemoryError(
            f"{self.device.name} is out of memory: tried to allocate {nbytes:,} bytes, "
            f"with {self.allocated:,} bytes in use{detail}"
        )

    def _storage_over(self, block: Block) -> Any:
        # The peak is not noted in Block, since one that takes over from the core counts twice for a moment.
        if (total := self.in_use.total()) > self.in_use.peak.value:
            self.in_use.peak.value = total
        storage = torch_private.storage_at(block.address, self.place, block.nbytes)
        storage.pyboost_block, storage.pyboost_start = block, 0
        return storage


def alias(tensor: Tensor, host: Any) -> Tensor:
    """A CPU tensor that lies on `host` as `tensor` lies on its own storage."""
    view = torch.empty(0, dtype=tensor.dtype, device=CPU)
    view.set_(host, tensor.storage_offset(), tensor.shape, tensor.stride())
    if tensor.is_conj() or tensor.is_neg():
        torch_private.copy_lazy_bits(tensor, view)
    return view
