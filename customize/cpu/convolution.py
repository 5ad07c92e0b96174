"""The convolutions."""

import torch
from torch import Tensor

from ...dispatcher import ArgumentValueError, OpRunner, TensorSpec, register, register_infer
from ...dispatcher.infer.checks import FLOATS, check_dtype, check_same_dtype, with_rank, with_shape
from ...dispatcher.infer.shapes import Shape, check_not_negative
from ...dispatcher.schema.spec import UNKNOWN


@register_infer("DepthwiseConv2D")
def infer_depthwise_conv2d(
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
