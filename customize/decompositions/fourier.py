"""Fourier transforms, as products with small matrices. The host works those out, in float64."""

import math

import torch
from torch import Tensor

from ...dispatcher.decompose.decomposition import decomposes
from ...dispatcher.decompose.pieces import Block, assembled, blocks, share_of
from .operands import as_tensor, gather_last, require, where

_MOST_IN_ONE_STEP = 32  # The matrix of so many is small enough for a record to keep.
_LARGEST_PRIME = 512


def _roots(rows: slice, columns: int, size: int, is_forward: bool) -> Tensor:
    """The `size`th root of unity, to the power of each row's number times each column's."""
    turns = torch.arange(rows.start, rows.stop, device="cpu")[:, None] * torch.arange(columns, device="cpu") % size
    return (turns.double() * ((-1j if is_forward else 1j) * math.tau / size)).exp()


def _directly(x: Tensor, is_forward: bool) -> Tensor:
    require((size := x.shape[-1]) <= _LARGEST_PRIME, "a length with no large prime factor")
    roots = _roots(slice(0, size), size, size, is_forward)
    matrix = torch.view_as_real(torch.stack([roots, roots * 1j], 1)).reshape(2 * size, 2 * size)
    pairs = torch.view_as_real(x.to(x.dtype.to_complex())).reshape(-1, 2 * size)
    return torch.view_as_complex(pairs.mm(as_tensor(matrix, pairs.dtype)).view(*x.shape, 2))


def _along_last(x: Tensor, is_forward: bool) -> Tensor:
    """Cooley and Tukey's way: the row becomes a matrix, whose columns are transformed and then its rows."""
    size = x.shape[-1]
    first = next((factor for factor in range(_MOST_IN_ONE_STEP, 1, -1) if size % factor == 0), size)
    if first == size:
        return _directly(x, is_forward)
    columns = x.unflatten(-1, (first, size // first)).mT

    def turned(at: Block) -> Tensor:
        part = _directly(columns[at], is_forward)
        return part * as_tensor(_roots(at[-1], first, size, is_forward), part.dtype)

    rows = assembled(columns.shape[:-1], first, share_of(x), turned).mT
    if len(parts := list(blocks(rows.shape[:-1], rows.shape[-1], share_of(x)))) == 1:
        return _along_last(rows, is_forward).mT.flatten(-2)
    for at in parts:
        rows[at] = _along_last(rows[at], is_forward)
    return rows.mT.flatten(-2)


def _transformed(x: Tensor, dims: list[int], is_forward: bool) -> Tensor:
    for dim in dims:
        x = _along_last(x.movedim(dim, -1), is_forward).movedim(-1, dim)
    return x


def _scaled(x: Tensor, sizes: list[int], normalization: int) -> Tensor:
    """torch's numbers mean: by nothing, by the root of the size, and by the size."""
    return x * math.pow(math.prod(sizes), -normalization / 2) if normalization else x


@decomposes("_fft_c2c")
def of_complex(x: Tensor, dims: list[int], normalization: int, is_forward: bool) -> Tensor:
    return _scaled(_transformed(x, dims, is_forward), [x.shape[dim] for dim in dims], normalization)


@decomposes("_fft_r2c")
def of_real(x: Tensor, dims: list[int], normalization: int, is_one_sided: bool) -> Tensor:
    *others, dim = dims
    out = _transformed(x, [dim], True)
    out = out.narrow(dim, 0, x.shape[dim] // 2 + 1) if is_one_sided else out
    return _scaled(_transformed(out, others, True), [x.shape[dim] for dim in dims], normalization)


@decomposes("_fft_c2r")
def to_real(x: Tensor, dims: list[int], normalization: int, size: int) -> Tensor:
    *others, dim = dims
    require(x.shape[dim] > size // 2, "half of the spectrum")
    half = _transformed(x, others, False).movedim(dim, -1)

    def mirrored(block: Block) -> Tensor:
        at = torch.arange(block[-1].start, block[-1].stop, device="cpu")
        real, imag = (gather_last(part[block[:-1]], at.minimum(size - at)) for part in (half.real, half.imag))
        signs = (size - 2 * at).sign() * at.sign()  # An element that is its own mirror image is taken as real.
        return torch.complex(real, where(signs == 0, 0, imag * as_tensor(signs, imag.dtype)))

    whole = assembled((*half.shape[:-1], size), 1, share_of(x), mirrored)
    out = _along_last(whole, False).real.movedim(-1, dim)
    return _scaled(out, [out.shape[dim] for dim in dims], normalization)
