"""The layouts that TransData knows, and the shape that a tensor has in each.

A plain layout is an order of axes. A blocked one cuts axes into blocks of a fixed size, and pads them with zeros.
"""

import torch

from ..dispatcher import ArgumentValueError
from ..dispatcher.infer.shapes import Shape, product
from ..dispatcher.schema.spec import UNKNOWN, UNKNOWN_RANK

PLAIN = ("ND", "NCHW", "NHWC", "HWCN", "NCDHW", "NDHWC")
"""ND is a tensor as it comes. It is read as NCHW or NCDHW where the other layout needs to know the axes."""
BLOCKED = ("NC1HWC0", "NDC1HWC0", "FRACTAL_NZ", "FRACTAL_Z", "C1HWNCoC0")
CUBE = 16
"""The rows of a fractal: the side of the matrices that the chip multiplies at once."""

VOLUMES = ("NCDHW", "NDHWC", "NDC1HWC0")


def block_size(dtype: torch.dtype) -> int:
    """C0, the extent of the last axis of every blocked layout."""
    return 32 if dtype in (torch.int8, torch.uint8) else 16


def standard_axes(first: str, second: str) -> str:
    """The order of axes through which a change between two layouts goes."""
    return "NCDHW" if first in VOLUMES or second in VOLUMES else "NCHW"


def standard_extents(shape: Shape, layout: str, axes: str) -> Shape:
    """The extents along `axes` of a tensor that has `shape` in a plain layout."""
    order = axes if layout == "ND" else layout
    if shape == UNKNOWN_RANK:
        return (UNKNOWN,) * len(axes)
    if order == "NCHW" and len(shape) < 4:
        return (1, *shape, 1, 1, 1)[:4]  # A lower rank fills C, H and W, in that order.
    if len(shape) != len(order):
        raise ArgumentValueError(f"a tensor in {order} has rank {len(order)}, but this one has shape {shape}")
    return tuple(shape[order.index(axis)] for axis in axes)


def shape_in(target: str, shape: Shape, layout: str, dtype: torch.dtype) -> Shape:
    """The shape in `target` of a tensor that has `shape` in a plain layout."""
    c0 = block_size(dtype)
    if target == layout:
        return shape
    if target == "FRACTAL_NZ":
        return _fractal_nz_shape(shape, c0)
    axes = standard_axes(layout, target)
    extents = standard_extents(shape, layout, axes)
    if target in PLAIN:
        return tuple(extents[axes.index(axis)] for axis in (axes if target == "ND" else target))
    n, c, *depth, h, w = extents
    c1 = _blocks(c, c0)
    if target == "FRACTAL_Z":
        return product((c1, h, w)), _blocks(n, CUBE), CUBE, c0
    return (c1, h, w, n, c0, c0) if target == "C1HWNCoC0" else (n, *depth, c1, h, w, c0)


def _fractal_nz_shape(shape: Shape, c0: int) -> Shape:
    if len(shape) > 1:
        *batch, height, width = shape
        return *batch, _blocks(width, c0), _blocks(height, CUBE), CUBE, c0
    if not shape or (shape[0] > 1 and shape[0] % c0):
        raise ArgumentValueError(
            f"FRACTAL_NZ holds matrices, and vectors whose length is 1 or a multiple of {c0}, but not shape {shape}"
        )
    return shape


def _blocks(extent: int, size: int) -> int:
    return UNKNOWN if extent == UNKNOWN else (extent + size - 1) // size
