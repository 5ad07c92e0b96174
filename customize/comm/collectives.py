"""The ops in which every rank of a group takes part."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as c10d
from torch import Tensor

from ...devices.distributed import backports
from ...devices.distributed.backend import CheckedProcessGroup
from ...devices.distributed.collectives.reduction import reduce_op_named
from ...devices.distributed.errors import Call
from ...devices.distributed.request import to_timedelta
from ...devices.distributed.world import resolve
from ...dispatcher import ArgumentValueError, OpRunner, register

Tensors = tuple[Tensor, ...]
Result = tuple[Tensor | Tensors, c10d.Work | None]


def _find(name: str, rank_size: int | None = None, rank_id: int | None = None) -> Any:
    """An op's group. The caller may state its size and its own rank, and must be right."""
    group = resolve(name)
    if rank_size not in (None, group.size()):
        raise ArgumentValueError(f"rank_size is {rank_size}, but the group's size is {group.size()}")
    if rank_id not in (None, group.rank()):
        raise ArgumentValueError(f"rank_id is {rank_id}, but this process is rank {group.rank()} of the group")
    return group


@register("DistCommBarrier", device="*")
def barrier(op: OpRunner, group: str, async_op: bool, timeout: float) -> Result:
    limit = to_timedelta(timeout, Call("barrier", "this rank")) if timeout else None
    return torch.empty(0, device="cpu"), backports.barrier(_find(group), async_op, None, limit)


@register("DistCommBroadcast", device="*")
def broadcast(op: OpRunner, input: Tensor, src: int, rank_id: int, group: str, async_op: bool) -> Result:
    return input, c10d.broadcast(input, None, _find(group, rank_id=rank_id), async_op, src)


@register("DistCommScatter", device="*")
def scatter(
    op: OpRunner,
    other: Tensor,
    scatter_list: Tensors,
    rank_size: int,
    src: int,
    rank_id: int,
    group: str,
    async_op: bool,
) -> Result:
    parts = list(scatter_list) if rank_id == src else None
    return other, c10d.scatter(other, parts, None, _find(group, rank_size, rank_id), async_op, src)


@register("DistCommGather", device="*")
def gather(
    op: OpRunner,
    input: Tensor,
    gather_list: Tensors,
    rank_size: int,
    dst: int,
    rank_id: int,
    group: str,
    async_op: bool,
) -> Result:
    parts = list(gather_list) if rank_id == dst else None
    return gather_list, c10d.gather(input, parts, None, _find(group, rank_size, rank_id), async_op, dst)


@register("DistCommAllGather", device="*")
def all_gather(op: OpRunner, gather_list: Tensors, input: Tensor, rank_size: int, group: str, async_op: bool) -> Result:
    return gather_list, c10d.all_gather(list(gather_list), input, _find(group, rank_size), async_op)


@register("DistCommAllGatherIntoTensor", device="*")
def all_gather_single(op: OpRunner, other: Tensor, input: Tensor, rank_size: int, group: str, async_op: bool) -> Result:
    return other, backports.all_gather_single(other, input, _find(group, rank_size), async_op)


@register("DistCommAllToAll", device="*")
def all_to_all(op: OpRunner, output_list: Tensors, input_list: Tensors, group: str, async_op: bool) -> Result:
    return output_list, c10d.all_to_all(list(output_list), list(input_list), _find(group), async_op)


@register("DistCommAllToAllSingle", device="*")
def all_to_all_single(
    op: OpRunner,
    other: Tensor,
    input: Tensor,
    output_split_sizes: Sequence[int],
    input_split_sizes: Sequence[int],
    group: str,
    async_op: bool,
) -> Result:
    return other, c10d.all_to_all_single(other, input, output_split_sizes, input_split_sizes, _find(group), async_op)


@register("DistCommAllReduce", device="*")
def all_reduce(op: OpRunner, input: Tensor, op_type: str, group: str, async_op: bool) -> Result:
    return input, c10d.all_reduce(input, reduce_op_named(op_type), _find(group), async_op)


@register("InnerCommAllReduce", device="*")
def inner_all_reduce(op: OpRunner, input: Tensor, op_type: str, group: str) -> Result:
    if input.requires_grad and torch.is_grad_enabled():
        raise ArgumentValueError("the tensor requires grad, but the op has none; detach it")
    output = torch.empty(input.shape, dtype=input.dtype, device=input.device)
    if isinstance(members := _find(group), CheckedProcessGroup):
        return output, members.allreduce_into(output, input, reduce_op_named(op_type))
    return output, c10d.all_reduce(output.copy_(input), reduce_op_named(op_type), members, True)


@register("DistCommReduce", device="*")
def reduce(op: OpRunner, input: Tensor, op_type: str, dst: int, group: str, async_op: bool) -> Result:
    return input, c10d.reduce(input, None, reduce_op_named(op_type), _find(group), async_op, dst)


@register("DistCommReduceScatter", device="*")
def reduce_scatter(
    op: OpRunner, other: Tensor, input_list: Tensors, rank_size: int, op_type: str, group: str, async_op: bool
) -> Result:
    members = _find(group, rank_size)
    return other, c10d.reduce_scatter(other, list(input_list), reduce_op_named(op_type), members, async_op)


@register("DistCommReduceScatterTensor", device="*")
def reduce_scatter_single(
    op: OpRunner, other: Tensor, input: Tensor, rank_size: int, op_type: str, group: str, async_op: bool
) -> Result:
    members = _find(group, rank_size)
    return other, backports.reduce_scatter_single(other, input, reduce_op_named(op_type), members, async_op)
