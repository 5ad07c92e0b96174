"""Reads and writes a strided view of an immutable array, with the few ops that move a runtime's data.

The array stands for a storage, in row-major order; its own shape means nothing. Nearly every view is a slice of it in
some shape, transposed and broadcast. Windows that overlap are stacked from such slices, and the rest is gathered.
"""

import abc
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

Array = Any
_MOST_STACKED = 32


class Moves(abc.ABC):
    """What pyboost asks of a runtime. Each default calls `namespace`, and may be replaced."""

    namespace: Any
    """A module with NumPy's `reshape`, `transpose`, `broadcast_to`, `concatenate` and `take`, such as `jax.numpy`."""

    dtypes: Mapping[torch.dtype, Any]
    """The runtime's dtype for each of torch's that it has. Tensors of the others are kept on the host."""

    @abc.abstractmethod
    def upload(self, values: Tensor) -> Array:
        """Returns an array with the values, shape and dtype of a contiguous CPU tensor, whose memory it may keep."""

    @abc.abstractmethod
    def download(self, array: Array) -> Tensor:
        """Returns a CPU tensor with the array's values. It is only read, so it may share the array's memory."""

    def reshape(self, array: Array, shape: tuple[int, ...]) -> Array:
        return self.namespace.reshape(array, shape)

    def transpose(self, array: Array, axes: tuple[int, ...]) -> Array:
        return self.namespace.transpose(array, axes)

    def broadcast(self, array: Array, shape: tuple[int, ...]) -> Array:
        return self.namespace.broadcast_to(array, shape)

    def slice(self, array: Array, slices: tuple[Any, ...]) -> Array:
        return array[slices]

    def concatenate(self, arrays: list[Array], axis: int) -> Array:
        return self.namespace.concatenate(arrays, axis)

    def take(self, vector: Array, positions: Array) -> Array:
        return self.namespace.take(vector, positions)

    def bitcast(self, array: Array, dtype: torch.dtype) -> Array:
        """The same bits as a dtype of the same size."""
        return array.view(self.dtypes[dtype])


class Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


class _Slice(NamedTuple):
    """A view as `array.reshape(base)[slices]`, which has the view's axes in the order `axes`."""

    base: tuple[int, ...]
    slices: tuple[slice, ...]
    axes: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple([len(range(each.start, each.stop, each.step)) for each in self.slices])


def read(runtime: Moves, array: Array, layout: Layout) -> Array:
    shape, strides, _ = layout
    stored = tuple([extent if stride else 1 for extent, stride in zip(shape, strides, strict=True)])
    part = _read_stored(runtime, array, layout._replace(shape=stored))
    return part if stored == shape else runtime.broadcast(part, shape)


def written(runtime: Moves, array: Array | None, size: int, layout: Layout, values: Array) -> Array:
    """The storage of `size` elements after a write to a view. `array` may be None if the view `covers` it."""
    found = _as_slice(size, layout)
    if found is None or any(each.step > 1 for each in found.slices):
        positions = torch.arange(size, device="cpu")
        positions[_positions(layout).flatten()] = size + torch.arange(math.prod(layout.shape), device="cpu")
        both = runtime.concatenate([_flat(runtime, array), _flat(runtime, values)], 0)
        return runtime.take(both, _uploaded(runtime, positions))
    values = _transposed(runtime, values, found.axes)
    if found.shape == found.base:
        return values
    return _replaced(
        runtime, reshaped(runtime, array, found.base), found.slices, reshaped(runtime, values, found.shape)
    )


def covers(size: int, layout: Layout) -> bool:
    """Whether a view has each element of its storage once."""
    return (
        math.prod(layout.shape) == size and (found := _as_slice(size, layout)) is not None and found.shape == found.base
    )


def joined(runtime: Moves, size: int, pieces: Sequence[tuple[Layout, Array]]) -> Array | None:
    """The storage as one concatenation, if these writes lie side by side and fill it, as those of `cat` do."""
    layouts, first = [layout for layout, _ in pieces], pieces[0][0]
    for axis in range(len(first.shape)) if all(each.strides == first.strides for each in layouts) else ():
        *starts, total = itertools.accumulate([each.shape[axis] for each in layouts], initial=0)
        shapes = {(*each.shape[:axis], total, *each.shape[axis + 1 :]) for each in layouts}
        is_in_order = [each.offset for each in layouts] == [start * first.strides[axis] for start in starts]
        if is_in_order and len(shapes) == 1 and covers(size, whole := Layout(shapes.pop(), first.strides, 0)):
            return written(runtime, None, size, whole, runtime.concatenate([array for _, array in pieces], axis))
    return None


