"""Ties a Device's buffers to torch's storages, and moves their bytes to and from the host."""

import ctypes
import dataclasses
import gc
import math
import weakref
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...dispatcher import indices, profiler, torch_private
from ...dispatcher.call.op import CPU
from ...dispatcher.call.route import invalidate
from ...dispatcher.call.steps import NeedsData, thread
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
_ADDRESSES_PER_INDEX = 1 << 55

Runs = Iterator[tuple[int, int]] | None  # where each starts and stops within a range of bytes


@dataclasses.dataclass(eq=False)
class Block:
    """The bytes of a storage, which holds this as `pyboost_block`. So the buffer goes when the last view does."""

    buffer: Any
    address: int
    nbytes: int
    host: Any  # a CPU storage over the same bytes, or None if the host cannot address them
    held: object  # what keeps the buffer counted as in use, and out of the cache
    start: int = 0  # in the buffer
    is_slice: bool = False  # of another storage


class Memory:
    """The memory of one index of the enabled device, as torch sees it."""

    def __init__(self, queue: Queue) -> None:
        self.queue, self.device, self.place = queue, queue.device, queue.place
        self.in_use = Count()
        self.reserved_peak = 0
        self.cache = Cache()
        self.constants: dict[object, Tensor] = {}
        self.adopts = defines(self.device, "adopt")
        self._is_addressable = defines(self.device, "host_view")
        self._blocks: dict[int, weakref.ref[Block]] = {}  # by address
        self._next_address = FIRST_MADE_UP_ADDRESS + self.place.index * _ADDRESSES_PER_INDEX
        self._blank = (
            partial(load.core.without_memory, self.place) if self.place.index else torch_private.without_memory
        )
        self._lock = fork_safe_lock()

    @property
    def allocated(self) -> int:
        return self.in_use.total()

    @property
    def reserved(self) -> int:
        return self.allocated + self.cache.spare.total()

    @property
    def _name(self) -> str:
        return str(self.place) if len(memories) > 1 else self.place.type

    def stats(self) -> dict[str, Any]:
        allocated, reserved, peak = self.allocated, self.reserved, self.in_use.peak.value
        return {
            "allocated_bytes": {"all": {"current": allocated, "peak": peak}},
            "reserved_bytes": {"all": {"current": reserved, "peak": max(peak, self.reserved_peak, reserved)}},
        }

    def reset_peaks(self) -> None:
        self.in_use.peak.value, self.reserved_peak = self.allocated, self.reserved

    def free_and_total(self) -> tuple[int, int]:
        if (total := self.device.total_memory) is None:
            raise Unsupported(f"{self.device.name} does not report its capacity; its Device has no total_memory")
        return max(total - self.reserved, 0), total

    def empty_cache(self) -> None:
        if self.cache.spare.total():
            invalidate()  # The routes' records hold constants.
        self.constants.clear()
        self.cache.empty()

    def new_storage(self, nbytes: int) -> Any:
        return self._storage_over(self._new_block(nbytes))

    def empty(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """A new contiguous tensor. Nearly every launch makes one, so this passes torch's dispatcher by."""
        nbytes = math.prod(shape) * dtype.itemsize
        if not (0 < nbytes < FIRST_MADE_UP_ADDRESS and min(shape or [1]) > 0 and torch_private.CAN_REPOINT):
            return self.like(torch.empty(size=shape, dtype=dtype, device="meta"))
        block = self._new_block(nbytes)
        if (total := self.in_use.total()) > self.in_use.peak.value:
            self.in_use.peak.value = total
        return torch_private.placed(self._blank(shape, dtype), block.address, self.place, nbytes, block)

    def like(self, outline: Tensor) -> Tensor:
        """A new tensor, from a meta tensor whose sizes torch has checked and whose strides it has worked out."""
        storage = self.new_storage(outline.untyped_storage().nbytes())
        return self.tensor(storage, outline.dtype, 0, outline.shape, outline.stride())

    def wait(self, overwritten: Any = None) -> None:
        """Call it before the host takes a view of any memory, with the storage that it will only write, if that is all.

        Opaque memory needs no such wait, since each copy of it has its own.
        """
        if thread.recorder is not None:
            raise NeedsData
        if overwritten is None:
            self.queue.report_failures()
        if self._is_addressable and (overwritten is None or overwritten.data_ptr() != self.queue.unused_address):
            self.device.synchronize()

    def storage_from(self, source: torch.UntypedStorage) -> Any:
        """A device storage with the bytes of a CPU storage that nothing else will use."""
        nbytes = source.nbytes()
        if self.adopts and nbytes and thread.recorder is None:
            buffer = self._obtain(self.device.adopt, source, nbytes)
            return self._storage_over(self._block(buffer, source.data_ptr(), nbytes, source))
        block = self._new_block(nbytes)
        self.upload(block, source, 0, nbytes)
        return self._storage_over(block)

    def tensor(
        self, storage: Any, dtype: torch.dtype, offset: int, size: Sequence[int], stride: Sequence[int]
    ) -> Tensor:
        tensor = self._blank((0,), dtype)
        set_storage(tensor, storage, offset, size, stride)
        return tensor

    def resized(self, storage: Any, nbytes: int) -> Any:
        """Gives a storage another size, with its contents kept. All its views follow."""
        block = self.block_of(storage)
        if block.is_slice:
            raise Unsupported("a slice of a storage cannot be resized")
        if not torch_private.CAN_REPOINT:
            nbytes = max(nbytes, block.nbytes)  # Another view may have grown the block already.
        new = self.block_of(self.new_storage(nbytes))
        if kept := min(nbytes, block.nbytes):
            self.wait()
            self.upload(new, block.host or self.download(block, None, 0, kept), 0, kept)
        if thread.recorder is None:
            self._blocks[new.address] = weakref.ref(block, partial(self._blocks.pop, new.address))
        if not torch_private.CAN_REPOINT:
            vars(block).update(vars(new))
            return self._storage_over(block)  # Older views keep a stale address, but reach bytes through the block.
        try:
            vars(block).update(vars(new))
            torch_private.repoint(storage, block.address, block.nbytes)
        except BaseException:  # An interrupt must not leave the storage with the address of a buffer that is freed.
            torch_private.repoint(storage, block.address, block.nbytes)
            raise
        return storage

    def block_of(self, storage: Any) -> Block:
        """Finds one for a storage that was made without: a compiled fallback's result, a slice, or a blob's."""
        attributes: dict[str, Block] = vars(storage)
        if "pyboost_block" not in attributes and load.core is not None:
            with self._lock:
                load.core.hand_over(storage.data_ptr(), self._take_over)
        if "pyboost_block" not in attributes:
            storage.pyboost_block = self._slice(storage.data_ptr(), storage.nbytes())
        return attributes["pyboost_block"]

    def _take_over(self, storage: Any, buffer: Any, host: Any) -> None:
        storage.pyboost_block = self._block(buffer, host.data_ptr(), host.nbytes(), host)

    def _slice(self, address: int, nbytes: int) -> Block:
        if not nbytes:
            return self._new_block(0)
        for reference in list(self._blocks.values()):
            if (whole := reference()) and 0 <= (start := address - whole.address) <= whole.nbytes - nbytes:
                host = whole.host and whole.host[start : start + nbytes]
                return Block(whole.buffer, address, nbytes, host, whole.held, start, is_slice=True)
        raise DeviceError(f"a storage of {nbytes} bytes at {address:#x} is not in the memory of {self.device.name}")

    def download(self, block: Block, target: Any, start: int, stop: int) -> Any:
        """Copies a range of bytes to the same range of a CPU storage, which is made if `target` is None."""
        if target is None:
            target = torch.empty(size=(block.nbytes,), dtype=torch.uint8, device=CPU).untyped_storage()
        if start < stop:
            self.device.read(block.buffer, block.start + start, self._window(block, start, target, start, stop, True))
            profiler.count_copy(stop - start)
        return target

    def upload(self, block: Block, source: Any, start: int, stop: int, shift: int = 0, runs: Runs = None) -> None:
        """Copies a range of a CPU storage's bytes to the device, `shift` bytes further on; or only some runs of it."""
        if start >= stop:
            return
        data = self._window(block, start + shift, source, start, stop, block.address != self.queue.unused_address)
        offset, written = block.start + start + shift, 0
        for first, end in runs or [(0, stop - start)]:
            self.device.write(block.buffer, offset + first, data[first:end])
            written += end - first
        profiler.count_copy(written)

    def _window(self, block: Block, offset: int, host: Any, start: int, stop: int, waits: bool) -> memoryview:
        """A range of a CPU storage, once the device may read it or write it at `offset` in the block."""
        if thread.recorder is not None:
            raise NeedsData
        if (end := offset + stop - start) > block.nbytes:
            raise DeviceError(f"a tensor reaches byte {end} of a storage that was resized to {block.nbytes}")
        # A storage of a fixed size, since numpy() would forbid resizing `host` for good.
        window = torch_private.storage_at(host.data_ptr() + start, CPU, stop - start)
        window.pyboost_owners = host
        if waits and not self.device.queues_copies:
            self.device.synchronize()
        return torch.empty(size=(0,), dtype=torch.uint8, device=CPU).set_(window).numpy().data

    def buffer(self, tensor: Tensor) -> Any:
        block = self._block_under(tensor)
        if block.start:
            raise Unsupported("a tensor lies on a slice of a storage")
        self.queue.unused_address = None
        return block.buffer

    def host_tensor(self, tensor: Tensor) -> Tensor:
        host = self._block_under(tensor).host
        if host is None:
            raise DeviceError(f"{self.device.name} has no host_view; use read and write, or tensor.cpu()")
        self.queue.synchronize()
        self.queue.unused_address = None
        return alias(tensor, host)

    def _block_under(self, tensor: Tensor) -> Block:
        if not isinstance(tensor, Tensor) or tensor.device != self.place:
            where = f" on {tensor.device}" if isinstance(tensor, Tensor) else ""
            raise ArgumentValueError(f"expected a tensor on {self._name}, but got {describe(tensor)}{where}")
        return self.block_of(tensor.untyped_storage())

    def _new_block(self, nbytes: int) -> Block:
        if thread.recorder is not None:
            return Block(None, thread.recorder.reserve(nbytes), nbytes, None, None)
        if not nbytes:
            return self._block(None, 0, 0, b"")
        if self.device.caches_memory:
            buffer, is_new, lease = self._obtain(
                partial(self.cache.lease, allocate=self.device.allocate), nbytes, nbytes
            )
            self.reserved_peak = max(self.reserved_peak, self.reserved + nbytes)
        else:
            buffer, is_new, lease = self._obtain(self.device.allocate, nbytes, nbytes), True, None
        view = self.device.host_view(buffer) if self._is_addressable else None
        if view is None:
            with self._lock:
                address = self._next_address
                self._next_address += -(-nbytes // 512) * 512
        elif not isinstance(view, memoryview) or view.readonly or not view.c_contiguous or view.nbytes < nbytes:
            raise DeviceError(f"{self.device.name}.host_view must give a writable memoryview of all {nbytes} bytes")
        else:
            address = ctypes.addressof(ctypes.c_char.from_buffer(view))
        self.queue.unused_address = address if is_new else None
        return self._block(buffer, address, nbytes, view, lease)

    def _block(self, buffer: Any, address: int, nbytes: int, owner: object, lease: object = None) -> Block:
        """`owner` keeps the bytes at `address` alive, if the host can address them; otherwise it is None."""
        block = Block(buffer, address, nbytes, None, (self.in_use.add(nbytes), lease))
        if owner is not None:
            block.host = torch_private.storage_at(address, CPU, nbytes)
            block.host.pyboost_owners = buffer, owner, lease  # A CPU alias may outlive the device tensor.
        self._blocks[address] = weakref.ref(block, partial(self._blocks.pop, address))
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
            f"{self._name} is out of memory: tried to allocate {nbytes:,} bytes, "
            f"with {self.allocated:,} bytes in use{detail}"
        )

    def _storage_over(self, block: Block) -> Any:
        # The peak is not noted as a block is made, since one that takes over from the core counts twice for a moment.
        if (total := self.in_use.total()) > self.in_use.peak.value:
            self.in_use.peak.value = total
        storage = torch_private.storage_at(block.address, self.place, block.nbytes)
        storage.pyboost_block = block
        return storage


memories: dict[torch.device, Memory] = {}


def memory_at(device: Any) -> Memory:
    """From whatever may name an index, as None does the current one."""
    return (type(device) is torch.device and memories.get(device)) or memories[indices.place_of(device)]


def alias(tensor: Tensor, host: Any) -> Tensor:
    """A CPU tensor that lies on `host` as `tensor` lies on its own storage."""
    view = torch.empty(0, dtype=tensor.dtype, device=CPU)
    view.set_(host, tensor.storage_offset(), tensor.shape, tensor.stride())
    if tensor.is_conj() or tensor.is_neg():
        torch_private.copy_lazy_bits(tensor, view)
    return view
