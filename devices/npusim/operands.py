"""Checks on the counts, views and indices that a core is given, and how their elements pair up."""

import operator
from functools import lru_cache

import numpy as np

from ...dispatcher import ArgumentTypeError, ArgumentValueError, unless_interrupt
from .elements import Array
from .sanitizer import SanitizerError
from .view import View


def as_int(name: str, value: int) -> int:
    """Numpy's integers and a tensor that `read` has given will do too."""
    try:
        return operator.index(value)
    except unless_interrupt(TypeError, ValueError, RuntimeError):  # The last two are a tensor's, if it has no value.
        raise ArgumentTypeError(f"{name} must be an int, got {value!r}") from None


def check_views(operation: str, dst: View, src: View) -> None:
    if type(dst) is not View or type(src) is not View:
        raise ArgumentTypeError(f"{operation} takes views, got {type(dst).__name__} and {type(src).__name__}")
    if dst._region.dtype is not src._region.dtype and src._region.memory != "L0C":  # The way out of L0C casts.
        raise ArgumentTypeError(f"{operation} cannot convert {src.dtype} to {dst.dtype}; compute() can")


def which_memory(view: View) -> str:
    region = view._region
    return f"{region.name} is in {'global memory' if region.core is None else region.memory}"


def read_only(view: View) -> SanitizerError:
    region = view._region
    return region.launch.report("bounds", region.name, view._byte_range(), "are written, but it is read-only")


def paired(operation: str, dst: View, src: View) -> tuple[Array, Array]:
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


def check_overlap(
    dst: View, src: View, read: Array | None = None, written: Array | None = None, width: int = 1
) -> None:
    """The vector unit writes as it reads. So its operands must be the same elements in the same order, or apart.

    If given, `read` indexes `src`, and `written` says where rows of `width` elements start in `dst`.
    """
    if dst._region is not src._region or not np.may_share_memory(dst._bits, src._bits):
        return
    if read is written is None and _pattern(dst) == _pattern(src):
        return
    targets = dst._offsets()[... if written is None else written[..., None] + np.arange(width)].ravel()
    sources = src._offsets()[... if read is None else read].ravel()
    if not np.array_equal(targets, sources) and len(both := np.intersect1d(targets, sources)):
        problem = "are both read and written, by operands that overlap in part; write to a buffer of its own"
        raise dst._region.report("overlap", *first_run(both), problem)


def _pattern(view: View) -> tuple[object, ...]:
    return view._offset, view._bits.shape, view._bits.strides


def first_run(offsets: Array) -> tuple[int, int]:
    offsets = np.unique(offsets)
    consecutive = np.count_nonzero(offsets - np.arange(len(offsets)) == offsets[0])
    return int(offsets[0]), int(offsets[0] + consecutive)


def store_rows(table: Array, starts: Array, rows: Array) -> None:
    width, size = rows.shape[-1], table.itemsize
    if rows.size and table.flags.c_contiguous:
        # numpy's cost is per index, so let it take each row for one opaque element.
        row = _opaque(width * size)
        targets = np.ndarray((len(table) - width + 1,), row, table, 0, (size,))
        targets[starts] = rows.copy().view(row)[..., 0]
    else:
        table[starts[..., None] + np.arange(width)] = rows


@lru_cache(maxsize=64)
def _opaque(nbytes: int) -> np.dtype[np.void]:
    return np.dtype((np.void, nbytes))


def checked_index(operation: str, index: Array, shape: tuple[int, ...] | None, table: View, width: int = 1) -> Array:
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
