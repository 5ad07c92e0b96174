"""Pad."""

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ...dispatcher import OpRunner, register
from ...dispatcher.infer.dtypes import check_fits
from ...dispatcher.schema.values import Number
from . import bulk, large_pad, moves

LARGE_FROM = 4 << 20
"""Below this many bytes the output stays in the cache, where torch's two passes cost less than a plan does."""


@register("Pad", device="cpu")
def pad(op: OpRunner, input: Tensor, paddings: tuple[tuple[int, int], ...], value: Number) -> Tensor:
    shape = input.shape
    axis, elements = len(shape), 1
    if axis != len(paddings) or not axis:
        op.infer(input, paddings, value)  # It refuses these, which torch would accept.
    last_first: tuple[int, ...] = ()
    for before, after in paddings[::-1]:
        axis -= 1
        last_first += before, after
        elements *= before + shape[axis] + after

    if is_dynamo_compiling() or type(elements) is not int:
        pass  # A tracer's sizes must not be compared: that would tie its graph to them.
    elif elements * input.itemsize >= LARGE_FROM:
        check_fits(value, input.dtype, "value")
        if bulk.may_take_over(input) and (plan := large_pad.plan(shape, input.stride(), input.dtype, paddings)):
            return moves.run(plan, input, value)
    elif value and (elements <= 1 or max(last_first) <= 0):
        op.infer(input, paddings, value)  # Here torch would not look at the value.
    if value == 0 and type(value) is int:
        return torch.constant_pad_nd(input, last_first)  # torch parses a number slowly.
    return torch.constant_pad_nd(input, last_first, value)
