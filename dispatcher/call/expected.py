"""What the CPU would return for a call of an ATen op, found without the call's data. It raises where the CPU would."""

import math
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import torch
from torch import Tensor

from ..caches import remember
from ..schema.spec import UNKNOWN_RANK, TensorSpec
from ..tensors import map_tensors, memory_order, tensors_in
from .op import CPU, Args, Op

T = TypeVar("T")

_UNTAGGED = ("aten::floor_divide",)

_known: dict[Hashable, Any] = {}


def is_pointwise(op: Op) -> bool:
    return op.overload is not None and (torch.Tag.pointwise in op.overload.tags or op.name in _UNTAGGED)


def outputs(op: Op, args: Args) -> Any:
    """The op's result, with a TensorSpec for each tensor."""
    return _remembered((op, kind_of(args)), lambda: op.apply(op.infer, *map_tensors(_spec, args)))


def pointwise_outputs(op: Op, args: Args) -> Any:
    """The same without shapes, which is much quicker for a new shape or number. The caller must broadcast."""
    return _remembered((op, *map(_pointwise_kind, args)), lambda: _try_on_one_element(op, args))


def order(op: Op, args: Args) -> list[int]:
    """The order in memory of the result's axes, for an op that takes it from those of its operands."""

    def ask() -> list[int]:
        return memory_order(tensors_in([op.apply(op.call, *map_tensors(_miniature, args))])[0].stride())

    return _remembered((order, op, _layout(args)), ask)


def _layout(value: Any) -> Any:
    if isinstance(value, Tensor):
        strides = value.stride()
        return *[min(extent, 2) for extent in value.shape], *memory_order(strides), *map(bool, strides), value.dtype
    return tuple([_layout(item) for item in value]) if isinstance(value, (tuple, list)) else None


def _miniature(tensor: Tensor) -> Tensor:
    """Laid out alike, with at most two elements along each axis. Its -1 is both a divisor and an index."""
    shape, strides = [min(extent, 2) for extent in tensor.shape], tensor.stride()
    stored = [extent if stride else min(extent, 1) for extent, stride in zip(shape, strides, strict=True)]
    return torch.empty_permuted(stored, memory_order(strides), dtype=tensor.dtype, device=CPU).fill_(-1).expand(shape)


def kind_of(value: Any) -> Any:
    """All about an argument but a tensor's data."""
    if isinstance(value, Tensor):
        return value.dtype, value.shape, value.stride()
    if isinstance(value, (tuple, list)):
        return tuple([kind_of(item) for item in value])
    return None if isinstance(value, torch.Generator) else (type(value), value)


def _pointwise_kind(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.dtype, not value.dim()
    if type(value) is float and math.isfinite(value):  # An optimiser's factors differ at every step.
        return math.frexp(value)[1], value < 0, value > 0
    return kind_of(value)


def _remembered(kind: Hashable, find: Callable[[], T]) -> T:
    kind = kind, torch.get_default_dtype()
    found: T = _known.get(kind) or remember(_known, kind, find())
    return found


def _spec(tensor: Tensor) -> TensorSpec:
    return TensorSpec(tensor.shape, tensor.dtype, strides=tensor.stride())


def _try_on_one_element(op: Op, args: Args) -> Any:
    small = list(map_tensors(lambda x: torch.ones((1,) if x.dim() else (), dtype=x.dtype, device=CPU), args))
    for slot in op.written_slots:
        if op.schema.args[slot].keyword_only:
            small[slot] = small[slot].new_empty(0)
    return map_tensors(lambda tensor: TensorSpec(UNKNOWN_RANK, tensor.dtype), op.apply(op.call, *small))
