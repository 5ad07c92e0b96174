"""MatMul in FRACTAL_NZ and DepthwiseConv2D in NC1HWC0, as the cube unit has them: float16 in, float32 sums."""

from itertools import product

import torch
from torch import Tensor, float16, float32, int32

from ....dispatcher import OpRunner
from ...layouts import split_axis
from .rows import Slot, kernel, row

_FRACTALS = Slot(float16, "FRACTAL_NZ")
_MATMUL_ROWS = [
    *(
        row(Slot(output, "FRACTAL_NZ"), input=_FRACTALS, mat2=_FRACTALS, bias=Slot(bias))
        for bias, output in ((float16, float16), (float32, float16), (float32, float32))
    ),
    *(
        row(slot, input=slot, mat2=slot, bias=slot)
        for slot in map(Slot._make, product((float32, int32), ("ND", "NHWC")))
    ),
]
_IMAGE = Slot(float16, "NC1HWC0")
_DEPTHWISE_ROWS = [row(_IMAGE, x=_IMAGE, filter=Slot(float16, "C1HWNCoC0"), bias=Slot(float16))]


@kernel("MatMul", _MATMUL_ROWS, sets_status=True)
def matmul(
    op: OpRunner,
    input: Tensor,
    mat2: Tensor,
    transpose_a: bool,
    transpose_b: bool,
    bias: Tensor | None,
    out_dtype: torch.dtype | None,
) -> Tensor:
    if input.dim() == 2:
        result = (input.t() if transpose_a else input) @ (mat2.t() if transpose_b else mat2)
        return result if bias is None else result + bias
    # A matrix is (block of columns, block of rows, row, column). Capitals count blocks.
    left, right = "MKkm" if transpose_a else "KMmk", "KNnk" if transpose_b else "NKkn"
    result = torch.einsum(f"{left},{right}->NMmn", input.float(), mat2.float())
    return result if bias is None else result + split_axis(bias, 0, result.shape[-1])[:, None, None]


@kernel("DepthwiseConv2D", _DEPTHWISE_ROWS, sets_status=True)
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
