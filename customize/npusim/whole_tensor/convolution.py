"""DepthwiseConv2D in NC1HWC0, as the cube has it: float16 in, float32 sums."""

from itertools import product

import torch
from torch import Tensor, float16

from ....dispatcher import OpRunner
from ...layouts import split_axis
from ..rows import Slot, row
from .runner import kernel

_IMAGE = Slot(float16, "NC1HWC0")
_DEPTHWISE_ROWS = [row(_IMAGE, x=_IMAGE, filter=Slot(float16, "C1HWNCoC0"), bias=Slot(float16))]


@kernel("DepthwiseConv2D", _DEPTHWISE_ROWS)
def depthwise_conv2d(
    op: OpRunner,
    x: Tensor,
    filter: Tensor,
    bias: Tensor | None,
    stride: tuple[int, ...],
    dilation: tuple[int, ...],
    pad_list: tuple[int, ...],
) -> Tensor:
    top, bottom, left, right = pad_list
    # Off the diagonal the filter is zero, but zero times an infinity would spread it to other channels.
    taps = filter[:, :, :, 0].diagonal(0, -2, -1).float()  # (C1, kh, kw, C0)
    windows = torch.constant_pad_nd(x.float(), (0, 0, left, right, top, bottom))
    for axis, count, step, gap in zip((2, 3), taps.shape[1:3], stride, dilation, strict=True):
        windows = windows.unfold(axis, (count - 1) * gap + 1, step)[..., ::gap]  # At last (N, C1, H, W, C0, kh, kw).
    result = windows.new_zeros(windows.shape[:5])
    if bias is not None:
        result += split_axis(bias, 0, x.shape[-1])[:, None, None]
    for i, j in product(*map(range, taps.shape[1:3])):
        result += windows[..., i, j] * taps[:, i, j, None, None]
    return result
