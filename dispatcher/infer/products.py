"""Rules of the matrix products and the convolution."""

import torch

from ..call.registry import register_infer
from ..errors import ArgumentTypeError, ArgumentValueError, dtype_name
from ..schema.spec import UNKNOWN, UNKNOWN_RANK, TensorSpec
from .checks import (
    FLOATS,
    NUMBERS,
    check_dtype,
    check_min_rank,
    check_same_dtype,
    either,
    or_float32,
    with_rank,
    with_shape,
)
from .probe import aten_dtype
from .shapes import Shape, agree, broadcast_shape, check_not_negative, joined, replaced

Specs = tuple[TensorSpec, ...]

_PARALLEL_LISTS, _SPLIT_BY_ROWS = (0, -1), (3, 0)  # GroupedMatmul's (split_item, group_type)


@register_infer("MatMulExt")
def matmul_ext(input: TensorSpec, other: TensorSpec) -> TensorSpec:
    check_min_rank(input, "input", 1)
    check_min_rank(other, "other", 1)
    if input.rank is None or other.rank is None:
        check_same_dtype(input=input, other=other)
        return TensorSpec(UNKNOWN_RANK, input.dtype)
    axis = -1 if other.rank == 1 else -2
    inner = _inner(input.shape[-1], other.shape[axis], input=input, other=other)
    batch = broadcast_shape(input.shape[:-2], other.shape[:-2], "the batch of input", "that of other")
    dtype = aten_dtype(
        torch.matmul,
        input=TensorSpec(replaced(input.shape, -1, inner), input.dtype),
        other=TensorSpec(replaced(other.shape, axis, inner), other.dtype),
    )
    return TensorSpec((*batch, *input.shape[-2:-1], *other.shape[axis:][1:]), dtype)


@register_infer("MatMul")
def matmul(
    input: TensorSpec,
    mat2: TensorSpec,
    transpose_a: bool,
    transpose_b: bool,
    bias: TensorSpec | None,
    out_dtype: torch.dtype | None,
) -> TensorSpec:
    rows, left = _transposed(with_rank(input, "input", 2), transpose_a)
    right, columns = _transposed(with_rank(mat2, "mat2", 2), transpose_b)
    inner = _inner(left, right, input=input, mat2=mat2)
    if bias is not None or out_dtype is not None:
        check_dtype(input, "input", NUMBERS)
        check_same_dtype(input=input, mat2=mat2)
    if bias is not None:
        check_dtype(bias, "bias", or_float32(input.dtype))
        (columns,) = with_shape(bias, "bias", (columns,), "to hold a value for each column")
    if out_dtype is not None and out_dtype not in or_float32(input.dtype):
        raise ArgumentTypeError(f"out_dtype is {dtype_name(out_dtype)}, but must be {either(or_float32(input.dtype))}")
    dtype = aten_dtype(
        torch.mm, input=TensorSpec((rows, inner), input.dtype), mat2=TensorSpec((inner, columns), mat2.dtype)
    )
    return TensorSpec((rows, columns), out_dtype or dtype)


@register_infer("GroupedMatmul")
def grouped_matmul(
    x: Specs,
    weight: Specs,
    bias: Specs | None,
    scale: Specs | None,
    offset: Specs | None,
    antiquant_scale: Specs | None,
    antiquant_offset: Specs | None,
    group_list: TensorSpec | None,
    split_item: int,
    group_type: int,
    transpose_a: bool,
    transpose_b: bool,
) -> Specs:
    if scale or offset:
        raise ArgumentValueError("scale and offset are not supported; for a quantised weight, give antiquant_scale")
    if antiquant_offset and not antiquant_scale:
        raise ArgumentValueError("antiquant_offset needs an antiquant_scale")
    stack = _weight_stack(len(x), group_list, (split_item, group_type))
    given = {"bias": bias, "antiquant_scale": antiquant_scale, "antiquant_offset": antiquant_offset}
    vectors = {name: specs for name, specs in given.items() if specs}
    for name, specs in {"weight": weight, **vectors}.items():
        if len(specs) != len(x):
            raise ArgumentValueError(f"{name} has {len(specs)} tensors, but x has {len(x)}")

    outputs = []
    for index, (left, right) in enumerate(zip(x, weight, strict=True)):
        x_name, weight_name = f"x[{index}]", f"weight[{index}]"
        check_dtype(left, x_name, FLOATS if antiquant_scale else NUMBERS)
        check_dtype(right, weight_name, (torch.int8, left.dtype) if antiquant_scale else (left.dtype,))
        check_min_rank(left, x_name, 2)
        x_shape = _transposed(with_rank(left, x_name, 2) if stack else left.shape, transpose_a)
        weight_shape = with_shape(right, weight_name, (*stack, UNKNOWN, UNKNOWN), "in this mode")
        *groups, inner, columns = _transposed(weight_shape, transpose_b)
        _inner(max(x_shape[-1], UNKNOWN), inner, **{x_name: left, weight_name: right})
        if groups == [0]:
            raise ArgumentValueError(f"{weight_name} has shape {right.shape}, but needs at least one group")
        for name, specs in vectors.items():
            check_dtype(specs[index], f"{name}[{index}]", or_float32(left.dtype) if name == "bias" else [left.dtype])
            *groups, columns = with_shape(specs[index], f"{name}[{index}]", (*groups, columns), f"to fit {weight_name}")
        outputs.append(TensorSpec(joined(x_shape[:-1] or UNKNOWN_RANK, (columns,)), left.dtype))
    return tuple(outputs)


