"""The ways in which the same values can lie in memory."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ...dispatcher.tensors import is_inexact
from .copying import layout

Layout = Callable[[Tensor], Tensor]


def contiguous(tensor: Tensor) -> Tensor:
    return _lay_out(tensor, range(tensor.dim()))


def offset(tensor: Tensor) -> Tensor:
    """Like `x[1:-1]`: contiguous, but in the middle of its storage."""
    return _lay_out(tensor, range(tensor.dim()), margin=1)


def transposed(tensor: Tensor) -> Tensor:
    return _lay_out(tensor, range(tensor.dim())[::-1])


def channels_last(tensor: Tensor) -> Tensor:
    return _lay_out(tensor, [0, *range(2, tensor.dim()), 1] if tensor.dim() > 2 else range(tensor.dim()))


def stepped(tensor: Tensor) -> Tensor:
    """Like `x[..., ::2]`."""
    return _lay_out(tensor, range(tensor.dim()), step=2)


def cropped(tensor: Tensor) -> Tensor:
    """Like `x[..., :-1]`: each row is contiguous, but they are apart."""
    return _lay_out(tensor, range(tensor.dim()), row_gap=1)


def expanded(tensor: Tensor) -> Tensor:
    """Repeats the first slice along one axis, with a stride of 0. This alone changes the values."""
    axis = next((axis for axis, extent in enumerate(tensor.shape) if extent > 1), None)
    full = contiguous(tensor)  # With all of it behind the view, a kernel that ignores strides stays in bounds.
    return full if axis is None else full.narrow(axis, 0, 1).expand(tensor.shape)


LAYOUTS: tuple[Layout, ...] = (contiguous, transposed, offset, stepped, cropped, channels_last, expanded)


def layout_of(tensor: Tensor) -> Layout | None:
    """The simplest of these layouts that `tensor` has."""
    return next((arrange for arrange in LAYOUTS if layout(arrange(tensor)) == layout(tensor)), None)


def _lay_out(tensor: Tensor, order: Sequence[int], step: int = 1, row_gap: int = 0, margin: int = 0) -> Tensor:
    """A copy whose axes lie in `order`, the outermost first."""
    strides, reach = [0] * tensor.dim(), step
    for axis in order[::-1]:
        strides[axis] = reach
        reach = reach * max(tensor.shape[axis], 1) + (row_gap if axis == order[-1] else 0)
    # The gaps between integers hold 0, so that a kernel that takes them for indices stays in bounds.
    filler = 7 if is_inexact(tensor) else 0
    storage = torch.full((reach * bool(tensor.numel()) + 2 * margin,), filler).to(tensor.dtype)
    return storage.as_strided(tensor.shape, strides, margin).copy_(tensor.detach())
