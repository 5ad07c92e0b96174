"""Mul."""

# mypy learns nothing from `type(x) in _PLAIN`, and an `isinstance` beside it would show in the cost of a call.
# mypy: disable-error-code="union-attr, arg-type"

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ...devices.cpu import pages
from ...dispatcher import OpRunner, TensorSpec, register, register_infer
from ...dispatcher.call.equivalents import Run
from ...dispatcher.call.registry import register_equivalent
from ...dispatcher.compiled.entries import compiled
from ...dispatcher.infer.dtypes import Operand, promote, shape_of
from ...dispatcher.infer.shapes import broadcast_shape
from ...dispatcher.schema.values import Number
from ...dispatcher.tensors import check_storage
from . import large

_mul = torch.mul  # spares a lookup on every call
_PLAIN = (Tensor, torch.nn.Parameter)

LARGE_FROM = 1 << 19
"""Below this many elements in an operand, the large path does not earn back its cost."""

OUTER_FROM = 1 << 22
"""Unless the operands stretch each other, as in an outer product, to this many."""


@register_infer("Mul")
def infer_mul(input: Operand, other: Operand) -> TensorSpec:
    shape = broadcast_shape(shape_of(input), shape_of(other), "input", "other")
    return TensorSpec(shape, promote(input, other, "input", "other"))


@register("Mul", device="cpu")
@compiled("Mul")
def mul(op: OpRunner, input: Tensor | Number, other: Tensor | Number) -> Tensor:
    if is_dynamo_compiling() or type(input) not in _PLAIN:
        return _mul_unusual(op, input, other)
    # The whole of `check_storage` would cost half as much as a small product does, so only a view gets it.
    try:
        size, other_size = input.nbytes, 1
        fits = size <= len(input.untyped_storage()) and input.is_contiguous() and not input.storage_offset()
        if type(other) in _PLAIN:
            other_size = other.nbytes
            if other_size > len(other.untyped_storage()) or not other.is_contiguous() or other.storage_offset():
                fits = False
    except RuntimeError:  # One is sparse, or a transform's wrapper.
        return _mul(input, other)
    if not fits:
        check_storage(input, "input")
        check_storage(other, "other")
    if size * other_size < LARGE_FROM or not _may_gain(input, other):
        return _mul(input, other)
    output = large.mul(input, other)
    return _mul(input, other) if output is None else output


def _mul_unusual(op: OpRunner, input: Tensor | Number, other: Tensor | Number) -> Tensor:
    """For a number, a subclass or a tracer's tensor on the left."""
    if not isinstance(input, Tensor) and isinstance(other, Tensor):
        return mul(op, other, input)  # torch keeps a number's precision only on the right-hand side.
    if not is_dynamo_compiling():
        check_storage(other, "other")
    return _mul(input, other)


def _may_gain(input: Tensor, other: Tensor | Number) -> bool:
    """A quick no for most operands of middle size. Only an axis of extent 1 makes an output larger than both."""
    elements, others = input.numel(), other.numel() if isinstance(other, Tensor) else 1
    if type(elements) is not int or type(others) is not int:
        return False  # A tracer's sizes must not be compared: that would tie its graph to them.
    if (elements < LARGE_FROM and others < LARGE_FROM and elements * others < OUTER_FROM) or input.is_nested:
        return False
    if not isinstance(other, Tensor):
        return True
    if other.is_nested:
        return False
    shape, other_shape = input.shape, other.shape
    if shape != other_shape and (1 in shape or 1 in other_shape):
        return True
    if input.dtype is other.dtype:
        return max(elements, others) * input.itemsize >= pages.HUGE_FROM_BYTES
    return max(elements, others) >= LARGE_FROM


def _from_aten(run: Run, input: Tensor | Number, other: Tensor | Number) -> Any:
    if not isinstance(input, Tensor):
        # torch rounds a left-hand number to the result's dtype, and a call from torch gets torch's result.
        input = torch.from_numpy(np.array(input)).to(torch.result_type(input, other))
    return run(input, other)


def _to_aten(run: Run, input: Tensor | Number, other: Tensor | Number) -> Any:
    return run(input, other) if isinstance(input, Tensor) else run(other, input)


register_equivalent("Mul", "aten::mul.Tensor", _from_aten, _to_aten)
