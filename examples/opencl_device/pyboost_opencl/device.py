"""Memory and the queue of one OpenCL device."""

import math
import threading
from collections.abc import Sequence
from importlib.resources import files

import numpy as np
import pyopencl as cl
import torch
from torch import Tensor

import pyboost as pb

# For each dtype: its C type, and the one in which arithmetic on it wraps, as torch's does.
C_TYPES = {
    torch.bool: ("uchar", "uint"),
    torch.uint8: ("uchar", "uint"),
    torch.int32: ("int", "uint"),
    torch.int64: ("long", "ulong"),
    torch.float32: ("float", "float"),
}


class Event:
    def __init__(self, queue: cl.CommandQueue) -> None:
        self.marker = cl.enqueue_marker(queue)
        queue.flush()  # A driver may hold work back until it is told to start.

    def query(self) -> bool:
        return self.marker.command_execution_status <= cl.command_execution_status.COMPLETE

    def synchronize(self) -> None:
        self.marker.wait()

    def elapsed_time(self, end: "Event") -> float:
        return (end.marker.profile.end - self.marker.profile.end) / 1e6


class OpenCL(pb.Device):
    name = "ocl"
    caches_memory = queues_copies = True

    def __init__(self) -> None:
        self._context = cl.create_some_context(interactive=False)
        self._queue = cl.CommandQueue(self._context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        self.product_name, self.total_memory = self._queue.device.name, self._queue.device.global_mem_size
        self._lock = threading.Lock()  # A kernel object holds its arguments, so threads must take turns.
        self._kernels: dict[torch.dtype, dict[str, tuple[cl.Kernel, int]]] = {}

    def allocate(self, nbytes: int) -> cl.Buffer:
        if nbytes > (most := self._queue.device.max_mem_alloc_size):
            raise MemoryError(f"a buffer holds at most {most:,} bytes")
        try:
            return cl.Buffer(self._context, cl.mem_flags.READ_WRITE, nbytes)
        except cl.MemoryError as error:
            raise MemoryError(str(error)) from error

    def write(self, buffer: cl.Buffer, offset: int, data: memoryview) -> None:
        cl.enqueue_copy(self._queue, buffer, self._snapshot(data), dst_offset=offset, byte_count=data.nbytes)

    def read(self, buffer: cl.Buffer, offset: int, out: memoryview) -> None:
        cl.enqueue_copy(self._queue, out, buffer, src_offset=offset, is_blocking=True)

    def synchronize(self) -> None:
        self._queue.finish()

    def record_event(self) -> Event:
        return Event(self._queue)

    def launch(
        self, name: str, dtype: torch.dtype, shape: Sequence[int], tensors: Sequence[Tensor], extra: int = 0
    ) -> Tensor:
        """Queues a work item for each element of `shape`, and returns the first tensor, which the kernel writes."""
        rank, count = len(shape), math.prod(shape)
        layout = np.zeros((2 + rank, 5), np.int64)  # This is `axes` in kernels.cl.
        layout[0, 0], layout[2:, 0] = count, shape
        for column, tensor in enumerate(tensors, 1):
            layout[0, column], layout[2:, column] = tensor.storage_offset(), tensor.stride()[:rank]
            if tensor.dim() > rank:
                layout[1, 0], layout[1, column] = tensor.shape[-1], tensor.stride(-1)
        table = self._snapshot(layout.data)
        buffers = [*map(self.buffer, tensors), *[table] * (4 - len(tensors))]
        with self._lock:
            if dtype not in self._kernels:
                self._kernels[dtype] = self._compile(dtype)
            kernel, group = self._kernels[dtype][name]
            sizes = (-(-count // group) * group,), (group,)
            kernel(self._queue, *sizes, table, np.int64(rank), np.int64(extra), *buffers)
        return tensors[0]

    def _snapshot(self, data: memoryview) -> cl.Buffer:
        """A copy that is made at once, with no wait for the queue."""
        return cl.Buffer(self._context, cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR, hostbuf=data)

    def _compile(self, dtype: torch.dtype) -> dict[str, tuple[cl.Kernel, int]]:
        macros = dict(zip("TU", C_TYPES[dtype], strict=True))
        macros |= {"IS_FLOAT": int(dtype.is_floating_point), "IS_BOOL": int(dtype == torch.bool)}
        program = cl.Program(self._context, files(__package__).joinpath("kernels.cl").read_text())
        program.build([f"-D{name}={value}" for name, value in macros.items()])
        return {kernel.function_name: (kernel, self._group_size(kernel)) for kernel in program.all_kernels()}

    def _group_size(self, kernel: cl.Kernel) -> int:
        """One size for all its launches, since a driver may compile a kernel again for each size."""
        most = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self._queue.device)
        return min(64, most, self._queue.device.max_work_item_sizes[0])
