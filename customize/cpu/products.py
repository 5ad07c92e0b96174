"""The matrix products."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...dispatcher import ArgumentTypeError, OpRunner, TensorSpec, Unsupported, register, register_infer
from ...dispatcher.call.equivalents import Run, map_arguments
from ...dispatcher.compiled.entries import compiled
from ...dispatcher.errors import dtype_name
from ...dispatcher.infer.checks import (
    NUMBERS,
    check_dtype,
    check_min_rank,
    check_same_dtype,
    either,
    or_float32,
    with_rank,
    with_shape,
)
from ...dispatcher.infer.probe import aten_dtype
from ...dispatcher.infer.shapes import broadcast_shape, inner_extent, replaced, transposed
from ...dispatcher.schema.spec import UNKNOWN_RANK
from ...dispatcher.tensors import widened


@register_infer("MatMulExt")
def infer_matmul_ext(input: TensorSpec, other: TensorSpec) -> TensorSpec:
    check_min_rank(input, "input", 1)
    check_min_rank(other, "other", 1)
    if input.rank is None or other.rank is None:
        check_same_dtype(input=input, other=other)
        return TensorSpec(UNKNOWN_RANK, input.dtype)
    axis = -1 if other.rank == 1 else -2
    inner = inner_extent(input.shape[-1], other.shape[axis], input=input, other=other)
    batch = broadcast_shape(input.shape[:-2], other.shape[:-2], "the batch of input", "that of other")
    dtype = aten_dtype(
        torch.matmul,
        input=TensorSpec(replaced(input.shape, -1, inner), input.dtype),
        other=TensorSpec(replaced(other.shape, axis, inner), other.dtype),
    )
    return TensorSpec((*batch, *input.shape[-2:-1], *other.shape[axis:][1:]), dtype)


@register("MatMulExt", device="cpu")
@compiled("MatMulExt")
def matmul_ext(op: OpRunner, input: Tensor, other: Tensor) -> Tensor:
    return input.matmul(other)


@register_infer("MatMul")
def infer_matmul(
    input: TensorSpec,
    mat2: TensorSpec,
    transpose_a: bool,
    transpose_b: bool,
    bias: TensorSpec | None,
    out_dtype: torch.dtype | None,
) -> TensorSpec:
    rows, left = transposed(with_rank(input, "input", 2), transpose_a)
    right, columns = transposed(with_rank(mat2, "mat2", 2), transpose_b)
    inner = inner_extent(left, right, input=input, mat2=mat2)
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


@register("MatMul", device="cpu")
@compiled("MatMul")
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


def _to_mm(
    run: Run,
    input: Tensor,
    mat2: Tensor,
    transpose_a: bool,
    transpose_b: bool,
    bias: Tensor | None,
    out_dtype: torch.dtype | None,
) -> Any:
    if bias is not None or out_dtype not in (None, input.dtype):
        raise Unsupported("aten::mm takes no bias or out_dtype")
    return run(input.t() if transpose_a else input, mat2.t() if transpose_b else mat2)


def _of_ranks(ranks: tuple[int, int], run: Run, input: Tensor, other: Tensor) -> Any:
    """ATen has an op for each pair of ranks that MatMulExt takes, and none of them broadcasts."""
    if (input.dim(), other.dim()) != ranks or input.shape[:-2] != other.shape[:-2]:
        raise Unsupported("no kernel takes these ranks and batches")
    return run(input, other)


map_arguments("MatMul", "aten::mm", to_aten=_to_mm)
# For two matrices, MatMul's kernel comes first.
for _name, _ranks in {"aten::mm": (2, 2), "aten::bmm": (3, 3), "aten::mv": (2, 1), "aten::dot": (1, 1)}.items():
    map_arguments("MatMulExt", _name, partial(_of_ranks, _ranks), partial(_of_ranks, _ranks))
