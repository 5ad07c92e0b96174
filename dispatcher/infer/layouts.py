"""The layouts that TransData knows, the shape that a tensor has in each, and the rules that follow from them.

A plain layout is an order of axes. A blocked one cuts axes into blocks of a fixed size, and pads them with zeros.
"""

import torch

from ..call.registry import register_infer
from ..errors import ArgumentValueError, UnknownNameError, suggest
from ..schema.spec import UNKNOWN, UNKNOWN_RANK, TensorSpec
from .checks import INDICES, check_dtype, with_shape
from .shapes import Shape, agree, check_not_negative, product

PLAIN = ("ND", "NCHW", "NHWC", "HWCN", "NCDHW", "NDHWC")
"""ND is a tensor as it comes. It is read as NCHW or NCDHW where the other layout needs to know the axes."""
BLOCKED = ("NC1HWC0", "NDC1HWC0", "FRACTAL_NZ", "FRACTAL_Z", "C1HWNCoC0")
CUBE = 16
"""The rows of a fractal: the side of the matrices that the chip multiplies at once."""

_VOLUMES = ("NCDHW", "NDHWC", "NDC1HWC0")


def block_size(dtype: torch.dtype) -> int:
    """C0, the extent of the last axis of every blocked layout."""
    return 32 if dtype in (torch.int8, torch.uint8) else 16


def standard_axes(first: str, second: str) -> str:
    """The order of axes through which a change between two layouts goes."""
    return "NCDHW" if first in _VOLUMES or second in _VOLUMES else "NCHW"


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


@register_infer("TransData")
def trans_data(src: TensorSpec, src_format: str, dst_format: str, shape: Shape | None, groups: int) -> TensorSpec:
    _check_formats(src_format, dst_format)
    if groups != 1:
        raise ArgumentValueError(f"groups is {groups}, but only 1 is supported")
    if shape is not None:
        check_not_negative(shape, "shape")

    if src_format in BLOCKED and src_format != dst_format:
        if shape is None:
            raise ArgumentValueError(f"the result's shape must be given, since the padding of {src_format} hides it")
        blocked = _shape_in(src_format, shape, dst_format, src.dtype)
        with_shape(src, "src", blocked, f"to be the {src_format} form of shape {shape} in {dst_format}")
        return TensorSpec(shape, src.dtype)

    result = _shape_in(dst_format, src.shape, src_format, src.dtype)
    if shape is None:
        return TensorSpec(result, src.dtype)
    # A shape of lower rank undoes the filling in of the missing axes.
    filled = dst_format in ("ND", "NCHW") and src_format != dst_format and len(result) == 4
    if agree(result, standard_extents(shape, dst_format, "NCHW") if filled else shape) is None:
        raise ArgumentValueError(f"shape is {shape}, but src (shape {src.shape}) has shape {result} in {dst_format}")
    return TensorSpec(shape, src.dtype)


@register_infer("DataFormatDimMap")
def data_format_dim_map(x: TensorSpec, src_format: str, dst_format: str) -> TensorSpec:
    check_dtype(x, "x", INDICES)
    _check_known(("NHWC", "NCHW"), src_format=src_format, dst_format=dst_format)
    return x


def _check_known(known: tuple[str, ...], **formats: str) -> None:
    for name, given in formats.items():
        if given not in known:
            raise UnknownNameError(f"{name} is {given!r}, which is no format of this op{suggest(given, known)}")


def _check_formats(src_format: str, dst_format: str) -> None:
    _check_known(PLAIN + BLOCKED, src_format=src_format, dst_format=dst_format)
    both = {src_format, dst_format}
    if len(both.intersection(BLOCKED)) == 2:
        raise ArgumentValueError(f"{src_format} and {dst_format} are both blocked; go through a plain layout")
    if len({layout in _VOLUMES for layout in both - {"ND", "FRACTAL_NZ"}}) == 2:
        raise ArgumentValueError(f"{src_format} and {dst_format} do not have the same axes")


def _shape_in(target: str, shape: Shape, layout: str, dtype: torch.dtype) -> Shape:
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
