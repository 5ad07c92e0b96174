"""Moves a tensor between layouts, for TransData on every device. The shapes are those of the op's infer rule."""

from collections.abc import Callable

import torch
from torch import Tensor

from .layout_shapes import BLOCKED, CUBE, block_size, standard_axes, standard_extents

Shape = tuple[int, ...]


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
