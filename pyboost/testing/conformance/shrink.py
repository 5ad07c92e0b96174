"""Makes a failing case as small as it will go."""

import functools
import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from ...dispatcher.call.kernel import operands
from ...dispatcher.call.op import Args, Op
from ...dispatcher.signals import unless_interrupt
from ...dispatcher.tensors import is_inexact, tensors_in
from . import layouts
from .calls import transform
from .layouts import layout

_MOST_ATTEMPTS = 1000
# These CPU kernels trust their indices, and would write out of bounds if the other tensors shrank.
_TRUSTING = re.compile(r"backward|unpool|embedding_bag|ctc_loss|linalg|lu_|segment_reduce")


def shrink(op: Op, args: Args, still_fails: Callable[[Args], bool]) -> Args:
    """Takes any simpler case that still fails, until there is none."""
    attempts = 0
    while attempts < _MOST_ATTEMPTS:
        for simpler in _simpler(op, args):
            attempts += 1
            if _is_safe(op, simpler) and still_fails(simpler):
                args = simpler
                break
        else:
            break
    return args


def counting(count: int, dtype: torch.dtype) -> Tensor:
    """Values that a short expression makes, however many there are."""
    return (torch.arange(count) % 97 + 1).to(dtype)


def _simpler(op: Op, args: Args) -> Iterator[Args]:
    tensors = list(dict.fromkeys(tensors_in(args)))
    if any(tensor.requires_grad for tensor in tensors):
        yield transform(args, Tensor.detach)
    for tensor in tensors:
        simpler = layouts.LAYOUTS.index(layouts.layout_of(tensor) or layouts.expanded)
        for arrange in layouts.LAYOUTS[:simpler]:
            if layout(arrange(tensor)) != layout(tensor):
                yield _changing(args, [tensor], arrange, keep_layout=False)
    if op.overload is None or not _TRUSTING.search(op.name) or all(map(is_inexact, tensors)):
        yield from _with_fewer_axes(args, tensors)
        yield from _with_shorter_axes(args, tensors)
        for slot, value in enumerate(args):
            for smaller in _smaller_integers(value, least=0 if op.overload is None else 1):
                yield (*args[:slot], smaller, *args[slot + 1 :])
    for tensor in operands(op.names, args):
        if not _is_counting(tensor) and (tensor.numel() > 8 or op.overload is not None):
            yield _changing(args, [tensor], _counted)


def _with_fewer_axes(args: Args, tensors: list[Tensor]) -> Iterator[Args]:
    rank = max((tensor.dim() for tensor in tensors), default=0)
    for axis in range(rank) if rank > 1 else ():
        fullest = [tensor for tensor in tensors if tensor.dim() == rank]
        if all(tensor.shape[axis] for tensor in fullest):
            fewer = _changing(args, fullest, functools.partial(torch.select, dim=axis, index=0))
            yield fewer
            # An argument such as `paddings` has an item for each axis.
            if any(_is_per_axis(value, rank) for value in fewer):
                yield tuple((*v[:axis], *v[axis + 1 :]) if _is_per_axis(v, rank) else v for v in fewer)


def _is_per_axis(value: Any, rank: int) -> bool:
    return isinstance(value, (tuple, list)) and len(value) == rank and not tensors_in(value)


def _with_shorter_axes(args: Args, tensors: list[Tensor]) -> Iterator[Args]:
    for extent in sorted({extent for tensor in tensors for extent in tensor.shape if extent > 1}, reverse=True):
        axes = [(tensor, axis) for tensor in tensors for axis in range(tensor.dim()) if tensor.shape[axis] == extent]
        # Equal extents are often bound to stay equal, so they first shrink together, then by axis.
        groups = [axes]
        for axis in sorted({axis - tensor.dim() for tensor, axis in axes}):
            group = [(tensor, own) for tensor, own in axes if own - tensor.dim() == axis]
            groups += [group] * (len(group) < len(axes))
        cuts = [(0, length) for length in _below(extent, 1)] + [(extent // 2, extent - extent // 2)]
        for group, (start, length) in itertools.product(groups, cuts):
            yield _changing(args, [tensor for tensor, _ in group], functools.partial(_cut, group, start, length))


def _cut(axes: list[tuple[Tensor, int]], start: int, length: int, tensor: Tensor) -> Tensor:
    for axis in [axis for owner, axis in axes if owner is tensor]:
        tensor = tensor.narrow(axis, start, length)
    return tensor


def _below(number: int, least: int) -> list[int]:
    """Smaller numbers to try, the boldest first: a threshold is then found by bisection."""
    steps = {number - (number >> shift) for shift in range(1, number.bit_length())}
    return sorted(each for each in {least, *steps} if least <= each < number)


def _smaller_integers(value: Any, least: int) -> Iterator[Any]:
    """An integer nearer to zero, alone or inside a sequence. Some of ATen's kernels would divide by 0 itself."""
    if type(value) is int:
        yield from (magnitude if value > 0 else -magnitude for magnitude in _below(abs(value), least)[:4])
    elif isinstance(value, (tuple, list)):
        for index, item in enumerate(value):
            for smaller in _smaller_integers(item, least):
                yield type(value)([*value[:index], smaller, *value[index + 1 :]])


def _counted(tensor: Tensor) -> Tensor:
    storage = counting(tensor.untyped_storage().nbytes() // tensor.element_size(), tensor.dtype)
    return storage.as_strided(*layout(tensor))


def _is_counting(tensor: Tensor) -> bool:
    return bool((tensor == _counted(tensor)).all())


def _changing(args: Args, chosen: list[Tensor], change: Callable[[Tensor], Tensor], keep_layout: bool = True) -> Args:
    def apply(tensor: Tensor) -> Tensor:
        changed = change(tensor).detach()
        if keep_layout and changed.shape != tensor.shape and (arrange := layouts.layout_of(tensor)):
            changed = arrange(changed)
        return changed.requires_grad_(tensor.requires_grad)

    return transform(args, apply, chosen)


def _is_safe(op: Op, args: Args) -> bool:
    """Whether torch's shape checks let an ATen call through: some of its CPU kernels do not make them."""
    if op.overload is None:
        return True
    try:
        op.apply(op.infer, *args)
    except unless_interrupt(NotImplementedError):
        return not _TRUSTING.search(op.name)  # Its shapes depend on its values.
    except unless_interrupt(Exception):
        return False
    return True
