"""The ops that search a tensor."""

import torch
from torch import Tensor

from ...dispatcher import OpRunner, register
from ...dispatcher.schema.values import Number


@register("MaskedSelect", device="cpu")
def masked_select(op: OpRunner, input: Tensor, mask: Tensor) -> Tensor:
    return input.masked_select(mask)


@register("NonZero", device="cpu")
def non_zero(op: OpRunner, input: Tensor) -> Tensor:
    return input.nonzero()


@register("SearchSorted", device="cpu")
def search_sorted(
    op: OpRunner,
    sorted_sequence: Tensor,
    values: Tensor | Number,
    sorter: Tensor | None,
    dtype: torch.dtype,
    right: bool,
) -> Tensor:
    if dtype is torch.int64:
        if sorter is None and not right:
            return torch.searchsorted(sorted_sequence, values)
    elif dtype is not torch.int32:
        op.infer(sorted_sequence, values, sorter, dtype, right)  # It refuses this.
    return torch.searchsorted(sorted_sequence, values, out_int32=dtype is torch.int32, right=right, sorter=sorter)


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
