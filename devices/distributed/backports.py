"""What torch.distributed 2.14 has and earlier releases lack, so that pyboost.distributed has it on all of them."""

import functools
import inspect
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch.distributed as c10d
from torch import Tensor

from . import c10d_private
from .backend import CheckedProcessGroup
from .work import conclude


def barrier(group: Any = None, async_op: bool = False, device_ids: Any = None, timeout: timedelta | None = None) -> Any:
    """Wait until every rank of the group has come this far."""
    if timeout is None or c10d.get_rank(group) < 0:
        return c10d.barrier(group, async_op, device_ids)
    options = c10d.BarrierOptions()
    options.timeout = timeout
    return conclude(group.barrier(options), async_op)


def gather_single(
    tensor: Tensor,
    gather_tensor: Tensor | None = None,
    dst: int | None = None,
    group: Any = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Any:
    """Fill `gather_tensor` on the global rank `dst`, by default 0, with all the tensors, concatenated or stacked."""
    root = c10d.get_group_rank(group, dst or 0) if group_dst is None else group_dst
    whole = gather_tensor if c10d.get_rank(group) == root else None
    if not isinstance(group, CheckedProcessGroup):  # Plain gloo lacks it in every release.
        parts = None if whole is None else list(whole.view(group.size(), *tensor.shape))
        return c10d.gather(tensor, parts, dst, group, async_op, group_dst)
    options: Any = c10d.GatherOptions()
    options.rootRank, options.asyncOp = root, async_op
    return conclude(group.gather_single(tensor.new_empty(0) if whole is None else whole, tensor, options), async_op)


def with_weights_only(function: Callable[..., Any]) -> Callable[..., Any]:
    """Gives a function for objects the option to take only what `torch.load(weights_only=True)` does."""
    signature = inspect.signature(function)
    if "weights_only" in signature.parameters:
        return function
    option = inspect.Parameter("weights_only", inspect.Parameter.POSITIONAL_OR_KEYWORD, default=False)
    signature = signature.replace(parameters=[*signature.parameters.values(), option])

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        arguments = signature.bind(*args, **kwargs).arguments
        if not arguments.pop("weights_only", False):
            return function(**arguments)
        with c10d_private.objects_as_weights():
            return function(**arguments)

    call.__signature__ = signature  # type: ignore[attr-defined]
    return call


all_gather_single = getattr(c10d, "all_gather_single", None) or c10d.all_gather_into_tensor
reduce_scatter_single = getattr(c10d, "reduce_scatter_single", None) or c10d.reduce_scatter_tensor
