"""Runs a rule on blocks of its tensors, where the op treats those alike and apart, as softmax does its rows.

The rule need not know of that. So however many temporaries it holds, and however wide, they are a block's.
"""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from ..call import outputs
from ..call.op import Args, Op
from ..call.steps import thread
from ..tensors import tensors_in
from . import expected, pieces

Coupled = Callable[[int, dict[str, Any]], Collection[int]]
"""From a rank and a call's arguments by name: the axes along which its elements depend on each other."""

COUPLED: dict[str, Coupled] = {}
"""For the ops that are not pointwise. Each name covers its overloads. All their tensors of full rank are cut alike."""


def within(function: Callable[..., Any], *args: Any) -> Any:
    """Calls a function in which every rule is split, if it can be."""
    before = thread.splits
    try:
        thread.splits = True
        return function(*args)
    finally:
        thread.splits = before


def in_blocks(op: Op, compute: Callable[[Args], Any], args: Args, specs: Any) -> Any:
    """`compute(args)`, in the dtypes of any specs. It is one call if the tensors are small, or cannot be cut."""
    tensors = tensors_in(args)
    if not tensors or op.written_slots or any(t.is_cpu and t.dim() for t in tensors):
        return compute(args)
    is_pointwise = expected.is_pointwise(op) and outputs.are_tensors(op)  # `equal` has the tag.
    frame = torch.broadcast_shapes(*[tensor.shape for tensor in (tensors if is_pointwise else tensors[:1])])
    if (coupled := () if is_pointwise else _coupled_axes(op, len(frame), args)) is None:
        return compute(args)
    free = [axis for axis in range(len(frame)) if axis not in coupled]
    cost = math.prod(frame[axis] for axis in coupled)
    data = max(math.prod(frame) // 16, *map(pieces.share_of, tensors))
    blocks = list(pieces.blocks([frame[axis] for axis in free], cost, data))
    if len(blocks) == 1:
        return compute(args)

    def cut(value: Any, block: dict[int, slice]) -> Any:
        if not isinstance(value, Tensor) or not (is_pointwise or value.dim() == len(frame)):
            return value
        axes = enumerate(value.shape, len(frame) - value.dim())
        return value[tuple([block[axis] if axis in block and size > 1 else slice(None) for axis, size in axes])]

    outs: list[Tensor] = []
    for slices in blocks:
        # Along an axis of 1, the first tensor may be broadcast over the others.
        block = {axis: part for axis, part in zip(free, slices, strict=True) if frame[axis] > 1}
        result = compute(tuple([cut(value, block) for value in args]))
        for number, part in enumerate(_listed(result)):
            axes = range(len(frame)) if part.dim() == len(frame) else free  # It may have dropped the coupled ones.
            if number == len(outs):
                shape = [frame[axis] if axis in block else size for axis, size in zip(axes, part.shape, strict=True)]
                outs.append(part.new_empty(shape, dtype=(_listed(specs)[number] if specs else part).dtype))
            outs[number][tuple([block.get(axis, slice(None)) for axis in axes])] = part
    return outs[0] if isinstance(result, Tensor) else tuple(outs)


def _listed(results: Any) -> Sequence[Any]:
    return results if isinstance(results, (tuple, list)) else [results]


def _coupled_axes(op: Op, rank: int, args: Args) -> set[int] | None:
    find = COUPLED.get(op.name.partition(".")[0])
    return {axis % rank for axis in find(rank, dict(zip(op.names, args, strict=True)))} if find and rank else None
