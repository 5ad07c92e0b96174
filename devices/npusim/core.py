"""One AI Core, as a kernel sees it: a Unified Buffer, a DMA engine, a vector unit and SIMT threads."""

from collections.abc import Callable

import numpy as np
import torch

from ...dispatcher import ArgumentTypeError, ArgumentValueError
from . import shadow
from .chip import BLOCK
from .elements import Array, Element, as_tensor, storage_type, to_bits
from .sanitizer import Launch
from .view import Region, View

MAX_DMA_AXES = 5
MAX_THREADS = 2048


class Core:
    """The first argument of a kernel. Every operation takes its destination first."""

    __slots__ = ("_buffers", "_launch", "_used", "block_dim", "index")

    def __init__(self, launch: Launch, index: int, block_dim: int) -> None:
        self.index = index
        self.block_dim = block_dim
        self._launch = launch
        self._buffers = self._used = 0

    def __repr__(self) -> str:
        return f"<core {self.index} of {self.block_dim}, {self._used} B of UB in use>"

    def alloc(self, count: int, dtype: torch.dtype) -> View:
        """A buffer of `count` elements in the UB. It takes whole 32-byte blocks, until the kernel returns."""
        launch, storage = self._launch, storage_type(dtype)
        if count < 0:
            raise ArgumentValueError(f"alloc: count must not be negative, got {count}")
        nbytes = -(-count * storage.itemsize // BLOCK) * BLOCK
        if self._used + nbytes > launch.ub_capacity:
            problem = f"are asked for, but it holds {launch.ub_capacity}"
            raise launch.report("overflow", "the UB", range(self._used, self._used + nbytes), problem)
        marks = np.zeros(nbytes // storage.itemsize, np.uint8) if launch.sanitized else None
        region = Region(launch, f"UB buffer {self._buffers}", dtype, self.index, marks=marks)
        self._buffers += 1
        self._used += nbytes
        launch.peak_ub = max(launch.peak_ub, self._used)
        return View(region, 0, np.empty(count, storage), None if marks is None else marks[:count])

    def copy(self, dst: View, src: View) -> None:
        """One DMA between global memory and the UB, either way, over at most five axes.

        The views have one shape, or one is contiguous and as large as the other. In the UB each burst must
        start on a 32-byte boundary, and a burst that ends within a block leaves the rest of it undefined.
        """
        _check_views("copy", dst, src)
        lands = dst._region.core is not None
        if lands == (src._region.core is not None):
            raise ArgumentValueError(
                f"copy goes between global memory and the UB, got {dst._region.name} and {src._region.name}"
            )
        ub_side = dst if lands else src
        self._check_in_ub("copy", ub_side)
        _check_writable(dst)
        if dst._bits.ndim > MAX_DMA_AXES or src._bits.ndim > MAX_DMA_AXES:
            raise ArgumentValueError(f"copy takes {MAX_DMA_AXES} axes at most, got {dst.shape} and {src.shape}")
        target, source = _paired("copy", dst, src)
        if self._launch.sanitized:
            shadow.check_dma(ub_side, lands)
            shadow.check_read(src)
            shadow.mark_written(dst)
        target[...] = source
        self._launch.dma_bytes += target.nbytes

    def fill(self, dst: View, value: Element) -> None:
        """Set UB elements to a number, or to the given bytes of one element."""
        self._check_in_ub("fill", dst)
        dst._bits.fill(to_bits(value, dst._region.dtype))
        shadow.mark_written(dst)

    def move(self, dst: View, src: View) -> None:
        """Copy within the UB, at any alignment. Strides of 0 in `src` replicate rows or splat elements."""
        _check_views("move", dst, src)
        self._check_in_ub("move", dst, src)
        target, source = _paired("move", dst, src)
        shadow.check_read(src)
        shadow.mark_written(dst)
        target[...] = source

    def gather(self, dst: View, src: View, index: Array) -> None:
        """`dst = src[index]` within the UB. `src` is 1-d, and `index` has the shape of `dst`."""
        _check_views("gather", dst, src)
        self._check_in_ub("gather", dst, src)
        index = _checked_index("gather", index, dst, src)
        shadow.check_read(src, index)
        shadow.mark_written(dst)
        dst._bits[...] = src._bits.take(index)

    def scatter(self, dst: View, src: View, index: Array) -> None:
        """`dst[index] = src` within the UB. `dst` is 1-d, and `index` has the shape of `src`."""
        _check_views("scatter", dst, src)
        self._check_in_ub("scatter", dst, src)
        index = _checked_index("scatter", index, src, dst)
        shadow.check_read(src)
        shadow.mark_written(dst, index)
        dst._bits[index] = src._bits

    def compute(self, dst: View, function: Callable[..., torch.Tensor], *operands: View | complex) -> None:
        """`dst = function(*operands)` within the UB, for a torch function such as `torch.add` or `torch.sum`.

        The result must have as many elements as `dst`, and is cast to its dtype.
        """
        self._check_in_ub("compute", dst)
        result = function(*(self.read(each) if isinstance(each, View) else each for each in operands))
        if not isinstance(result, torch.Tensor) or result.numel() != dst._bits.size:
            got = f"shape {tuple(result.shape)}" if isinstance(result, torch.Tensor) else repr(result)
            raise ArgumentValueError(f"compute: the function must give a tensor of shape {dst.shape}, got {got}")
        shadow.mark_written(dst)
        as_tensor(dst._bits, dst.dtype).copy_(result.reshape(dst.shape))

    def read(self, src: View) -> torch.Tensor:
        """A CPU copy of UB elements, for a kernel whose indices or branches depend on its data."""
        self._check_in_ub("read", src)
        shadow.check_read(src)
        return as_tensor(src._bits.copy(), src.dtype)

    def simt_gather(self, dst: View, src: View, index: Array, where: Array, otherwise: Element) -> None:
        """One step of up to 2048 threads, from global memory to global memory.

        Thread `t` stores `src[index[t]]` in `dst[t]` if `where[t]`, and else `otherwise`.
        """
        _check_views("simt_gather", dst, src)
        if dst._region.core is not None or src._region.core is not None:
            raise ArgumentValueError(
                f"simt_gather works on global memory, got {dst._region.name} and {src._region.name}"
            )
        _check_writable(dst)
        if dst._bits.size > MAX_THREADS:
            raise ArgumentValueError(f"simt_gather has {MAX_THREADS} threads at most, got shape {dst.shape}")
        index, where = np.asarray(index), np.asarray(where, bool)
        if not index.shape == where.shape == dst.shape:
            raise ArgumentValueError(
                f"simt_gather: index and where must have shape {dst.shape}, got {index.shape} and {where.shape}"
            )
        index = _checked_index("simt_gather", index[where], None, src)
        shadow.check_read(src, index)
        shadow.mark_written(dst)
        loaded = src._bits.take(index)
        dst._bits.fill(to_bits(otherwise, dst._region.dtype))
        dst._bits[where] = loaded
        self._launch.simt_bytes += loaded.nbytes + dst._bits.nbytes

    def _check_in_ub(self, operation: str, *views: View) -> None:
        for view in views:
            if not isinstance(view, View):
                raise ArgumentTypeError(f"{operation} takes views, got {type(view).__name__}")
            region = view._region
            if region.core is None:
                raise ArgumentValueError(f"{operation} works on the UB, but {region.name} is in global memory")
            if region.core != self.index or region.launch is not self._launch:
                problem = f"belong to a kernel that has returned, on core {region.core}"
                raise self._launch.report("bounds", region.name, view._byte_range(), problem)


def _check_views(operation: str, dst: View, src: View) -> None:
    if not (isinstance(dst, View) and isinstance(src, View)):
        raise ArgumentTypeError(f"{operation} takes views, got {type(dst).__name__} and {type(src).__name__}")
    if dst._region.dtype is not src._region.dtype:
        raise ArgumentTypeError(f"{operation} cannot convert {src.dtype} to {dst.dtype}; compute() can")


def _check_writable(view: View) -> None:
    region = view._region
    if not region.writable:
        raise region.launch.report("bounds", region.name, view._byte_range(), "are written, but it is read-only")


def _paired(operation: str, dst: View, src: View) -> tuple[Array, Array]:
    """The two views' elements, in one shape."""
    target, source = dst._bits, src._bits
    if target.shape == source.shape:
        return target, source
    if target.size == source.size:
        if target.flags.c_contiguous:
            return target.reshape(source.shape), source
        if source.flags.c_contiguous:
            return target, source.reshape(target.shape)
    raise ArgumentValueError(f"{operation} cannot fill shape {dst.shape} from shape {src.shape}")


def _checked_index(operation: str, index: Array, lanes: View | None, table: View) -> Array:
    index = np.asarray(index)
    if index.dtype.kind not in "iu":
        raise ArgumentTypeError(f"{operation}: index must hold integers, got {index.dtype}")
    if lanes is not None and index.shape != lanes.shape:
        raise ArgumentValueError(f"{operation}: index must have shape {lanes.shape}, got {index.shape}")
    if table._bits.ndim != 1:
        raise ArgumentValueError(f"{operation} indexes a 1-d view, got shape {table.shape}")
    index = index.astype(np.int64, copy=False)
    # Read as unsigned, a negative index is a huge one, so one pass checks both ends.
    if index.size and index.view(np.uint64).max() >= len(table):
        first = int(index[index.view(np.uint64) >= len(table)][0])
        raise table._outside(first, first + 1)
    return index
