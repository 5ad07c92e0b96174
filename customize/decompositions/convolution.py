"""Convolutions, as matrix products with the input's windows."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ...dispatcher.decompose.decomposition import decomposes
from ...dispatcher.decompose.pieces import Block, blocks, in_pieces, share_of
from ...dispatcher.tensors import wide_dtype, widened
from .operands import as_index, scatter_last
from .scattering import scatter_rows


def per_axis(values: Sequence[int], rank: int) -> list[int]:
    """One value stands for all axes."""
    return list(values) * rank if len(values) == 1 else list(values)


class _Windows(NamedTuple):
    """Where the windows lie in an image. A transposed convolution has the same, with its output as the image."""

    image: Sequence[int]
    grid: Sequence[int]  # how many windows there are along each axis
    kernel: Sequence[int]
    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]

    def view(self, padded: Tensor) -> Tensor:
        """From (..., *image) with its padding, to (..., *kernel, *grid)."""
        lead = padded.dim() - len(self.image)
        steps = padded.stride()[lead:] * 2
        strides = [step * times for step, times in zip(steps, [*self.dilation, *self.stride], strict=True)]
        return padded.as_strided((*padded.shape[:lead], *self.kernel, *self.grid), (*padded.stride()[:lead], *strides))

    def of(self, x: Tensor) -> Tensor:
        return self.view(F.pad(x, [p for p in self.padding[::-1] for _ in range(2)]) if any(self.padding) else x)

    def padded(self) -> list[int]:
        return [size + 2 * p for size, p in zip(self.image, self.padding, strict=True)]

    def unpadded(self, x: Tensor) -> Tensor:
        return _at(x, [slice(p, p + size) for size, p in zip(self.image, self.padding, strict=True)])

    def places(self) -> Tensor:
        """On the host, where each element of each window lies in the flat, padded image."""
        return self.view(torch.arange(math.prod(self.padded()), device="cpu").view(self.padded()))


def _at(x: Tensor, cells: Sequence[slice]) -> Tensor:
    """A block of the last axes."""
    index: tuple[Any, ...] = (..., *cells)
    return x[index]


def _matrices(weight: Tensor, groups: int) -> Tensor:
    """The weight of each group as a matrix."""
    return weight.reshape(groups, len(weight) // groups, math.prod(weight.shape[1:]))


def _multiplied(matrices: Tensor, columns: Tensor) -> Tensor:
    """(groups, m, k) by (batch, groups, k, n)."""
    product = matrices.expand(len(columns), -1, -1, -1).flatten(0, 1).bmm(columns.flatten(0, 1))
    return product.view(*columns.shape[:2], *product.shape[1:])


def _cost(matrices: Tensor, windows: _Windows) -> int:
    """Of one window of one group: its column, and its share of the matrix that each member of the batch is given."""
    groups, rows, depth = matrices.shape
    return depth + (groups > 1) * rows * depth // max(math.prod(windows.grid), 1)


def _forward(x: Tensor, weight: Tensor, windows: _Windows, groups: int, bias: Tensor | None = None) -> Tensor:
    matrices, grouped = _matrices(weight, groups), windows.of(x).unflatten(1, (groups, weight.shape[1]))

    def piece(block: Block) -> Tensor:
        part = _at(grouped[block[:2]], block[2:])
        grid = part.shape[-len(windows.grid) :]
        columns = part.reshape(*part.shape[:2], matrices.shape[2], math.prod(grid))
        out = _multiplied(matrices[block[1]], columns)
        out = out if bias is None else out + bias.reshape(*matrices.shape[:2], 1)[block[1]]
        return out.view(*part.shape[:2], matrices.shape[1], *grid)

    sizes = {0: len(x), 1: groups, **dict(enumerate(windows.grid, 3))}
    data = x.numel() + len(x) * len(weight) * math.prod(windows.grid)
    out: Tensor = in_pieces(sizes, _cost(matrices, windows), data, piece)
    return out.flatten(1, 2)


def _transposed(y: Tensor, weight: Tensor, windows: _Windows, groups: int) -> Tensor:
    """Adds each window to its place in the image."""
    matrices, padded = _matrices(widened(weight), groups), windows.padded()
    y, out = y.unflatten(1, matrices.shape[:2]), matrices.new_zeros(len(y), groups, weight.shape[1], math.prod(padded))
    places = windows.places()
    for block in blocks((len(y), groups, *windows.grid), 2 * _cost(matrices, windows), y.numel() + out.numel()):
        offsets = as_index(_at(places, block[2:]).flatten())
        columns = _multiplied(matrices[block[1]].mT, widened(_at(y[block[:2]], block[2:])).flatten(3))
        part = out[block[:2]]
        scatter_last("PrimScatterAdd", part, offsets, columns.view(*part.shape[:3], len(offsets)))
    return windows.unpadded(out.view(len(y), groups * weight.shape[1], *padded))


def _weight_gradient(x: Tensor, y: Tensor, weight: Tensor, windows: _Windows, groups: int) -> Tensor:
    every, depth = windows.of(x), math.prod(weight.shape[1:])
    total: Tensor | None = None
    for batch, *cells in blocks((len(x), *windows.grid), groups * depth, x.numel() + y.numel() + weight.numel()):
        slopes = _at(y[batch], cells).transpose(0, 1).flatten(1)
        columns = _at(every[batch], cells).movedim(0, 1 + len(cells))
        columns = columns.reshape(groups, depth, slopes.shape[1])
        term = widened(slopes).unflatten(0, (groups, len(weight) // groups)).bmm(widened(columns).mT)
        total = term if total is None else total + term
    assert total is not None
    return total.view(weight.shape)


@decomposes("convolution", widens=False)
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
) -> Tensor:
    sizes, kernel = x.shape[2:], weight.shape[2:]
    stride, padding, dilation, extra = (per_axis(v, len(kernel)) for v in (stride, padding, dilation, output_padding))
    lost = [d * (k - 1) + 1 - 2 * p for k, p, d in zip(kernel, padding, dilation, strict=True)]
    if transposed:
        image = [(n - 1) * s + less + more for n, s, less, more in zip(sizes, stride, lost, extra, strict=True)]
        out = _transposed(x, weight, _Windows(image, sizes, kernel, stride, padding, dilation), groups)
        return out if bias is None else out + bias.view(-1, *[1] * len(kernel))
    grid = [(n - less) // s + 1 for n, s, less in zip(sizes, stride, lost, strict=True)]
    return _forward(x, weight, _Windows(sizes, grid, kernel, stride, padding, dilation), groups, bias)


@decomposes("convolution_backward", widens=False)
def convolution_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    bias_shape: list[int] | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
    wanted: list[bool],
) -> tuple[Tensor | None, ...]:
    image, grid = (grad, x) if transposed else (x, grad)
    options = (per_axis(values, weight.dim() - 2) for values in (stride, padding, dilation))
    windows = _Windows(image.shape[2:], grid.shape[2:], weight.shape[2:], *options)
    return (
        (_forward if transposed else _transposed)(grad, weight, windows, groups) if wanted[0] else None,
        _weight_gradient(image, grid, weight, windows, groups) if wanted[1] else None,
        grad.sum([0, *range(2, grad.dim())]) if wanted[2] else None,
    )


@decomposes("col2im", widens=False)
def fold(
    columns: Tensor, image: list[int], kernel: list[int], dilation: list[int], padding: list[int], stride: list[int]
) -> Tensor:
    options = zip(image, kernel, dilation, padding, stride, strict=True)
    grid = [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, d, p, s in options]
    windows = _Windows(image, grid, kernel, stride, padding, dilation)
    columns, places = columns.unflatten(-1, grid).unflatten(-3, (-1, *kernel)), windows.places()
    out = columns.new_zeros(*columns.shape[:-4], *windows.padded(), dtype=wide_dtype(columns.dtype))
    for at in blocks(columns.shape, 1, share_of(columns)):
        values = widened(columns[at]).flatten(-4)
        scatter_rows(out.flatten(-2)[at[:-4]], as_index(places[at[-4:]].flatten()).expand(values.shape), values, "sum")
    return windows.unpadded(out)
