"""Arithmetic on shapes that may have unknown extents or an unknown rank."""

import math
from collections.abc import Sequence

from ..errors import ArgumentIndexError, ArgumentTypeError, ArgumentValueError, dtype_name
from ..schema.spec import UNKNOWN, UNKNOWN_RANK, TensorSpec, check_axis_count
from ..schema.values import as_int, as_ints, as_items, wrong_type

Shape = tuple[int, ...]


def product(extents: Sequence[int]) -> int:
    """The number of elements. A zero settles it even beside unknown extents."""
    check_axis_count(len(extents))
    if 0 in extents:
        return 0
    return UNKNOWN if any(extent < 0 for extent in extents) else math.prod(extents)


def left_pad(extents: Sequence[int], rank: int) -> Shape:
    return (1,) * (rank - len(extents)) + tuple(extents)


def replaced(shape: Shape, axis: int, extent: int) -> Shape:
    return (*shape[:axis], extent, *shape[axis:][1:])


def joined(*parts: Shape) -> Shape:
    """The extents of all the parts in turn. If the rank of one is unknown, so is the whole's."""
    return UNKNOWN_RANK if UNKNOWN_RANK in parts else tuple(extent for part in parts for extent in part)


def agree(x: Shape, y: Shape) -> Shape | None:
    """All that two descriptions of one shape say together, or None if they conflict."""
    if UNKNOWN_RANK in (x, y):
        return y if x == UNKNOWN_RANK else x
    if len(x) != len(y) or any(a != b and UNKNOWN not in (a, b) for a, b in zip(x, y, strict=True)):
        return None
    return tuple(b if a == UNKNOWN else a for a, b in zip(x, y, strict=True))


def broadcast_shape(x: Sequence[int], y: Sequence[int], x_name: str = "x", y_name: str = "y") -> Shape:
    """The shape to which two shapes broadcast. The names are for the message if they do not."""
    x, y = as_ints(x, "the first shape"), as_ints(y, "the second shape")
    for name, shape in ((x_name, x), (y_name, y)):
        if shape != UNKNOWN_RANK and any(extent < UNKNOWN for extent in shape):
            raise ArgumentValueError(f"{name} has shape {shape}, but -2 (an unknown rank) must stand alone")
    if UNKNOWN_RANK in (x, y):
        return UNKNOWN_RANK
    rank = max(len(x), len(y))
    extents = []
    for axis, (a, b) in enumerate(zip(left_pad(x, rank), left_pad(y, rank), strict=True), -rank):
        if a == 1 or (a == UNKNOWN and b != 1):
            extents.append(b)
        elif b in (1, UNKNOWN, a):
            extents.append(a)
        else:
            raise ArgumentValueError(
                f"{x_name} (shape {x}) and {y_name} (shape {y}) do not broadcast: {a} against {b} on axis {axis}"
            )
    return tuple(extents)


def transposed(shape: Shape, swap: bool) -> Shape:
    return (*shape[:-2], *shape[-2:][::-1]) if swap else shape


def inner_extent(left: int, right: int, /, **operands: TensorSpec) -> int:
    """The extent that a product sums over."""
    inner = agree((left,), (right,))
    if inner is None:
        shapes = " and ".join(f"{name} (shape {spec.shape})" for name, spec in operands.items())
        raise ArgumentValueError(f"{shapes} cannot be multiplied: {left} columns against {right} rows")
    return inner[0]


def concat_offsets(inputs: Sequence[TensorSpec], axis: int) -> tuple[Shape, int, int]:
    """Where each input starts in their concatenation, its total extent, and `axis` counted from the front.

    After an unknown extent, the offsets and the total are unknown. If no rank is known, `axis` stays as given.
    """
    inputs, axis = as_items(inputs, "inputs", "a list of TensorSpecs"), as_int(axis, "axis")
    if not all(isinstance(spec, TensorSpec) for spec in inputs):
        raise wrong_type("inputs", "a list of TensorSpecs", inputs)
    if not inputs:
        raise ArgumentValueError("inputs is empty, but a concatenation needs at least one tensor")
    rank = next((spec.rank for spec in inputs if spec.rank is not None), None)
    if rank == 0:
        raise ArgumentValueError("a 0-d input has no axis to concatenate along")
    if rank is not None:
        if not -rank <= axis < rank:
            raise ArgumentIndexError(f"axis is {axis}, but must be from {-rank} to {rank - 1} for rank {rank}")
        axis %= rank

    common: Shape = UNKNOWN_RANK
    offsets = [0]
    for index, spec in enumerate(inputs):
        if spec.dtype != inputs[0].dtype:
            raise ArgumentTypeError(
                f"inputs[{index}] is {dtype_name(spec.dtype)}, but inputs[0] is {dtype_name(inputs[0].dtype)}"
            )
        extent = UNKNOWN
        if spec.rank is not None:
            merged = agree(common, replaced(spec.shape, axis, UNKNOWN)) if spec.rank == rank else None
            if merged is None:
                raise ArgumentValueError(f"inputs[{index}] has shape {spec.shape}, but those before it need {common}")
            common, extent = merged, spec.shape[axis]
        offsets.append(UNKNOWN if UNKNOWN in (offsets[-1], extent) else offsets[-1] + extent)
    return tuple(offsets[:-1]), offsets[-1], axis


def gather_permutation(out_shape: Sequence[int], indices_shape: Sequence[int], axis: int, batch_dims: int = 0) -> Shape:
    """The permutation that moves the index axes of a gather's result to just after its batch axes.

    `axis` is that of the tensor that was gathered from. Only the two ranks matter, so both must be known.
    """
    out_shape, indices_shape = as_ints(out_shape, "out_shape"), as_ints(indices_shape, "indices_shape")
    axis, batch_dims = as_int(axis, "axis"), as_int(batch_dims, "batch_dims")
    if UNKNOWN_RANK in (out_shape, indices_shape):
        raise ArgumentValueError(f"the ranks must be known, but the shapes are {out_shape} and {indices_shape}")
    if not 0 <= batch_dims <= len(indices_shape):
        raise ArgumentValueError(f"batch_dims is {batch_dims}, but indices has rank {len(indices_shape)}")
    index_axes = len(indices_shape) - batch_dims
    source_rank = len(out_shape) - index_axes + 1
    start = axis + source_rank if axis < 0 else axis
    if not batch_dims <= start < source_rank:
        raise ArgumentIndexError(
            f"axis is {axis}, but must come after {batch_dims} batch axes in a source of rank {source_rank}"
        )
    stop = start + index_axes
    return (*range(batch_dims), *range(start, stop), *range(batch_dims, start), *range(stop, len(out_shape)))


def check_not_negative(extents: Sequence[int], name: str) -> None:
    for index, extent in enumerate(extents):
        if extent < 0:
            raise ArgumentValueError(f"{name} is {tuple(extents)}, but {name}[{index}] = {extent} is negative")