def _weight_stack(count: int, group_list: TensorSpec | None, mode: tuple[int, int]) -> Shape:
    """Checks GroupedMatmul's mode, and returns the extents that a weight has before its matrix."""
    if mode == _PARALLEL_LISTS:
        if group_list is not None:
            raise ArgumentValueError(f"group_list needs (split_item, group_type) to be {_SPLIT_BY_ROWS}, not {mode}")
        if count == 0:
            raise ArgumentValueError("x is empty, but needs a tensor for each group")
        return ()
    if mode != _SPLIT_BY_ROWS:
        raise ArgumentValueError(
            f"(split_item, group_type) is {mode}, but must be {_PARALLEL_LISTS} or {_SPLIT_BY_ROWS}"
        )
    if count != 1:
        raise ArgumentValueError(f"x has {count} tensors, but split_item 3 takes one")
    if group_list is None:
        raise ArgumentValueError("split_item 3 needs a group_list")
    check_dtype(group_list, "group_list", [torch.int64])
    return with_rank(group_list, "group_list", 1)


@register_infer("DepthwiseConv2D")
def depthwise_conv2d(
    x: TensorSpec, filter: TensorSpec, bias: TensorSpec | None, stride: Shape, dilation: Shape, pad_list: Shape
) -> TensorSpec:
    check_dtype(x, "x", FLOATS)
    check_same_dtype(x=x, filter=filter, bias=bias)
    batch, channels, *image = with_rank(x, "x", 4)
    _, channels, *window = with_shape(filter, "filter", (1, channels, UNKNOWN, UNKNOWN), f"for x of shape {x.shape}")
    if bias is not None:
        (channels,) = with_shape(bias, "bias", (channels,), "to hold a value for each channel")
    if 0 in (channels, *window):
        raise ArgumentValueError(f"filter must not be empty, but has shape {(1, channels, *window)}")
    for name, steps in (("stride", stride), ("dilation", dilation)):
        if len(steps) != 2 or min(steps) < 1:
            raise ArgumentValueError(f"{name} is {steps}, but must be a pair of positive ints")
    if len(pad_list) != 4:
        raise ArgumentValueError(f"pad_list is {pad_list}, but must be (top, bottom, left, right)")
    check_not_negative(pad_list, "pad_list")

    extents = []
    for extent, taps, step, gap, pads in zip(
        image, window, stride, dilation, (pad_list[:2], pad_list[2:]), strict=True
    ):
        padded, span = extent + sum(pads), (taps - 1) * gap + 1
        if UNKNOWN in (extent, taps):
            extents.append(UNKNOWN)
        elif span <= padded:
            extents.append((padded - span) // step + 1)
        else:
            raise ArgumentValueError(
                f"filter (shape {filter.shape}) spans {span} elements, but x (shape {x.shape}) has {padded} once padded"
            )
    return TensorSpec((batch, channels, *extents), x.dtype)


def _transposed(shape: Shape, swap: bool) -> Shape:
    return (*shape[:-2], *shape[-2:][::-1]) if swap else shape


def _inner(left: int, right: int, /, **operands: TensorSpec) -> int:
    """The extent that a product sums over."""
    inner = agree((left,), (right,))
    if inner is None:
        shapes = " and ".join(f"{name} (shape {spec.shape})" for name, spec in operands.items())
        raise ArgumentValueError(f"{shapes} cannot be multiplied: {left} columns against {right} rows")
    return inner[0]
