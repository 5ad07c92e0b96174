"""Sampling an image or a volume at the points of a grid."""

import functools
import itertools
import math
import operator
from typing import Any

import torch
from torch import Tensor

from ...dispatcher.decompose.decomposition import decomposes
from ...dispatcher.decompose.pieces import blocks, in_pieces
from .operands import gather_last, index_dtype, require, scatter_last, where
from .resampling import cubic

_BILINEAR, _NEAREST, _BICUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)
_COST = 8  # The temporaries that one point has for its position, beside those for its channels.


def _check(x: Tensor, grid: Tensor) -> None:
    require(x.element_size() > 2, "floats of 32 bits or more")  # In 16, the CPU rounds the coordinates.
    require(x.isfinite().all() and (grid.abs() < 2**10).all(), "finite values, and a grid near the image")


def _positions(x: Tensor, grid: Tensor, align_corners: bool) -> list[Tensor]:
    """Each point's place along each axis, the last first, in pixels and with the shape (batch, 1, points)."""
    return [
        (grid[:, None, ..., k].flatten(2) + 1) * ((x.shape[-1 - k] - align_corners) / 2) - (not align_corners) / 2
        for k in range(x.dim() - 2)
    ]


def _padded(position: Tensor, size: int, padding: int, align_corners: bool) -> Tensor:
    """The position within the image that the padding repeats."""
    if padding == _REFLECTION and size > 1:
        low, period = (0, 2 * size - 2) if align_corners else (-0.5, 2 * size)
        phase = (position - low).abs().fmod(period)
        position = phase.minimum(period - phase) + low
    return position if padding == _ZEROS else position.clamp(0, size - 1)


def _taps(position: Tensor, size: int, mode: int, padding: int, align_corners: bool) -> list[tuple[Tensor, Tensor]]:
    """Along one axis, the pixels that make up each point, and their weights."""
    if mode == _BICUBIC:
        pixels = [position.floor() + k for k in range(-1, 3)]
        return [(_padded(at, size, padding, align_corners), cubic(-0.75, (at - position).abs())) for at in pixels]
    position = _padded(position, size, padding, align_corners)
    if mode == _NEAREST:
        return [(position.round(), position.new_ones(()))]
    below = position.floor()
    return [(below, 1 - (position - below)), (below + 1, position - below)]


def _offsets(x: Tensor, *positions: Tensor) -> tuple[Tensor, Tensor]:
    """Where these pixels are in the flat image, and which of them are in it at all."""
    pairs = list(zip(positions, x.shape[::-1], strict=False))
    is_inside = functools.reduce(operator.and_, [(at >= 0) & (at < size) for at, size in pairs])
    offsets = pairs[-1][0].to(index_dtype())
    for at, size in pairs[-2::-1]:
        offsets = offsets * size + at.to(index_dtype())
    return where(is_inside, offsets, 0), is_inside


@decomposes("grid_sampler_2d", "grid_sampler_3d", widens=False)
def sample(x: Tensor, grid: Tensor, *options: Any) -> Tensor:
    _check(x, grid)
    sizes = {0: len(grid), **dict(enumerate(grid.shape[1:-1], 2))}
    data = x.numel() + math.prod(sizes.values()) * (x.shape[1] + grid.shape[-1])
    out: Tensor = in_pieces(sizes, x.shape[1] + _COST, data, lambda at: _sampled(x[at[0]], grid[at], *options))
    return out


def _sampled(x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> Tensor:
    positions = zip(_positions(x, grid, align_corners), x.shape[::-1], strict=False)
    taps = [_taps(position, size, mode, padding, align_corners) for position, size in positions]
    pixels, out = x.flatten(2), x.new_zeros(())
    for corner in itertools.product(*taps):
        places, weights = zip(*corner, strict=True)
        offsets, is_inside = _offsets(x, *places)
        out = out + gather_last(pixels, offsets) * where(is_inside, functools.reduce(operator.mul, weights), 0)
    return out.view(*x.shape[:2], *grid.shape[1:-1])


@decomposes("grid_sampler_2d_backward", widens=False)
def sample_backward(
    grad: Tensor, x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool, wanted: list[bool]
) -> tuple[Tensor | None, Tensor]:
    require((mode, padding) == (_BILINEAR, _ZEROS), "bilinear sampling with zeros outside")
    _check(x, grid)
    out, grid_grad = x.new_zeros(x.shape), grid.new_empty(grid.shape)
    for at in blocks(grid.shape[:-1], x.shape[1] + _COST, x.numel() + grad.numel() + grid.numel()):
        part = grad[at[0], :, at[1], at[2]]
        grid_grad[at] = _spread_back(out[at[0]].flatten(2), part, x[at[0]], grid[at], align_corners)
    return out if wanted[0] else None, grid_grad


def _spread_back(out: Tensor, grad: Tensor, x: Tensor, grid: Tensor, align_corners: bool) -> Tensor:
    """Adds these points' gradients to those of the pixels, and returns the grid's."""
    height, width = x.shape[2:]
    scales = [(size - align_corners) / 2 for size in (width, height)]
    across, down = _positions(x, grid, align_corners)
    pixels, slopes = x.flatten(2), [torch.zeros_like(across)] * 2
    for right, below in itertools.product((0, 1), repeat=2):
        column, row = across.floor() + right, down.floor() + below
        offsets, is_inside = _offsets(x, column, row)
        share = where(is_inside, grad.flatten(2), 0)
        wide, tall = 1 - (across - column).abs(), 1 - (down - row).abs()
        scatter_last("PrimScatterAdd", out, offsets, share * (wide * tall))
        pull = (gather_last(pixels, offsets) * share).sum(1, True)
        slopes = [slopes[0].add(pull * tall, alpha=2 * right - 1), slopes[1].add(pull * wide, alpha=2 * below - 1)]
    return torch.stack([slope * scale for slope, scale in zip(slopes, scales, strict=True)], -1).view(grid.shape)
