"""Convolutions, as matrix products with the input's windows."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ...dispatcher.decompose.decomposition import decomposes
from .operands import as_tensor, scatter_last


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

    def summed(self, windows: Tensor) -> Tensor:
        """The transpose of `of`: adds each window, given flat, to its place in the image."""
        padded = [size + 2 * p for size, p in zip(self.image, self.padding, strict=True)]
        offsets = self.view(torch.arange(math.prod(padded), device="cpu").view(padded)).flatten()
        out = windows.new_zeros(*windows.shape[:-1], math.prod(padded))
        scatter_last("PrimScatterAdd", out, as_tensor(offsets, torch.int64), windows)
        inside: list[Any] = [slice(p, p + size) for size, p in zip(self.image, self.padding, strict=True)]
        return out.view(*out.shape[:-1], *padded)[(..., *inside)]


def _matrices(weight: Tensor, groups: int, batch: int) -> Tensor:
    """The weight of each group as a matrix, for each member of the batch."""
    matrices = weight.reshape(groups, len(weight) // groups, math.prod(weight.shape[1:]))
    return matrices.expand(batch, -1, -1, -1).flatten(0, 1)


def _forward(x: Tensor, weight: Tensor, windows: _Windows, groups: int) -> Tensor:
    matrices = _matrices(weight, groups, len(x))
    columns = windows.of(x).reshape(len(matrices), matrices.shape[2], math.prod(windows.grid))
    return matrices.bmm(columns).view(len(x), len(weight), *windows.grid)


def _transposed(y: Tensor, weight: Tensor, windows: _Windows, groups: int) -> Tensor:
    matrices, count = _matrices(weight, groups, len(y)), math.prod(windows.grid)
    columns = matrices.mT.bmm(y.reshape(len(matrices), matrices.shape[1], count))
    return windows.summed(columns.view(len(y), weight.shape[1] * groups, math.prod(windows.kernel) * count))


def _weight_gradient(x: Tensor, y: Tensor, weight: Tensor, windows: _Windows, groups: int) -> Tensor:
    rank, count = len(windows.grid), len(x) * math.prod(windows.grid)
    columns = windows.of(x).movedim(0, 1 + rank).reshape(groups, math.prod(weight.shape[1:]), count)
    return y.transpose(0, 1).reshape(groups, len(weight) // groups, count).bmm(columns.mT).view(weight.shape)


@decomposes("convolution")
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
    else:
        grid = [(n - less) // s + 1 for n, s, less in zip(sizes, stride, lost, strict=True)]
        out = _forward(x, weight, _Windows(sizes, grid, kernel, stride, padding, dilation), groups)
    return out if bias is None else out + bias.view(-1, *[1] * len(kernel))


@decomposes("convolution_backward")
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
