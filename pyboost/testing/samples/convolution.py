"""Samples of the convolutions."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, float16, float32

from ..conformance.sampling import TensorMaker
from .entries import Samples, entry, floats


def _depthwise(
    x: Tensor,
    filter: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    dilation: Any = 1,
    pads: tuple[int, ...] = (0, 0, 0, 0),
) -> Tensor:
    padded, stride = F.pad(x, (*pads[2:], *pads[:2])).double(), stride if isinstance(stride, int) else stride[-2:]
    channels = [F.conv2d(padded[:, [c]], filter[:, [c]].double(), None, stride, 0, dilation) for c in range(x.shape[1])]
    return (torch.cat(channels, 1) + (0 if bias is None else bias[:, None, None])).to(x.dtype)


@entry(
    "DepthwiseConv2D",
    reference=_depthwise,
    dtypes=(float32, float16),
    bad={
        "shape (1, 2, -1, -1)": (floats(1, 2, 3, 3), floats(2, 1, 2, 2)),
        "spans 4": (floats(1, 1, 3, 3), floats(1, 1, 4, 1)),
        "negative": (floats(1, 1, 3, 3), floats(1, 1, 1, 1), None, 1, 1, (0, -1, 0, 0)),
    },
)
def depthwise_conv2d(make: TensorMaker) -> Samples:
    yield make(1, 2, 3, 4), make(1, 2, 2, 3)
    yield make(2, 17, 4, 4), make(1, 17, 3, 3), make(17), 1, 1, (1, 1, 1, 1)
    yield make(1, 3, 6, 7), make(1, 3, 2, 2), None, 2, 2, (0, 1, 2, 0)
    yield make(1, 3, 5, 6), make(1, 3, 2, 2), make(3), (1, 2), (2, 1)
    yield make(1, 1, 1, 1), make(1, 1, 1, 1)
    yield make(0, 2, 3, 3), make(1, 2, 2, 2)
    yield make(1, 2, 4, 5), make(1, 2, 3, 2), make(2), (1, 1, 2, 1), (1, 2), (1, 0, 2, 1)
