"""The reductions. Each passes torch only what was given, since it parses even an absent keyword slowly."""

import torch
from torch import Tensor

from ...dispatcher import OpRunner, register


@register("Max", device="cpu")
def max_(op: OpRunner, input: Tensor) -> Tensor:
    return input.max()


@register("Min", device="cpu")
def min_(op: OpRunner, input: Tensor) -> Tensor:
    return input.min()


@register("MeanExt", device="cpu")
def mean_ext(
    op: OpRunner, input: Tensor, dim: tuple[int, ...] | None, keepdim: bool, dtype: torch.dtype | None
) -> Tensor:
    return input.mean(dim, keepdim) if dtype is None else input.mean(dim, keepdim, dtype=dtype)


@register("SumExt", device="cpu")
def sum_ext(
    op: OpRunner, input: Tensor, dim: tuple[int, ...] | None, keepdim: bool, dtype: torch.dtype | None
) -> Tensor:
    return input.sum(dim, keepdim) if dtype is None else input.sum(dim, keepdim, dtype=dtype)


@register("ProdExt", device="cpu")
def prod_ext(op: OpRunner, input: Tensor, dim: int | None, keepdim: bool, dtype: torch.dtype | None) -> Tensor:
    if dim is not None:
        return input.prod(dim, keepdim) if dtype is None else input.prod(dim, keepdim, dtype=dtype)
    if keepdim:
        op.infer(input, dim, keepdim, dtype)  # It refuses this.
    return input.prod() if dtype is None else input.prod(dtype=dtype)
