"""Rules of the ops that search a tensor. An extent that depends on what they find is unknown."""

import torch

from ..call.registry import register_infer
from ..errors import ArgumentTypeError, ArgumentValueError, dtype_name
from ..schema.spec import UNKNOWN, TensorSpec
from .checks import INDICES, axis_of, check_dtype, check_min_rank, with_shape
from .dtypes import Operand, shape_of
from .probe import aten_dtype
from .shapes import Shape, agree, broadcast_shape, replaced


@register_infer("MaskedSelect")
def masked_select(input: TensorSpec, mask: TensorSpec) -> TensorSpec:
    check_dtype(mask, "mask", [torch.bool])
    both = TensorSpec(broadcast_shape(input.shape, mask.shape, "input", "mask"), input.dtype)
    return TensorSpec((UNKNOWN,), aten_dtype(lambda x: x.masked_select(x.new_ones((), dtype=torch.bool)), input=both))


@register_infer("NonZero")
def non_zero(input: TensorSpec) -> TensorSpec:
    return TensorSpec((UNKNOWN, UNKNOWN if input.rank is None else input.rank), aten_dtype(torch.nonzero, input=input))


@register_infer("SearchSorted")
def search_sorted(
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


@register_infer("UniqueConsecutive")
def unique_consecutive(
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
