"""Mul."""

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

SMALL_BELOW = 64
"""An input with fewer elements goes straight to ATen: even asking the other operand's size would show in its cost."""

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
    if not isinstance(input, Tensor):
        # torch keeps a number's precision only on the right-hand side.
        return mul(op, other, input) if isinstance(other, Tensor) else torch.mul(input, other)
    elements = input.numel()
    # A tracer's sizes must not be compared: that would tie its graph to them.
    if is_dynamo_compiling() or type(elements) is not int:
        return _mul(input, other)
    try:  # The whole of `check_storage` would cost half as much as a small product does.
        may_be_short = (type(input) in _PLAIN and input.untyped_storage().nbytes() < input.nbytes) or (
            type(other) in _PLAIN and other.untyped_storage().nbytes() < other.nbytes  # type: ignore[union-attr]
        )
    except RuntimeError:
        may_be_short = False  # One is sparse or nested, or a transform's wrapper.
    if may_be_short:
        check_storage(input, "input")
        check_storage(other, "other")
    if elements < SMALL_BELOW:
        return _mul(input, other)
    others = other.numel() if isinstance(other, Tensor) else 1
    if type(others) is not int or (elements < LARGE_FROM and others < LARGE_FROM and elements * others < OUTER_FROM):
        return _mul(input, other)
    output = large.mul(input, other) if _may_gain(input, other) else None
    return _mul(input, other) if output is None else output


def _may_gain(input: Tensor, other: Tensor | Number) -> bool:
    """A quick no for most operands of middle size. Only an axis of extent 1 makes an output larger than both."""
    if input.is_nested or not isinstance(other, Tensor):
        return not input.is_nested
    if other.is_nested:
        return False
    shape, other_shape = input.shape, other.shape
    if shape != other_shape and (1 in shape or 1 in other_shape):
        return True
    elements = max(shape.numel(), other_shape.numel())
    if input.dtype is other.dtype:
        return elements * input.itemsize >= pages.HUGE_FROM_BYTES
    return elements >= LARGE_FROM


def _from_aten(run: Run, input: Tensor | Number, other: Tensor | Number) -> Any:
    if not isinstance(input, Tensor):
        # torch rounds a left-hand number to the result's dtype, and a call from torch gets torch's result.
        input = torch.from_numpy(np.array(input)).to(torch.result_type(input, other))
    return run(input, other)


def _to_aten(run: Run, input: Tensor | Number, other: Tensor | Number) -> Any:
    return run(input, other) if isinstance(input, Tensor) else run(other, input)


register_equivalent("Mul", "aten::mul.Tensor", _from_aten, _to_aten)
