"""What the CPU returns for a call of an ATen op, remembered for each kind of call. It raises as the CPU does."""

import math
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..caches import remember
from ..call.op import Args, Op
from ..infer.probe import layout_of, map_leaves, miniature, one_element, probe
from ..kinds import kind_of
from ..schema.spec import UNKNOWN_RANK, TensorSpec
from ..tensors import map_tensors, memory_order, tensors_in

_UNTAGGED = ("aten::floor_divide",)

_known: dict[Hashable, Any] = {}


def outputs(op: Op, args: Args) -> Any:
    """The op's result, with a TensorSpec for each tensor, found without the call's data."""
    return op.apply(op.infer, *map_tensors(_spec, args))


def pointwise_outputs(op: Op, args: Args) -> Any:
    """The same without shapes, which is much quicker for a new shape or number. The caller must broadcast."""

    def call(*small: Any) -> Any:
        outs = [slot for slot in op.written_slots if op.schema.args[slot].keyword_only]
        return op.apply(op.call, *[x.new_empty(0) if slot in outs else x for slot, x in enumerate(small)])

    def find() -> Any:
        result = probe(call, args, lambda x, device: one_element(TensorSpec((1,) if x.shape else (), x.dtype), device))
        return map_tensors(lambda tensor: TensorSpec(UNKNOWN_RANK, tensor.dtype), result)

    return _remembered((op, *map(_pointwise_kind, args)), find)


def order(op: Op, args: Args) -> list[int]:
    """The order in memory of the result's axes, for an op that takes it from those of its operands."""

    def ask() -> list[int]:
        # -1 is both a divisor and an index.
        result = probe(partial(op.apply, op.call), args, lambda x, device: miniature(x, device).fill_(-1))
        return memory_order(tensors_in([result])[0].stride())

    axes: list[int] = _remembered((order, op, map_leaves(_layout, args)), ask)
    return axes


def _layout(value: Any) -> Any:
    return (layout_of(value), *[min(extent, 2) for extent in value.shape]) if isinstance(value, Tensor) else None


def is_pointwise(op: Op) -> bool:
    return op.overload is not None and (torch.Tag.pointwise in op.overload.tags or op.name in _UNTAGGED)


def _pointwise_kind(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.dtype, not value.dim()
    if type(value) is float and math.isfinite(value):  # An optimiser's factors differ at every step.
        return math.frexp(value)[1], value < 0, value > 0
    return kind_of([value], []) or (type(value), value)


def _remembered(kind: Hashable, find: Callable[[], Any]) -> Any:
    kind = kind, torch.get_default_dtype()
    return _known.get(kind) or remember(_known, kind, find())


def _spec(tensor: Tensor) -> TensorSpec:
    return TensorSpec(tensor.shape, tensor.dtype, strides=tensor.stride())
