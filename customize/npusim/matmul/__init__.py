"""MatMul and MatMulExt: infer, tiling, kernel."""

from collections.abc import Callable
from itertools import product
from math import prod
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, bfloat16, float16, float32, int32

from ....devices.npusim import FRACTAL, current_chip, launch
from ....dispatcher import OpRunner, TensorSpec, register
from ..aicore import packed
from ..plan import Shape, round_up
from ..rows import Slot, pick_row, row
from ..whole_tensor.runner import run_on_rows, store
from .kernels import Fractals, Layouts, Strided, matmul_direct, matmul_summed, row_major
from .tiling import MatMulKey, MatMulPlan, matmul_tiling

_trans_data = OpRunner("TransData")

_NZ = "FRACTAL_NZ"
_CUBE_DTYPES = (float16, bfloat16, float32)
_ROWS = [
    row(Slot(output, layout), input=Slot(dtype, layout), mat2=Slot(dtype, layout), bias=Slot(bias))
    for dtype, layout in ((float16, _NZ), (bfloat16, "ND"), (float32, "ND"))
    for output, bias in product(dict.fromkeys((dtype, float32)), repeat=2)
]
_INTEGER_ROWS = [row(Slot(int32), input=Slot(int32), mat2=Slot(int32), bias=Slot(int32))]
_BATCHED_ROWS = [row(Slot(dtype), input=Slot(dtype), other=Slot(dtype)) for dtype in _CUBE_DTYPES]


@register("MatMul", device="npusim", rows=_ROWS + _INTEGER_ROWS)
def matmul(
    op: OpRunner,
    input: Tensor,
    mat2: Tensor,
    transpose_a: bool,
    transpose_b: bool,
    bias: Tensor | None,
    out_dtype: torch.dtype | None,
) -> Tensor:
    arguments = input, mat2, transpose_a, transpose_b, bias, out_dtype
    if input.dtype == int32:  # The cube has no int32 operands.
        return run_on_rows(op, _INTEGER_ROWS, _integer_product, arguments)[0]
    spec = op.infer(*arguments)
    chosen = pick_row(_ROWS + _INTEGER_ROWS, {"input": input, "mat2": mat2, "bias": bias}, [spec])
    op.record(row=str(chosen))
    if chosen.outputs[0].layout == _NZ and input.numel() and mat2.numel():
        return _multiply_fractals(op, spec, input, mat2, transpose_a, transpose_b, bias)
    return _multiply(op, spec, input.t() if transpose_a else input, mat2.t() if transpose_b else mat2, bias)


@register("MatMulExt", device="npusim", rows=_BATCHED_ROWS)
def matmul_ext(op: OpRunner, input: Tensor, other: Tensor) -> Tensor:
    spec = op.infer(input, other)
    op.record(row=str(pick_row(_BATCHED_ROWS, {"input": input, "other": other}, [spec])))
    if input.dim() == 1:
        input = input.unsqueeze(0)
    elif other.dim() <= 2 and input.is_contiguous():  # One tall matrix fills the tiles better than a batch does.
        input = input.flatten(0, -2)
    return _multiply(op, spec, input, other.unsqueeze(1) if other.dim() == 1 else other, None)


def _multiply(op: OpRunner, spec: TensorSpec, a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
    """`a` and `b` are matrices, or batches of them that broadcast."""
    output = op.empty(spec)
    if 0 in spec.shape:
        return output
    batch = tuple(torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]))
    (m, k), n = a.shape[-2:], b.shape[-1]
    plan = matmul_tiling(prod(batch), m, k, n, a.dtype.itemsize, bias is not None, current_chip())
    (a, left), (b, right) = _memory_of(op, a, batch), _memory_of(op, b, batch)
    _launch(op, plan, a, b, bias, output, Layouts(left, right, row_major(plan)))
    return output


def _multiply_fractals(
    op: OpRunner, spec: TensorSpec, a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool, bias: Tensor | None
) -> Tensor:
    """TransData pads each matrix with zeros to whole fractals, and afterwards crops the result."""
    m, k, n = (round_up(extent, FRACTAL) for extent in (spec.shape[0], a.shape[not transpose_a], spec.shape[1]))
    plan = matmul_tiling(1, m, k, n, a.dtype.itemsize, bias is not None, current_chip())
    layouts = Layouts(
        Fractals(k if transpose_a else m, transpose_a), Fractals(n if transpose_b else k, transpose_b), Fractals(m)
    )
    if bias is not None:
        bias = store(op, F.pad(op.device.host_tensor(bias), (0, n - len(bias))), bias.dtype)
    fractals = op.empty(TensorSpec((n // FRACTAL, m // FRACTAL, FRACTAL, FRACTAL), spec.dtype))
    _launch(op, plan, _trans_data(a, "ND", _NZ), _trans_data(b, "ND", _NZ), bias, fractals, layouts)
    output: Tensor = _trans_data(fractals, _NZ, "ND", spec.shape)
    return output


def _launch(
    op: OpRunner, plan: MatMulPlan, a: Tensor, b: Tensor, bias: Tensor | None, output: Tensor, layouts: Layouts
) -> None:
    kernel: Callable[..., None]
    if plan.tiling_key is MatMulKey.DIRECT:
        kernel, inputs, workspace = matmul_direct, [a, b], []
    else:
        bias = op.empty(TensorSpec((0,), a.dtype)) if bias is None else packed(op, bias)
        kernel, inputs, workspace = matmul_summed, [a, b, bias], [TensorSpec((plan.parts, *output.shape), float32)]
    options: dict[str, Any] = {"block_dim": plan.block_dim, "tiling_key": plan.tiling_key, "workspace": workspace}
    launch(op, kernel, inputs, [output], plan, layouts, pipelined=True, **options)


def _memory_of(op: OpRunner, operand: Tensor, batch: Shape) -> tuple[Tensor, Strided]:
    """The run of memory that holds an operand, and its layout there. The DMA reads any strides, so nothing is moved."""
    if operand.is_neg():
        operand = packed(op, operand)
    operand = operand.expand(*batch, *operand.shape[-2:])
    last = sum((extent - 1) * stride for extent, stride in zip(operand.shape, operand.stride(), strict=True))
    return operand.as_strided((last + 1 if operand.numel() else 0,), (1,)), Strided(batch, operand.stride())


def _integer_product(
    op: OpRunner, a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool, bias: Tensor | None, _: object
) -> Tensor:
    result = (a.t() if transpose_a else a) @ (b.t() if transpose_b else b)
    return result if bias is None else result + bias
