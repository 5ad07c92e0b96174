"""Memory and the queue of one OpenCL device."""

import functools
import threading
from collections.abc import Sequence
from importlib.resources import files

import numpy as np
import pyopencl as cl

import pyboost as pb

_GROUP_SIZE = 64


class OpenCL(pb.Device):
    name = "ocl"

    def __init__(self) -> None:
        self._context = cl.create_some_context(interactive=False)
        self._queue = cl.CommandQueue(self._context)
        self._lock = threading.Lock()  # A kernel object holds its arguments, so threads must take turns.
        self.has_float64 = "cl_khr_fp64" in self._queue.device.extensions

    def allocate(self, nbytes: int) -> cl.Buffer:
        if nbytes > (most := self._queue.device.max_mem_alloc_size):
            raise MemoryError(f"a buffer holds at most {most:,} bytes")
        try:
            return cl.Buffer(self._context, cl.mem_flags.READ_WRITE, nbytes)
        except cl.MemoryError as error:
            raise MemoryError(str(error)) from error

    def write(self, buffer: cl.Buffer, offset: int, data: memoryview) -> None:
        cl.enqueue_copy(self._queue, buffer, data, dst_offset=offset, is_blocking=True)

    def read(self, buffer: cl.Buffer, offset: int, out: memoryview) -> None:
        cl.enqueue_copy(self._queue, out, buffer, src_offset=offset, is_blocking=True)

    def synchronize(self) -> None:
        self._queue.finish()

    def launch(self, name: str, count: int, axes: Sequence[Sequence[int]], *args: object) -> None:
        """Queues `name(count, rank, axes, *args)` on `count` work items. Each Python int is passed as a long."""
        table = np.array(axes or [0], np.int64)  # OpenCL has no empty buffers.
        geometry = cl.Buffer(self._context, cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR, hostbuf=table)
        values = [np.int64(arg) if isinstance(arg, int) else arg for arg in (count, len(axes), geometry, *args)]
        # One size for all work groups, since a driver may compile a kernel again for each size.
        group = min(_GROUP_SIZE, self._queue.device.max_work_group_size)
        with self._lock:
            self._kernels[name](self._queue, (-(-count // group) * group,), (group,), *values)

    @functools.cached_property
    def _kernels(self) -> dict[str, cl.Kernel]:
        program = cl.Program(self._context, files(__package__).joinpath("kernels.cl").read_text()).build()
        return {kernel.function_name: kernel for kernel in program.all_kernels()}
