"""One AI Core, as a kernel sees it: a Unified Buffer, a DMA engine, a vector unit and SIMT threads."""

from collections.abc import Callable

import numpy as np
import torch

from ...dispatcher import ArgumentTypeError, ArgumentValueError
from . import shadow
from .chip import BLOCK
from .elements import Array, Element, as_tensor, storage_type, to_bits
from .sanitizer import Launch, SanitizerError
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
        start, self._used = self._used, self._used + nbytes
        if self._used > launch.peak_ub:
            if self._used > launch.ub_capacity:
                problem = f"are asked for, but it holds {launch.ub_capacity}"
                raise launch.report("overflow", "the UB", range(start, self._used), problem)
            launch.peak_ub = self._used
        region = Region(launch, self._buffers, dtype, self.index)
        self._buffers += 1
        if not launch.sanitized:
            return View(region, 0, 1, np.empty(count, storage), None)
        region.marks = np.zeros(nbytes // storage.itemsize, np.uint8)
        return View(region, 0, 1, np.empty(count, storage), region.marks[:count])

    def copy(self, dst: View, src: View) -> None:
        """One DMA between global memory and the UB, either way, over at most five axes.

        The views have one shape, or one is contiguous and as large as the other. In the UB each burst must
        start on a 32-byte boundary, and a burst that ends within a block leaves the rest of it undefined.
        """
        _check_views("copy", dst, src)
        launch, lands = self._launch, dst._region.core is not None
        if lands == (src._region.core is not None):
            raise ArgumentValueError(
                f"copy goes between global memory and the UB, got {dst._region.name} and {src._region.name}"
            )
        self._check_in_ub("copy", dst if lands else src)
        if not dst._region.writable:
            raise _read_only(dst)
        target, source = dst._bits, src._bits
        if target.ndim > MAX_DMA_AXES or source.ndim > MAX_DMA_AXES:
            raise ArgumentValueError(f"copy takes {MAX_DMA_AXES} axes at most, got {dst.shape} and {src.shape}")
        if target.shape != source.shape:
            target, source = _paired("copy", dst, src)
        if launch.sanitized:
            shadow.check_dma(dst if lands else src, lands)
            shadow.check_read(src)
            shadow.mark_written(dst)
        target[...] = source
        launch.dma_bytes += target.nbytes

    def fill(self, dst: View, value: Element) -> None:
        """Set UB elements to a number, or to the given bytes of one element."""
        self._check_in_ub("fill", dst)
        dst._bits.fill(to_bits(value, dst._region.dtype))
        if self._launch.sanitized:
            shadow.mark_written(dst)

    def move(self, dst: View, src: View) -> None:
        """Copy within the UB, at any alignment. Strides of 0 in `src` replicate rows or splat elements."""
        self._check_vector_operands("move", dst, src)
        target, source = _paired("move", dst, src)
        shadow.check_read(src)
        shadow.mark_written(dst)
        target[...] = source

    def gather(self, dst: View, src: View, index: Array) -> None:
        """`dst = src[index]` within the UB. `src` is 1-d, and `index` has the shape of `dst`."""
        self._check_vector_operands("gather", dst, src)
        index = _checked_index("gather", index, dst.shape, src)
        shadow.check_read(src, index)
        shadow.mark_written(dst)
        dst._bits[...] = src._bits.take(index)

    def scatter(self, dst: View, src: View, index: Array) -> None:
        """`dst[index] = src` within the UB. `dst` is 1-d, and `index` has the shape of `src`.

        If `index` lacks the last axis of `src`, it says where each row of `src` starts.
        """
        self._check_vector_operands("scatter", dst, src)
        by_rows = np.shape(index) == src.shape[:-1]
        width = src.shape[-1] if by_rows else 1
        index = _checked_index("scatter", index, src.shape[:-1] if by_rows else src.shape, dst, width)
        shadow.check_read(src)
        shadow.mark_written(dst, index, width)
        _store_rows(dst._bits, index, src._bits if by_rows else src._bits[..., None])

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
        if not dst._region.writable:
            raise _read_only(dst)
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

    def _check_in_ub(self, operation: str, view: View) -> None:
        if type(view) is not View:
            raise ArgumentTypeError(f"{operation} takes views, got {type(view).__name__}")
        region = view._region
        if region.core != self.index or region.launch is not self._launch:
            if region.core is None:
                raise ArgumentValueError(f"{operation} works on the UB, but {region.name} is in global memory")
            problem = f"belong to a kernel that has returned, on core {region.core}"
            raise self._launch.report("bounds", region.name, view._byte_range(), problem)

    def _check_vector_operands(self, operation: str, dst: View, src: View) -> None:
        _check_views(operation, dst, src)
        self._check_in_ub(operation, dst)
        self._check_in_ub(operation, src)


def _check_views(operation: str, dst: View, src: View) -> None:
    if type(dst) is not View or type(src) is not View:
        raise ArgumentTypeError(f"{operation} takes views, got {type(dst).__name__} and {type(src).__name__}")
    if dst._region.dtype is not src._region.dtype:
        raise ArgumentTypeError(f"{operation} cannot convert {src.dtype} to {dst.dtype}; compute() can")


def _read_only(view: View) -> SanitizerError:
    region = view._region
    return region.launch.report("bounds", region.name, view._byte_range(), "are written, but it is read-only")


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


def _store_rows(table: Array, starts: Array, rows: Array) -> None:
    width, size = rows.shape[-1], table.itemsize
    if rows.size and table.flags.c_contiguous:
        # numpy's cost is per index, so let it take each row for one opaque element.
        row = np.dtype((np.void, width * size))
        places = np.ndarray((len(table) - width + 1,), row, table, 0, (size,))
        places[starts] = rows.copy().view(row)[..., 0]
    else:
        table[starts[..., None] + np.arange(width)] = rows


def _checked_index(operation: str, index: Array, shape: tuple[int, ...] | None, table: View, width: int = 1) -> Array:
    """`index` as int64, if it has this shape and `width` elements from each entry lie within `table`."""
    index = np.asarray(index)
    if index.dtype.kind not in "iu":
        raise ArgumentTypeError(f"{operation}: index must hold integers, got {index.dtype}")
    if shape is not None and index.shape != shape:
        raise ArgumentValueError(f"{operation}: index must have shape {shape}, got {index.shape}")
    if table._bits.ndim != 1:
        raise ArgumentValueError(f"{operation} indexes a 1-d view, got shape {table.shape}")
    index = index.astype(np.int64, copy=False)
    # Read as unsigned, a negative index is a huge one, so one pass checks both ends.
    unsigned = index.view(np.uint64)
    if index.size and unsigned.item(worst := unsigned.argmax()) + width > len(table._bits):
        raise table._outside(index.item(worst) * table._step, (index.item(worst) + width - 1) * table._step + 1)
    return index
