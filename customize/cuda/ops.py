"""Mul, Pad and Tile on CUDA: a Triton kernel where that should win, and otherwise the function of every device."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ...dispatcher import OpRunner, Unsupported, register
from ...dispatcher.compiled.entries import LARGE_FROM, compiled
from ...dispatcher.infer.shapes import Shape
from ...dispatcher.schema.values import Number
from ...dispatcher.signals import unless_interrupt
from ...dispatcher.tensors import check_storage, is_bare
from ...dispatcher.torch_private import is_traced
from ..cpu.mul import mul as torch_mul
from ..cpu.pad import pad as torch_pad
from ..cpu.tile import tile as torch_tile
from ..strides import Layout
from . import gradients, launch, plans, rule

_FACTORS = (
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
)


@register("Mul", device="cuda")
@compiled("Mul")
def mul(op: OpRunner, input: Tensor | Number, other: Tensor | Number) -> Tensor:
    at_most = input.numel() * other.numel() if isinstance(input, Tensor) and isinstance(other, Tensor) else 0
    return _serve(op, at_most, _mul, torch_mul, input, other)


@register("Pad", device="cuda")
@compiled("Pad")
def pad(op: OpRunner, input: Tensor, paddings: tuple[tuple[int, int], ...], value: Number) -> Tensor:
    elements = 1
    for extent, (before, after) in zip(input.shape, paddings, strict=False):
        elements *= before + extent + after
    return _serve(op, elements, _pad, torch_pad, input, paddings, value)


@register("Tile", device="cuda")
@compiled("Tile")
def tile(op: OpRunner, input: Tensor, dims: tuple[int, ...]) -> Tensor:
    return _serve(op, input.numel() * math.prod(dims), _tile, torch_tile, input, dims)


def _serve(
    op: OpRunner, elements: int, with_triton: Callable[..., Tensor], with_torch: Callable[..., Tensor], *args: Any
) -> Tensor:
    # A tracer's sizes must not be compared: that would tie its graph to them.
    if is_dynamo_compiling() or type(elements) is not int:
        return with_torch(op, *args)
    reason = "torch's op should be as fast"
    if elements >= LARGE_FROM:
        try:
            output = with_triton(*args)
        except Unsupported as refusal:
            reason = refusal.args[0]
        else:
            op.record(kernel="triton")
            return output
    op.record(kernel="torch", reason=reason)
    return with_torch(op, *args)


def _mul(input: Tensor, other: Tensor) -> Tensor:
    layouts, dtype = (_layout(input, "input"), _layout(other, "other")), torch.result_type(input, other)
    if input.dtype not in _FACTORS or other.dtype not in _FACTORS:
        raise Unsupported("its kernel takes bool, uint8, the signed integers and the four floats")
    if input.device != other.device or any(not x.dim() and x.dtype != dtype for x in (input, other)):
        raise Unsupported("a 0-d operand has another device or dtype than the result")
    plan = plans.plan_mul(*layouts, dtype.itemsize)
    rule.check_mul(plan, input.nbytes + other.nbytes, casts=input.dtype != other.dtype)
    return gradients.attach(gradients.Mul, launch.mul(plan, input, other, dtype), input, other)


def _pad(input: Tensor, paddings: tuple[tuple[int, int], ...], value: Number) -> Tensor:
    layout = _layout(input, "input")
    if len(paddings) != input.dim() or max(map(max, paddings)) <= 0:
        raise Unsupported("the call pads no axis")
    if any(n + min(before, 0) + min(after, 0) <= 0 for n, (before, after) in zip(layout.shape, paddings, strict=True)):
        raise Unsupported("the call keeps nothing of its input")
    plan = plans.plan_pad(layout, paddings, input.itemsize, _alignment(input))
    rule.check_pad(plan, input.itemsize)
    output = launch.move(plan, input, _fill_word(value, input.dtype, plan.word))
    return gradients.attach(gradients.Pad, output, input, paddings)


def _tile(input: Tensor, dims: Shape) -> Tensor:
    if min(dims, default=1) < 0:
        raise Unsupported("a count is negative")
    plan = plans.plan_tile(_layout(input, "input"), dims, input.itemsize, _alignment(input))
    rule.check_tile(plan, input.itemsize)
    return gradients.attach(gradients.Tile, launch.move(plan, input, None), input, dims)


def _layout(tensor: Tensor, name: str) -> Layout:
    if is_traced() or not is_bare(tensor) or tensor.is_conj() or tensor.is_neg() or tensor.is_quantized:
        raise Unsupported(f"{name} is traced, or is not a plain tensor")
    if not tensor.data_ptr():
        raise Unsupported(f"{name} has no memory")
    check_storage(tensor, name)
    return Layout(tuple(tensor.shape), tensor.stride())


def _alignment(tensor: Tensor) -> int:
    return math.gcd(8, tensor.data_ptr(), int(tensor.storage_offset()) * tensor.itemsize)


def _fill_word(value: Number, dtype: torch.dtype, size: int) -> int:
    """The bits of a word of padding, converted by torch's own fill."""
    try:
        filled = torch.full((32 // dtype.itemsize,), value, dtype=dtype, device="cpu")
    except unless_interrupt(RuntimeError, OverflowError):
        raise Unsupported("torch refuses the value") from None
    first, *others = filled.view(launch.WORDS[size]).tolist()
    if any(other != first for other in others):
        raise Unsupported("the value takes more than one word")
    return int(first)
