"""The layouts that TransData knows, the shape that a tensor has in each, and how it gets there.

A plain layout is an order of axes. A blocked one cuts axes into blocks of a fixed size, and pads them with zeros.
"""

from collections.abc import Callable

import torch
from torch import Tensor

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


def change_layout(src: Tensor, src_format: str, dst_format: str, shape: Shape) -> Tensor:
    """A contiguous copy of `src` in `dst_format`, where it has `shape`."""
    if src_format == dst_format:
        result = src
    elif dst_format == "FRACTAL_NZ":
        result = src if src.dim() == 1 else _pack_fractal_nz(src)
    elif src_format == "FRACTAL_NZ":
        result = src if src.dim() == 1 else _unpack_fractal_nz(src, shape)
    else:
        axes = standard_axes(src_format, dst_format)
        if src_format in BLOCKED:
            extents = standard_extents(shape, dst_format, axes)
            standard = _UNPACK[src_format](src, extents)[: extents[0], : extents[1]]
        elif src_format in ("ND", axes):
            standard = src.reshape(standard_extents(tuple(src.shape), src_format, axes))
        else:
            standard = _reorder(src, src_format, axes)
        if dst_format in BLOCKED:
            result = _PACK[dst_format](split_axis(standard, 1, block_size(src.dtype)))
        else:
            result = standard if dst_format == "ND" else _reorder(standard, axes, dst_format)
    return result.clone(memory_format=torch.contiguous_format).view(shape)


def split_axis(x: Tensor, axis: int, size: int) -> Tensor:
    """Pads an axis with zeros to a multiple of `size`, and splits it into (blocks, size)."""
    axis %= x.dim()
    missing = -x.shape[axis] % size
    if missing:
        x = torch.constant_pad_nd(x, (0, 0) * (x.dim() - 1 - axis) + (0, missing))
    return torch.unflatten(x, axis, (x.shape[axis] // size, size))


def _reorder(x: Tensor, order: str, new_order: str) -> Tensor:
    return x.permute([order.index(axis) for axis in new_order])


def _pack_fractal_nz(x: Tensor) -> Tensor:
    tiles = split_axis(split_axis(x, -2, CUBE), -1, block_size(x.dtype))  # (..., H1, H0, W1, W0)
    return tiles.movedim(-2, -4)


def _unpack_fractal_nz(x: Tensor, shape: Shape) -> Tensor:
    return x.movedim(-4, -2).flatten(-4, -3).flatten(-2)[..., : shape[-2], : shape[-1]]


def _unpack_fractal_z(x: Tensor, extents: Shape) -> Tensor:
    _, channels, height, width = extents
    blocks = (channels + x.shape[-1] - 1) // x.shape[-1]
    return torch.unflatten(x.flatten(1, 2), 0, (blocks, height, width)).permute(3, 0, 4, 1, 2).flatten(1, 2)


# From (N, C1, C0, [D,] H, W). The leading axes of FRACTAL_Z are merged by the final view.
_PACK: dict[str, Callable[[Tensor], Tensor]] = {
    "NC1HWC0": lambda x: x.movedim(2, -1),
    "NDC1HWC0": lambda x: x.permute(0, 3, 1, 4, 5, 2),
    "FRACTAL_Z": lambda x: split_axis(x.permute(1, 3, 4, 0, 2), 3, CUBE),
    "C1HWNCoC0": lambda x: torch.diag_embed(x.permute(1, 3, 4, 0, 2)),
}
# To (N, C, [D,] H, W), with N and C still padded.
_UNPACK: dict[str, Callable[[Tensor, Shape], Tensor]] = {
    "NC1HWC0": lambda x, extents: x.movedim(-1, 2).flatten(1, 2),
    "NDC1HWC0": lambda x, extents: x.permute(0, 2, 5, 1, 3, 4).flatten(1, 2),
    "FRACTAL_Z": _unpack_fractal_z,
    "C1HWNCoC0": lambda x, extents: x.diagonal(0, -2, -1).permute(3, 0, 4, 1, 2).flatten(1, 2),
}
