"""The ops that search a tensor. To a rule, an extent that depends on what they find is unknown."""

import torch
from torch import Tensor

from ...dispatcher import ArgumentTypeError, ArgumentValueError, OpRunner, TensorSpec, register, register_infer
from ...dispatcher.compiled.entries import compiled
from ...dispatcher.errors import dtype_name
from ...dispatcher.infer.checks import INDICES, axis_of, check_dtype, check_min_rank, with_shape
from ...dispatcher.infer.dtypes import Operand, shape_of
from ...dispatcher.infer.probe import aten_dtype
from ...dispatcher.infer.shapes import Shape, agree, broadcast_shape, replaced
from ...dispatcher.schema.spec import UNKNOWN
from ...dispatcher.schema.values import Number


@register_infer("MaskedSelect")
def infer_masked_select(input: TensorSpec, mask: TensorSpec) -> TensorSpec:
    check_dtype(mask, "mask", [torch.bool])
    both = TensorSpec(broadcast_shape(input.shape, mask.shape, "input", "mask"), input.dtype)
    return TensorSpec((UNKNOWN,), aten_dtype(lambda x: x.masked_select(x.new_ones((), dtype=torch.bool)), input=both))


@register("MaskedSelect", device="cpu")
@compiled("MaskedSelect")
def masked_select(op: OpRunner, input: Tensor, mask: Tensor) -> Tensor:
    return input.masked_select(mask)


@register_infer("NonZero")
def infer_non_zero(input: TensorSpec) -> TensorSpec:
    return TensorSpec((UNKNOWN, UNKNOWN if input.rank is None else input.rank), aten_dtype(torch.nonzero, input=input))


@register("NonZero", device="cpu")
@compiled("NonZero")
def non_zero(op: OpRunner, input: Tensor) -> Tensor:
    return input.nonzero()


@register_infer("SearchSorted")
def infer_search_sorted(
    sorted_sequence: TensorSpec, values: Operand, sorter: TensorSpec | None, dtype: torch.dtype, right: bool
) -> TensorSpec:
    if dtype not in INDICES:
        raise ArgumentTypeError(f"dtype is {dtype_name(dtype)}, but must be int32 or int64")
    check_min_rank(sorted_sequence, "sorted_sequence", 1)
    if sorter is not None:
        check_dtype(sorter, "sorter", [torch.int64])
        with_shape(sorter, "sorter", sorted_sequence.shape, "like sorted_sequence")
    shape = shape_of(values)
    if len(sorted_sequence.shape) > 1:
        per_row = agree(shape, replaced(sorted_sequence.shape, -1, UNKNOWN))
        if per_row is None:
            raise ArgumentValueError(
                f"values has shape {shape}, but must match sorted_sequence (shape {sorted_sequence.shape}) "
                "on all axes but the last"
            )
        shape = per_row
    one_row = TensorSpec(sorted_sequence.shape[-1:], sorted_sequence.dtype)
    values = TensorSpec(shape, values.dtype) if isinstance(values, TensorSpec) else values
    aten_dtype(torch.searchsorted, sorted_sequence=one_row, values=values)
    return TensorSpec(shape, dtype)


@register("SearchSorted", device="cpu")
@compiled("SearchSorted")
def search_sorted(
    op: OpRunner,
    sorted_sequence: Tensor,
    values: Tensor | Number,
    sorter: Tensor | None,
    dtype: torch.dtype,
    right: bool,
) -> Tensor:
    if dtype not in INDICES:
        op.infer(sorted_sequence, values, sorter, dtype, right)  # It refuses this.
    return torch.searchsorted(sorted_sequence, values, out_int32=dtype is torch.int32, right=right, sorter=sorter)


@register_infer("UniqueConsecutive")
def infer_unique_consecutive(
    input: TensorSpec, return_inverse: bool, return_counts: bool, dim: int | None
) -> tuple[TensorSpec, TensorSpec, TensorSpec]:
    output: Shape
    if dim is None:
        output, inverse = (UNKNOWN,), input.shape
    elif input.rank is None:
        output, inverse = input.shape, (UNKNOWN,)
    else:
        check_min_rank(input, "with a dim, input", 1)
        axis = axis_of(input, dim, "dim")
        output, inverse = replaced(input.shape, axis, UNKNOWN), (input.shape[axis],)
        if 0 in output:
            raise ArgumentValueError(f"input has shape {input.shape}, so its slices along dim {dim} are empty")
    return (
        TensorSpec(output, aten_dtype(torch.unique_consecutive, input=input)),
        TensorSpec(inverse if return_inverse else (), torch.int64),
        TensorSpec((UNKNOWN,) if return_counts else (), torch.int64),
    )


@register("UniqueConsecutive", device="cpu")
def unique_consecutive(
    op: OpRunner, input: Tensor, return_inverse: bool, return_counts: bool, dim: int | None
) -> tuple[Tensor, Tensor, Tensor]:
    # The ATen op always returns three tensors, which the Python function would only sort out again.
    output, inverse, counts = torch.ops.aten.unique_consecutive.default(input, return_inverse, return_counts, dim)
    return (
        output,
        inverse if return_inverse else inverse.new_zeros(()),
        counts if return_counts else counts.new_zeros(()),
    )
