"""Pad."""

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ...dispatcher import OpRunner, register
from ...dispatcher.infer.dtypes import check_fits
from ...dispatcher.values import Number
from . import bulk, large_pad, moves

LARGE_FROM = 1 << 18
"""Below this many output elements, no plan earns back its cost."""


@register("Pad", device="cpu")
def pad(op: OpRunner, input: Tensor, paddings: tuple[tuple[int, int], ...], value: Number) -> Tensor:
    last_first: tuple[int, ...] = ()
    elements = 1
    for extent, (before, after) in zip(input.shape, paddings, strict=True):
        last_first = (before, after, *last_first)
        elements *= before + extent + after
    if is_dynamo_compiling() or type(elements) is not int:
        # A tracer's sizes must not be compared: that would tie its graph to them.
        if not paddings:
            op.infer(input, paddings, value)
    elif elements >= LARGE_FROM and paddings:
        if value:
            check_fits(value, input.dtype, "value")
        if bulk.may_take_over(input) and (plan := large_pad.plan(input.shape, input.stride(), input.dtype, paddings)):
            return moves.run(plan, input, value)
    elif not paddings or (value and (elements <= 1 or max(last_first) <= 0)):
        op.infer(input, paddings, value)  # Here torch would accept a 0-d input, or not look at the value.
    if value == 0 and type(value) is int:
        return torch.constant_pad_nd(input, last_first)  # torch parses a number slowly.
    return torch.constant_pad_nd(input, last_first, value)