def reshaped(runtime: Moves, array: Array, shape: tuple[int, ...]) -> Array:
    return array if tuple(array.shape) == shape else runtime.reshape(array, shape)


def _read_stored(runtime: Moves, array: Array, layout: Layout) -> Array:
    shape, strides, offset = layout
    if found := _as_slice(math.prod(array.shape), layout):
        if found.shape != found.base:
            array = runtime.slice(reshaped(runtime, array, found.base), found.slices)
        # Axes of one element are added last: with them, XLA would not fold a weight's transpose into its product.
        if (axes := _by_stride(layout)) != sorted(axes):
            array = reshaped(runtime, array, tuple([shape[axis] for axis in axes]))
            array = runtime.transpose(array, tuple([axes.index(axis) for axis in sorted(axes)]))
        return reshaped(runtime, array, shape)
    for outer, inner in itertools.pairwise(_by_stride(layout)):
        axis = min(outer, inner, key=shape.__getitem__)
        if (shape[inner] - 1) * strides[inner] >= strides[outer] and shape[axis] <= _MOST_STACKED:
            one = (*shape[:axis], 1, *shape[axis + 1 :])
            layers = [Layout(one, strides, offset + index * strides[axis]) for index in range(shape[axis])]
            return runtime.concatenate([_read_stored(runtime, array, layer) for layer in layers], axis)
    return runtime.take(_flat(runtime, array), _uploaded(runtime, _positions(layout)))


@functools.lru_cache(4096)
def _as_slice(size: int, layout: Layout) -> _Slice | None:
    """From the outermost axis inwards, each cuts the rows that the last one left into the longest that it can."""
    shape, strides, offset = layout
    by_stride = _by_stride(layout)
    base, slices, row = [], [], size
    for extent, stride in *[(shape[axis], strides[axis]) for axis in by_stride], (1, 1):
        length = math.gcd(stride, row)
        start, step = offset % row // length, stride // length
        stop = start + (extent - 1) * step + 1
        if not stride or stop > row // length:
            return None
        if row > length:
            base.append(row // length)
            slices.append(slice(start, stop, step))
        row = length
    others = iter(by_stride)  # An axis of one element stays where it is, which spares most transposes.
    return _Slice(tuple(base), tuple(slices), tuple([next(others) if n > 1 else axis for axis, n in enumerate(shape)]))


def _by_stride(layout: Layout) -> list[int]:
    return sorted([axis for axis, n in enumerate(layout.shape) if n > 1], key=layout.strides.__getitem__, reverse=True)


def _replaced(runtime: Moves, array: Array, slices: tuple[slice, ...], values: Array, axis: int = 0) -> Array:
    """`array` with `values` at these slices: along each axis, what lies before, the new part, and what lies after."""
    if axis == len(slices):
        return values
    start, stop, extent = slices[axis].start, slices[axis].stop, array.shape[axis]
    if stop - start == extent:
        return _replaced(runtime, array, slices, values, axis + 1)

    def part(first: int, end: int) -> Array:
        ranges = [(first, end) if each == axis else (0, n) for each, n in enumerate(array.shape)]
        return runtime.slice(array, tuple([slice(low, high, 1) for low, high in ranges]))

    if tuple(values.shape[axis + 1 :]) != tuple(array.shape[axis + 1 :]):
        values = _replaced(runtime, part(start, stop), slices, values, axis + 1)
    before, after = [part(0, start)] if start else [], [part(stop, extent)] if stop < extent else []
    return runtime.concatenate([*before, values, *after], axis)


def _transposed(runtime: Moves, array: Array, axes: tuple[int, ...]) -> Array:
    return array if axes == tuple(range(len(axes))) else runtime.transpose(array, axes)


def _flat(runtime: Moves, array: Array) -> Array:
    return reshaped(runtime, array, (math.prod(array.shape),))


def _positions(layout: Layout) -> Tensor:
    positions = torch.tensor(layout.offset, device="cpu")
    for extent, stride in zip(layout.shape, layout.strides, strict=True):
        positions = positions[..., None] + torch.arange(extent, device="cpu") * stride
    return positions


def _uploaded(runtime: Moves, positions: Tensor) -> Array:
    return runtime.upload(positions if torch.int64 in runtime.dtypes else positions.int())
