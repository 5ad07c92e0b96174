"""The matrix products and the convolution."""

from itertools import pairwise

import torch
from torch import Tensor

from ...dispatcher import ArgumentValueError, OpRunner, register
from ...dispatcher.errors import describe
from ..precision import widened

Tensors = tuple[Tensor, ...]


@register("MatMulExt", device="cpu")
def matmul_ext(op: OpRunner, input: Tensor, other: Tensor) -> Tensor:
    return input.matmul(other)


@register("MatMul", device="cpu")
def matmul(
    op: OpRunner,
    input: Tensor,
    mat2: Tensor,
    transpose_a: bool,
    transpose_b: bool,
    bias: Tensor | None,
    out_dtype: torch.dtype | None,
) -> Tensor:
    left, right = input.t() if transpose_a else input, mat2.t() if transpose_b else mat2
    if bias is None and out_dtype is None:
        return left.mm(right)
    dtype = op.infer(input, mat2, transpose_a, transpose_b, bias, out_dtype).dtype
    product = widened(left).mm(widened(right))
    return (product if bias is None else product + bias).to(dtype)


@register("GroupedMatmul", device="cpu")
def grouped_matmul(
    op: OpRunner,
    x: Tensors,
    weight: Tensors,
    bias: Tensors | None,
    scale: Tensors | None,
    offset: Tensors | None,
    antiquant_scale: Tensors | None,
    antiquant_offset: Tensors | None,
    group_list: Tensor | None,
    split_item: int,
    group_type: int,
    transpose_a: bool,
    transpose_b: bool,
) -> Tensors:
    settings = (split_item, group_type, transpose_a, transpose_b)
    op.infer(x, weight, bias, scale, offset, antiquant_scale, antiquant_offset, group_list, *settings)
    x = tuple(each.mT for each in x) if transpose_a else x
    weight = tuple(each.mT for each in weight) if transpose_b else weight
    per_group = [weight, bias, antiquant_scale, antiquant_offset]
    if group_list is not None:
        x = x[0].split(_group_sizes(group_list, x[0].shape[0]))
        per_group = [stacked[0].unbind() if stacked else None for stacked in per_group]
    groups = zip(x, *(tensors or [None] * len(x) for tensors in per_group), strict=True)
    products = tuple(_linear(*group) for group in groups)
    return products if group_list is None else (torch.cat(products),)


def _group_sizes(group_list: Tensor, rows: int) -> list[int]:
    # On meta, any split gives the right shape.
    ends = [rows] * len(group_list) if group_list.is_meta else group_list.tolist()
    sizes = [end - start for start, end in pairwise([0, *ends])]
    if min(sizes) < 0 or ends[-1] != rows:
        raise ArgumentValueError(
            f"group_list is {describe(ends)}, but must be the running total of the groups' rows, "
            f"ending at the {rows} of x[0]"
        )
    return sizes


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None, scale: Tensor | None, offset: Tensor | None) -> Tensor:
    if scale is not None:
        weight = (weight if offset is None else weight + offset) * scale
    return x @ weight if bias is None else (x @ weight + bias).to(x.dtype)


@register("DepthwiseConv2D", device="cpu")
def depthwise_conv2d(
    op: OpRunner,
    x: Tensor,
    filter: Tensor,
    bias: Tensor | None,
    stride: tuple[int, ...],
    dilation: tuple[int, ...],
    pad_list: tuple[int, ...],
) -> Tensor:
    op.infer(x, filter, bias, stride, dilation, pad_list)
    top, bottom, left, right = pad_list
    if top != bottom or left != right or not x.numel():  # ATen pads only evenly, and not an empty image.
        x, top, left = torch.constant_pad_nd(x, (left, right, top, bottom)), 0, 0
    return torch.conv2d(x, filter.transpose(0, 1), bias, stride, (top, left), dilation, x.shape[1])
