"""Mul."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ...dispatcher import OpRunner, TensorSpec, register, register_infer
from ...dispatcher.call.equivalents import Run, map_arguments
from ...dispatcher.compiled.entries import compiled
from ...dispatcher.infer.dtypes import Operand, promote, shape_of
from ...dispatcher.infer.shapes import broadcast_shape
from ...dispatcher.schema.values import Number
from ...dispatcher.tensors import check_storage


@register_infer("Mul")
def infer_mul(input: Operand, other: Operand) -> TensorSpec:
    shape = broadcast_shape(shape_of(input), shape_of(other), "input", "other")
    return TensorSpec(shape, promote(input, other, "input", "other"))


@register("Mul", device="cpu")
@compiled("Mul")
def mul(op: OpRunner, input: Tensor | Number, other: Tensor | Number) -> Tensor:
    if not is_dynamo_compiling():
        check_storage(input, "input")
        check_storage(other, "other")
    # torch keeps a number's precision only on the right-hand side.
    return torch.mul(input, other) if isinstance(input, Tensor) else torch.mul(other, input)


def _from_aten(run: Run, input: Tensor | Number, other: Tensor | Number) -> Any:
    if not isinstance(input, Tensor):
        # torch rounds a left-hand number to the result's dtype, and a call from torch gets torch's result.
        input = torch.from_numpy(np.array(input)).to(torch.result_type(input, other))
    return run(input, other)


def _to_aten(run: Run, input: Tensor | Number, other: Tensor | Number) -> Any:
    return run(input, other) if isinstance(input, Tensor) else run(other, input)


map_arguments("Mul", "aten::mul.Tensor", _from_aten, _to_aten)
