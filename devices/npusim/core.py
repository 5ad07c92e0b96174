"""One AI Core, as a kernel sees it: its memories, the operations of its pipes, and the calls that order them."""

from collections.abc import Callable
from typing import Literal

import numpy as np
import torch

from ...dispatcher import ArgumentTypeError, ArgumentValueError, unless_interrupt
from . import arithmetic
from .chip import BLOCK, CUBE_MEMORIES, MAX_BUFFERS, MAX_EXTENT
from .clocks import Clocks
from .elements import Array, Element, as_tensor, bits_of, storage_type, to_bits
from .events import Events
from .history import History
from .operands import as_int, check_overlap, check_views, checked_index, paired, read_only, store_rows, which_memory
from .pipes import ROUTES, Flag, Pipe, check_two_pipes, event_flag
from .queue import Queue
from .sanitizer import SanitizerError
from .scheduler import Meet
from .shadow import Access, check_operation
from .state import Launch
from .view import Region, View

MAX_DMA_AXES = 5
MAX_THREADS = 2048


class Core:
    """The first argument of a kernel. Every operation takes its destination first."""

    __slots__ = ("_clocks", "_events", "_flags", "_launch", "_meet", "_reach", "_used", "block_dim", "index")

    def __init__(self, launch: Launch, index: int, meet: Meet) -> None:
        self.index = index
        self.block_dim = launch.block_dim
        self._launch, self._meet = launch, meet
        self._reach = index, None  # The owners of the memory that it may use: itself, and no core.
        self._used: dict[str, tuple[int, int]] = {}  # The buffers and the bytes taken from each memory.
        self._flags: list[Flag] = []  # Those that are set.
        self._events = Events(launch)
        self._clocks = Clocks(launch) if launch.sanitized else None

    def __repr__(self) -> str:
        return f"<core {self.index} of {self.block_dim}, {self._used.get('UB', (0, 0))[1]} B of UB in use>"

    # Memory

    def alloc(self, count: int, dtype: torch.dtype, memory: str = "UB") -> View:
        """A buffer of `count` elements in the UB, L1, L0A, L0B or L0C. It is the kernel's until that returns."""
        launch, storage = self._launch, storage_type(dtype)
        if memory == "UB":
            capacity, unit = launch.ub_capacity, BLOCK
        elif isinstance(memory, str) and memory in CUBE_MEMORIES:
            capacity, unit = CUBE_MEMORIES[memory]
        else:
            raise ArgumentValueError(f"alloc: memory must be one of UB, {', '.join(CUBE_MEMORIES)}, got {memory!r}")
        if (count := as_int("alloc: count", count)) < 0:
            raise ArgumentValueError(f"alloc: count must not be negative, got {count}")
        number, start = self._used.get(memory, (0, 0))
        nbytes = -(-count * storage.itemsize // unit) * unit
        stop = start + nbytes
        if stop > capacity:
            name = "the UB" if memory == "UB" else memory
            raise launch.report("overflow", name, range(start, stop), f"are asked for, but it holds {capacity}")
        if sum(buffers for buffers, _ in self._used.values()) == MAX_BUFFERS:
            problem = (
                f"a core has {MAX_BUFFERS} buffers at most, those of its queues included; cut views from a larger one"
            )
            raise launch.report("overflow", "", range(0), problem)
        self._used[memory] = number + 1, stop
        if stop > launch.peak_ub and memory == "UB":
            launch.peak_ub = stop
        region = Region(launch, memory, "buffer", number, dtype, self.index)
        if not launch.sanitized:
            return View(region, 0, 1, np.empty(count, storage), None)
        region.marks = np.zeros(nbytes // storage.itemsize, np.uint8)
        region.history = History(nbytes, storage.itemsize) if launch.pipelined else None
        return View(region, 0, 1, np.empty(count, storage), region.marks[:count])

    def queue(
        self, src: Pipe, dst: Pipe, count: int, dtype: torch.dtype, buffers: int = 2, memory: str = "UB"
    ) -> Queue:
        """A queue from the pipe that fills its buffers to the pipe that uses them. Each has `count` elements."""
        check_two_pipes("a queue", src, dst)
        check_two_pipes("a queue, to free its buffers,", dst, src)
        if as_int("queue: buffers", buffers) < 1:
            raise ArgumentValueError(f"queue: buffers must be at least 1, got {buffers}")
        return Queue(src, dst, [self.alloc(count, dtype, memory) for _ in range(buffers)], self._events, self._clocks)

    # Order

    def set_flag(self, src: Pipe, dst: Pipe, event: int = 0) -> None:
        """Signals `dst` once the work that `src` has been given so far has ended. It blocks nothing."""
        flag = event_flag(src, dst, event)
        if flag not in self._flags:
            self._events.take(src, dst, "set_flag")
        if self._clocks:
            self._clocks.set(flag)
        self._flags.append(flag)

    def wait_flag(self, src: Pipe, dst: Pipe, event: int = 0) -> None:
        """Holds back the later work of `dst` until the flag is signalled, and clears it."""
        flag = event_flag(src, dst, event)
        if self._clocks:
            self._clocks.wait(flag)
        try:
            self._flags.remove(flag)
        except unless_interrupt(ValueError):
            raise self._launch.deadlock(f"wait_flag() waits for ever: {flag} is not set") from None
        if flag not in self._flags:
            self._events.release(src, dst)

    def barrier(self, pipe: Pipe | None = None) -> None:
        """Ends the earlier work of one pipe before its later work starts, or that of all pipes."""
        if pipe is not None and type(pipe) is not Pipe:
            raise ArgumentTypeError(f"barrier takes a Pipe or None, got {pipe!r}")
        if pipe is Pipe.S:
            raise ArgumentValueError("barrier does not take Pipe.S, whose work always ends in order")
        if self._clocks:
            self._clocks.barrier(pipe, "barrier")

    def sync_all(self) -> None:
        """Ends the earlier work of every core of the launch, before any goes on. All of them must call it."""
        if self._clocks:
            self._clocks.barrier(None, "sync_all")
        absent = self._meet(self.index)
        self._launch.begin_turn(self.index)
        if absent is not None:
            raise self._launch.deadlock(f"sync_all() waits for ever: core {absent} returns without reaching it")
        if self._clocks:
            self._clocks.drain()

    # Operations

    def copy(self, dst: View, src: View, atomic: Literal["add", "max", "min"] | None = None) -> None:
        """One DMA, over at most five axes: GM to UB or L1, UB to GM, L1 to L0A or L0B, or L0C to GM with a cast.

        The views have one shape, or one is contiguous and as large as the other. In the UB each burst must
        start on a 32-byte boundary, and a burst that ends within a block leaves the rest of it undefined.
        With `atomic`, it combines `src` with what `dst` holds in global memory.
        """
        check_views("copy", dst, src)
        to, origin = dst._region, src._region
        if (pipe := ROUTES.get((origin.memory, to.memory))) is None:
            raise ArgumentValueError(
                "copy goes between global memory and the UB, or by way of L1, L0A or L0B, and L0C; "
                f"got {to.name} from {origin.name}"
            )
        launch = self._launch
        if not (to.launch is origin.launch is launch and to.core in self._reach and origin.core in self._reach):
            raise self._not_mine(dst, src)
        if to.role == "input":
            raise read_only(dst)
        target, source = dst._bits, src._bits
        shape, source_shape = target.shape, source.shape
        if len(shape) > MAX_DMA_AXES or len(source_shape) > MAX_DMA_AXES:
            raise ArgumentValueError(f"copy takes {MAX_DMA_AXES} axes at most, got {shape} and {source_shape}")
        if shape != source_shape:
            target, source = paired("copy", dst, src)
        if atomic is not None:
            if to.core is not None:
                raise ArgumentValueError(f"copy: an atomic goes into global memory, but {which_memory(dst)}")
            arithmetic.check_atomic(atomic, to.dtype)
        if self._clocks:
            check_operation(self._clocks, pipe, "copy", [Access(src, "read"), Access(dst, atomic or "write")])
        if to.dtype is not origin.dtype:
            source = bits_of(as_tensor(source, origin.dtype).to(to.dtype))
        if atomic is None:
            target[...] = source
        else:
            arithmetic.update(atomic, target, source, to.dtype)
        if to.core is None or origin.core is None:
            launch.dma_bytes += target.nbytes

    def matmul(self, dst: View, a: View, b: View, accumulate: bool = False) -> None:
        """`dst = a @ b` on the cube, or `dst += a @ b`: (m, k) in L0A times (k, n) in L0B gives (m, n) in L0C."""
        for view, memory in (dst, "L0C"), (a, "L0A"), (b, "L0B"):
            self._check_in(memory, "matmul", view)
        arithmetic.check_product_dtypes(dst.dtype, a.dtype, b.dtype)
        if len(a.shape) != 2 or len(dst.shape) != 2 or (dst.shape[0], *b.shape) != (*a.shape, dst.shape[1]):
            raise ArgumentValueError(
                f"matmul takes shapes (m, n), (m, k) and (k, n), got {dst.shape}, {a.shape} and {b.shape}"
            )
        if max(*a.shape, *b.shape) > MAX_EXTENT:
            raise ArgumentValueError(f"matmul takes m, k and n up to {MAX_EXTENT}, got {a.shape} times {b.shape}")
        if self._clocks:
            reads = [Access(view, "read") for view in ((a, b, dst) if accumulate else (a, b))]
            check_operation(self._clocks, Pipe.M, "matmul", [*reads, Access(dst, "write")])
            if arithmetic.ends_in_order(*dst.shape):
                self._clocks.finish(Pipe.M)
        arithmetic.multiply(dst._bits, a._bits, b._bits, a.dtype, accumulate)

    def fill(self, dst: View, value: Element) -> None:
        """Set UB elements to a number, or to the given bytes of one element."""
        self._check_in("UB", "fill", dst)
        bits = to_bits(value, dst._region.dtype)
        if self._clocks:
            check_operation(self._clocks, Pipe.V, "fill", [Access(dst, "write")])
        dst._bits.fill(bits)

    def move(self, dst: View, src: View) -> None:
        """Copy within the UB, at any alignment. Strides of 0 in `src` replicate rows or splat elements."""
        self._check_vector_operands("move", dst, src)
        target, source = paired("move", dst, src)
        check_overlap(dst, src)
        if self._clocks:
            check_operation(self._clocks, Pipe.V, "move", [Access(src, "read"), Access(dst, "write")])
        target[...] = source

    def gather(self, dst: View, src: View, index: Array) -> None:
        """`dst = src[index]` within the UB. `src` is 1-d, and `index` has the shape of `dst`."""
        self._check_vector_operands("gather", dst, src)
        index = checked_index("gather", index, dst.shape, src)
        check_overlap(dst, src, read=index)
        if self._clocks:
            check_operation(self._clocks, Pipe.V, "gather", [Access(src, "read", index), Access(dst, "write")])
        dst._bits[...] = src._bits.take(index)

    def scatter(self, dst: View, src: View, index: Array) -> None:
        """`dst[index] = src` within the UB. `dst` is 1-d, and `index` has the shape of `src`.

        If `index` lacks the last axis of `src`, it says where each row of `src` starts.
        """
        self._check_vector_operands("scatter", dst, src)
        by_rows = np.shape(index) == src.shape[:-1]
        width = src.shape[-1] if by_rows else 1
        index = checked_index("scatter", index, src.shape[:-1] if by_rows else src.shape, dst, width)
        check_overlap(dst, src, written=index, width=width)
        if self._clocks:
            check_operation(self._clocks, Pipe.V, "scatter", [Access(src, "read"), Access(dst, "write", index, width)])
        store_rows(dst._bits, index, src._bits if by_rows else src._bits[..., None])

    def compute(self, dst: View, function: Callable[..., torch.Tensor], *operands: View | complex) -> None:
        """`dst = function(*operands)` within the UB, for a torch function such as `torch.add` or `torch.sum`.

        The result must have as many elements as `dst`, and is cast to its dtype. An operand may be `dst` itself,
        but may not overlap it in part.
        """
        sources = [each for each in operands if isinstance(each, View)]
        for view in dst, *sources:
            self._check_in("UB", "compute", view)
        for view in sources:
            check_overlap(dst, view)
        if self._clocks:
            reads = [Access(view, "read") for view in sources]
            check_operation(self._clocks, Pipe.V, "compute", [*reads, Access(dst, "write")])
        result = function(*(each._values() if isinstance(each, View) else each for each in operands))
        if not isinstance(result, torch.Tensor) or result.numel() != dst._bits.size:
            got = f"shape {tuple(result.shape)}" if isinstance(result, torch.Tensor) else repr(result)
            raise ArgumentValueError(f"compute: the function must give a tensor of shape {dst.shape}, got {got}")
        as_tensor(dst._bits, dst.dtype).copy_(result.reshape(dst.shape))

    def read(self, src: View) -> torch.Tensor:
        """A CPU copy of UB elements, for a kernel whose indices or branches depend on its data. It runs on pipe S."""
        self._check_in("UB", "read", src)
        if self._clocks:
            check_operation(self._clocks, Pipe.S, "read", [Access(src, "read")])
        return src._values()

    def simt_gather(self, dst: View, src: View, index: Array, where: Array, otherwise: Element) -> None:
        """One step of up to 2048 threads, from global memory to global memory.

        Thread `t` stores `src[index[t]]` in `dst[t]` if `where[t]`, and else `otherwise`.
        """
        check_views("simt_gather", dst, src)
        for view in dst, src:
            self._check_in("GM", "simt_gather", view)
        if dst._region.role == "input":
            raise read_only(dst)
        if dst._bits.size > MAX_THREADS:
            raise ArgumentValueError(f"simt_gather has {MAX_THREADS} threads at most, got shape {dst.shape}")
        index, where = np.asarray(index), np.asarray(where, bool)
        if not index.shape == where.shape == dst.shape:
            raise ArgumentValueError(
                f"simt_gather: index and where must have shape {dst.shape}, got {index.shape} and {where.shape}"
            )
        index, bits = checked_index("simt_gather", index[where], None, src), to_bits(otherwise, dst._region.dtype)
        if dst._region is src._region:  # The threads run in no order, so each may read only its own of what they write.
            check_overlap(dst, src, read=index[src._offsets()[index] != dst._offsets()[where]])
        if self._clocks:
            check_operation(self._clocks, Pipe.V, "simt_gather", [Access(src, "read", index), Access(dst, "write")])
        loaded = src._bits.take(index)
        dst._bits.fill(bits)
        dst._bits[where] = loaded
        self._launch.simt_bytes += loaded.nbytes + dst._bits.nbytes

    def _check_in(self, memory: str, operation: str, view: View) -> None:
        if type(view) is not View:
            raise ArgumentTypeError(f"{operation} takes views, got {type(view).__name__}")
        region = view._region
        if region.memory != memory:
            wanted = {"UB": "the UB", "GM": "global memory"}.get(memory, memory)
            raise ArgumentValueError(f"{operation} needs a view of {wanted}, but {which_memory(view)}")
        if region.launch is not self._launch or region.core not in self._reach:
            raise self._not_mine(view)

    def _not_mine(self, *views: View) -> SanitizerError:
        launch = self._launch
        view = next(each for each in views if each._region.launch is not launch or each._region.core not in self._reach)
        owner = f"core {view._region.core}" if view._region.launch is launch else "another launch"
        return launch.report("bounds", view._region.name, view._byte_range(), f"belong to {owner}")

    def _check_vector_operands(self, operation: str, dst: View, src: View) -> None:
        check_views(operation, dst, src)
        self._check_in("UB", operation, dst)
        self._check_in("UB", operation, src)
