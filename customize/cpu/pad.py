"""Pad."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ...dispatcher import ArgumentValueError, OpRunner, TensorSpec, Unsupported, register, register_infer
from ...dispatcher.call.equivalents import Run, map_arguments
from ...dispatcher.compiled.entries import compiled
from ...dispatcher.infer.dtypes import check_fits
from ...dispatcher.infer.shapes import Shape, left_pad
from ...dispatcher.schema.spec import MAX_AXES, UNKNOWN, UNKNOWN_RANK
from ...dispatcher.schema.values import Number
from ...dispatcher.tensors import check_storage


@register_infer("Pad")
def infer_pad(input: TensorSpec, paddings: tuple[Shape, ...] | TensorSpec, value: Number) -> TensorSpec:
    if input.rank == 0:
        raise ArgumentValueError("input is 0-d (shape ()), so it has no axis for paddings; reshape it to (1,)")
    check_fits(value, input.dtype, "value")
    if isinstance(paddings, TensorSpec):
        return TensorSpec(_shape_for_unknown_paddings(input, paddings), input.dtype)

    _check_pairs(input, paddings)
    if input.rank is None:
        return input
    extents = []
    for axis, (extent, (before, after)) in enumerate(zip(input.shape, paddings, strict=True)):
        if extent != UNKNOWN and extent + min(before, 0) + min(after, 0) < 0:
            raise ArgumentValueError(
                f"paddings[{axis}] is {(before, after)}, which crops more than the {extent} elements on that axis "
                f"of input (shape {input.shape})"
            )
        extents.append(UNKNOWN if extent == UNKNOWN else before + extent + after)
    return TensorSpec(extents, input.dtype)


@register("Pad", device="cpu")
@compiled("Pad")
def pad(op: OpRunner, input: Tensor, paddings: tuple[tuple[int, int], ...], value: Number) -> Tensor:
    if input.dim() != len(paddings) or not 0 < len(paddings) <= MAX_AXES:
        op.infer(input, paddings, value)  # It refuses these, which torch would accept.
    amounts = _last_first(paddings)
    elements = math.prod(
        [extent + before + after for extent, (before, after) in zip(input.shape, paddings, strict=True)]
    )
    # A tracer's sizes must not be compared: that would tie its graph to them.
    if not is_dynamo_compiling() and type(elements) is int:
        check_storage(input, "input")
        if value and (elements <= 1 or max(amounts) <= 0):
            op.infer(input, paddings, value)  # Here torch would not look at the value.
    return torch.constant_pad_nd(input, amounts, value)


def _last_first(paddings: tuple[Shape, ...]) -> list[int]:
    return [amount for pair in paddings[::-1] for amount in pair]


def _check_pairs(input: TensorSpec, paddings: tuple[Shape, ...]) -> None:
    # A flat list arrives as one long row.
    if len(paddings) == 1 and (len(paddings[0]) > 2 or len(input.shape) > 1) and len(paddings[0]) % 2 == 0:
        flat = paddings[0]
        pairs = list(zip(flat[::2], flat[1::2], strict=True))
        rest = [(0, 0)] * (len(input.shape) - len(pairs))
        if len(pairs) <= len(input.shape):
            given = f"has 1 pair, {flat}," if len(pairs) == 1 else f"is the flat list {flat},"
            raise ArgumentValueError(
                f"paddings {given} but input has rank {input.rank} (shape {input.shape}). Give one (before, after) "
                f"pair per axis, first axis first: {pairs + rest} in MindSpore's order, or {rest + pairs[::-1]} "
                "for what F.pad would do"
            )
    for axis, pair in enumerate(paddings):
        if len(pair) != 2:
            raise ArgumentValueError(
                f"paddings[{axis}] is {pair}, but paddings must be one (before, after) pair per axis of input "
                f"(shape {input.shape}), such as {[(1, 1)] * len(input.shape)}"
            )
    if input.rank not in (None, len(paddings)):
        raise ArgumentValueError(
            f"paddings has {len(paddings)} pairs, but input has rank {input.rank} (shape {input.shape})"
        )


def _shape_for_unknown_paddings(input: TensorSpec, paddings: TensorSpec) -> Shape:
    if paddings.rank is not None:
        pairs, width = left_pad(paddings.shape, 2)
        if width not in (2, UNKNOWN) or (pairs != UNKNOWN and input.rank not in (None, pairs)):
            raise ArgumentValueError(
                f"paddings has shape {paddings.shape}, but needs one pair per axis of input (shape {input.shape})"
            )
    return UNKNOWN_RANK if input.rank is None else (UNKNOWN,) * input.rank


def _from_aten(run: Run, input: Tensor, amounts: list[int], value: Number) -> Any:
    if len(amounts) % 2 or len(amounts) > 2 * input.dim():
        raise Unsupported("the amounts are not a pair for each of some axes")
    last_first = list(zip(amounts[::2], amounts[1::2], strict=True))
    return run(input, ((0, 0),) * (input.dim() - len(last_first)) + tuple(last_first[::-1]), value)


def _to_aten(run: Run, input: Tensor, paddings: tuple[Shape, ...], value: Number) -> Any:
    return run(input, _last_first(paddings), value)


map_arguments("Pad", "aten::constant_pad_nd", _from_aten, _to_aten)
