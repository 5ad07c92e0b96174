"""torch.distributed's communication functions. They take global ranks, and give the ops group ranks."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any, TypeAlias

import torch.distributed as c10d
from torch import Tensor

from ...devices.gloo.errors import Call
from ...devices.gloo.group import WORLD, Collective, Group
from ...devices.gloo.handle import Handle, complete, to_seconds
from ...dispatcher import ArgumentTypeError, ArgumentValueError
from ...dispatcher.call.op import OPS
from ...dispatcher.errors import describe
from ...dispatcher.schema.values import as_int, is_set
from .common import Plan, conclude, enter
from .gather import plan_all_gather_coalesced, plan_gather_single
from .process_groups import GroupLike, resolve
from .reduce import plan_all_reduce_coalesced
from .reduction import op_type_of

# A handle if `async_op`, and None if not. `Handle | None` would make every `.wait()` a type error.
MaybeHandle: TypeAlias = "Handle | Any"
ReduceOpLike: TypeAlias = "c10d.ReduceOp | c10d.ReduceOp.RedOpType | str"

_ISEND, _IRECV = OPS["DistCommIsend"], OPS["DistCommIrecv"]


def isend(
    tensor: Tensor, dst: int | None = None, group: GroupLike = None, tag: int = 0, group_dst: int | None = None
) -> Handle:
    """Start sending a tensor to the global rank `dst`. Leave the tensor unchanged until the handle is done."""
    name = WORLD
    if group is not None or group_dst is not None or dst is None:  # In the world, ranks need no translation.
        members = resolve(group)
        name, dst = members.name, group_rank_of(members, _ISEND.name, "isend", "dst", dst, group_dst, tag)
    handle: Handle = _ISEND.call(tensor, dst, name, tag, True)[1]
    return handle


def irecv(
    tensor: Tensor, src: int | None = None, group: GroupLike = None, tag: int = 0, group_src: int | None = None
) -> Handle:
    """Start receiving into a tensor, whose dtype and shape must be the message's, from the global rank `src`."""
    name = WORLD
    if group is not None or group_src is not None:
        members = resolve(group)
        name = members.name
        if src is not None or group_src is not None:
            src = group_rank_of(members, _IRECV.name, "irecv", "src", src, group_src, tag)
    handle: Handle = _IRECV.call(tensor, tag, src, name, True)[1]
    return handle


def send(
    tensor: Tensor, dst: int | None = None, group: GroupLike = None, tag: int = 0, group_dst: int | None = None
) -> None:
    """Send a tensor to the global rank `dst`, and return when it may be changed again."""
    members = resolve(group)
    peer = group_rank_of(members, _ISEND.name, "send", "dst", dst, group_dst, tag)
    _ISEND.call(tensor, peer, members.name, tag, False)


def recv(
    tensor: Tensor, src: int | None = None, group: GroupLike = None, tag: int = 0, group_src: int | None = None
) -> int:
    """Receive into a tensor, and return the sender's global rank."""
    members = resolve(group)
    if src is None and group_src is None:
        complete(handle := irecv(tensor, None, members, tag))
        return handle._sender()
    peer = group_rank_of(members, _IRECV.name, "recv", "src", src, group_src, tag)
    _IRECV.call(tensor, tag, peer, members.name, False)
    return members.ranks[peer]


def barrier(
    group: GroupLike = None,
    async_op: bool = False,
    device_ids: Sequence[int] | None = None,
    timeout: timedelta | None = None,
) -> MaybeHandle:
    """Wait until every rank of the group has come this far. `device_ids` has no effect."""
    members = resolve(group)
    try:
        seconds = 0.0 if timeout is None else to_seconds(timeout, Call("DistCommBarrier", "barrier", members.place))
    except (ArgumentTypeError, ArgumentValueError) as error:
        members.excuse("barrier", error)
        raise
    return OPS["DistCommBarrier"].call(members.name, is_set(async_op, "async_op", "barrier"), seconds)[1]


def monitored_barrier(group: GroupLike = None, timeout: timedelta | None = None, wait_all_ranks: bool = False) -> None:
    """The same as `barrier`, which in a checked group always names every rank that does not arrive."""
    barrier(group, timeout=timeout)


def broadcast(
    tensor: Tensor,
    src: int | None = None,
    group: GroupLike = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> MaybeHandle:
    """Copy the tensor of the global rank `src` into that of every other rank."""

    def arguments(members: Group) -> tuple[object, ...]:
        return tensor, group_rank_of(members, "DistCommBroadcast", "broadcast", "src", src, group_src), members.rank()

    return _collective("DistCommBroadcast", "broadcast", group, async_op, arguments)


def gather(
    tensor: Tensor,
    gather_list: Sequence[Tensor] | None = None,
    dst: int | None = None,
    group: GroupLike = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> MaybeHandle:
    """Fill `gather_list` on the global rank `dst`, by default 0, with every rank's tensor."""
    arguments = partial(_rooted_arguments, "DistCommGather", "gather", tensor, gather_list, "dst", dst, group_dst)
    return _collective("DistCommGather", "gather", group, async_op, arguments)


def gather_single(
    tensor: Tensor,
    gather_tensor: Tensor | None = None,
    dst: int | None = None,
    group: GroupLike = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> MaybeHandle:
    """Fill `gather_tensor` on the global rank `dst`, by default 0, with all the tensors, concatenated or stacked."""

    def plan(call: Call, members: Group) -> Collective:
        root = root_of(members, None, call.verb, "dst", dst, group_dst)
        input = _tensor(call, "tensor", tensor)
        output = _tensor(call, "gather_tensor", gather_tensor) if members.rank() == root else input
        return plan_gather_single(output, input, root, call, members)

    return _without_an_op("gather", plan, group, async_op)


def scatter(
    tensor: Tensor,
    scatter_list: Sequence[Tensor] | None = None,
    src: int | None = None,
    group: GroupLike = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> MaybeHandle:
    """Fill each rank's tensor with its item of the `scatter_list` of the global rank `src`, by default 0."""
    arguments = partial(_rooted_arguments, "DistCommScatter", "scatter", tensor, scatter_list, "src", src, group_src)
    return _collective("DistCommScatter", "scatter", group, async_op, arguments)


def all_gather(
    tensor_list: Sequence[Tensor], tensor: Tensor, group: GroupLike = None, async_op: bool = False
) -> MaybeHandle:
    """Fill `tensor_list` on every rank with every rank's tensor."""
    return _collective(
        "DistCommAllGather", "all_gather", group, async_op, lambda members: (tensor_list, tensor, members.size())
    )


def all_gather_single(
    output_tensor: Tensor, input_tensor: Tensor, group: GroupLike = None, async_op: bool = False
) -> MaybeHandle:
    """Fill `output_tensor` on every rank with every rank's tensor, concatenated or stacked."""

    def arguments(members: Group) -> tuple[object, ...]:
        return output_tensor, input_tensor, members.size()

    return _collective("DistCommAllGatherIntoTensor", "all_gather_into_tensor", group, async_op, arguments)


def all_reduce(
    tensor: Tensor, op: ReduceOpLike = c10d.ReduceOp.SUM, group: GroupLike = None, async_op: bool = False
) -> MaybeHandle:
    """Reduce a tensor across the group, in place."""

    def arguments(members: Group) -> tuple[object, ...]:
        return tensor, op_type_of(Call("DistCommAllReduce", "all_reduce", members.place), op)

    return _collective("DistCommAllReduce", "all_reduce", group, async_op, arguments)


def reduce(
    tensor: Tensor,
    dst: int | None = None,
    op: ReduceOpLike = c10d.ReduceOp.SUM,
    group: GroupLike = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> MaybeHandle:
    """Reduce a tensor across the group, into that of the global rank `dst`. The others keep their values."""

    def arguments(members: Group) -> tuple[object, ...]:
        op_type = op_type_of(Call("DistCommReduce", "reduce", members.place), op)
        return tensor, op_type, group_rank_of(members, "DistCommReduce", "reduce", "dst", dst, group_dst)

    return _collective("DistCommReduce", "reduce", group, async_op, arguments)


def reduce_scatter(
    output: Tensor,
    input_list: Sequence[Tensor],
    op: ReduceOpLike = c10d.ReduceOp.SUM,
    group: GroupLike = None,
    async_op: bool = False,
) -> MaybeHandle:
    """Reduce each item of `input_list` across the group, into the `output` of the rank with its index."""
    return _reduce_scatter("DistCommReduceScatter", "reduce_scatter", output, input_list, op, group, async_op)


def reduce_scatter_single(
    output: Tensor, input: Tensor, op: ReduceOpLike = c10d.ReduceOp.SUM, group: GroupLike = None, async_op: bool = False
) -> MaybeHandle:
    """Reduce `input` across the group, and give each rank an equal part of the result."""
    return _reduce_scatter("DistCommReduceScatterTensor", "reduce_scatter_tensor", output, input, op, group, async_op)


def all_reduce_coalesced(
    tensors: Tensor | Sequence[Tensor],
    op: ReduceOpLike = c10d.ReduceOp.SUM,
    group: GroupLike = None,
    async_op: bool = False,
) -> MaybeHandle:
    """Reduce several tensors of one dtype across the group, in place, as one collective."""

    def plan(call: Call, members: Group) -> Collective:
        listed = _list_of(Tensor, call, "tensors", [tensors] if isinstance(tensors, Tensor) else tensors)
        return plan_all_reduce_coalesced(listed, op, call, members)

    return _without_an_op("all_reduce", plan, group, async_op)


def all_gather_coalesced(
    output_tensor_lists: Sequence[Sequence[Tensor]],
    input_tensor_list: Sequence[Tensor],
    group: GroupLike = None,
    async_op: bool = False,
) -> MaybeHandle:
    """Fill each item of `output_tensor_lists` with the list of tensors of the rank with its index."""

    def plan(call: Call, members: Group) -> Collective:
        lists = _list_of(Sequence, call, "output_tensor_lists", output_tensor_lists)
        rows = [_list_of(Tensor, call, "each of output_tensor_lists", row) for row in lists]
        inputs = _list_of(Tensor, call, "input_tensor_list", input_tensor_list)
        return plan_all_gather_coalesced(rows, inputs, call, members)

    return _without_an_op("all_gather", plan, group, async_op)


def _without_an_op(verb: str, plan: Plan, group: GroupLike, async_op: bool) -> MaybeHandle:
    members, async_op = resolve(group), is_set(async_op, "async_op", verb)
    return conclude(enter(Call(None, verb, members.place), members, plan, not async_op), async_op)


def _tensor(call: Call, name: str, value: object) -> Tensor:
    if not isinstance(value, Tensor):
        raise call.error(ArgumentTypeError, f"{name} must be a Tensor, not {describe(value)}")
    return value


def _list_of(kind: type, call: Call, name: str, items: object) -> list[Any]:
    if not isinstance(items, Sequence) or not all(isinstance(item, kind) for item in items):
        raise call.error(ArgumentTypeError, f"{name} must be a list of {kind.__name__}s, not {describe(items)}")
    return list(items)


def all_to_all(
    output_tensor_list: Sequence[Tensor],
    input_tensor_list: Sequence[Tensor],
    group: GroupLike = None,
    async_op: bool = False,
) -> MaybeHandle:
    """Send each rank its item of the input list, and fill the output list with what each rank sends."""
    lists = output_tensor_list, input_tensor_list
    return _collective("DistCommAllToAll", "all_to_all", group, async_op, lambda members: lists)


def all_to_all_single(
    output: Tensor,
    input: Tensor,
    output_split_sizes: Sequence[int] | None = None,
    input_split_sizes: Sequence[int] | None = None,
    group: GroupLike = None,
    async_op: bool = False,
) -> MaybeHandle:
    """As `all_to_all`, on the rows of two tensors. With no split sizes, each rank's share is equal."""
    sizes = [() if rows is None else rows for rows in (output_split_sizes, input_split_sizes)]
    arguments = output, input, *sizes
    return _collective("DistCommAllToAllSingle", "all_to_all_single", group, async_op, lambda members: arguments)


@dataclasses.dataclass(frozen=True)
class P2POp:
    """An `isend` or `irecv` and its arguments, for `batch_isend_irecv`."""

    op: Callable[..., Handle]
    tensor: Tensor
    peer: int | None = None
    group: GroupLike = None
    tag: int = 0
    group_peer: int | None = None

    def __post_init__(self) -> None:
        if self.op is not isend and self.op is not irecv:
            raise ArgumentValueError(f"P2POp: op must be pyboost.distributed's isend or irecv, not {describe(self.op)}")


def batch_isend_irecv(p2p_op_list: Sequence[P2POp]) -> list[Handle]:
    """Start several sends and receives, in order."""
    if not isinstance(p2p_op_list, Sequence) or not all(isinstance(item, P2POp) for item in p2p_op_list):
        raise ArgumentTypeError(f"batch_isend_irecv takes a list of P2POp, not {describe(p2p_op_list)}")
    return [item.op(item.tensor, item.peer, item.group, item.tag, item.group_peer) for item in p2p_op_list]


def _reduce_scatter(
    name: str, verb: str, output: Tensor, input: object, op: ReduceOpLike, group: GroupLike, async_op: bool
) -> MaybeHandle:
    def arguments(members: Group) -> tuple[object, ...]:
        return output, input, members.size(), op_type_of(Call(name, verb, members.place), op)

    return _collective(name, verb, group, async_op, arguments)


def _collective(
    op: str, verb: str, group: GroupLike, async_op: bool, arguments: Callable[[Group], tuple[object, ...]]
) -> MaybeHandle:
    members = resolve(group)
    try:
        return OPS[op].call(*arguments(members), members.name, is_set(async_op, "async_op", op))[1]
    except (ArgumentTypeError, ArgumentValueError) as error:
        members.excuse(verb, error)  # The call may have been refused before it reached the op.
        raise


def group_rank_of(
    group: Group, op: str | None, verb: str, name: str, rank: object, group_rank: object, tag: int | None = None
) -> int:
    """The group rank that `dst` or `group_dst` stands for; `name` says whether it is dst or src."""
    if type(rank) is int and group_rank is None and (peer := group.group_ranks.get(rank)) is not None:
        return peer
    call = Call(op, verb, group.place, None, tag if isinstance(tag, int) else None)
    if (rank is None) == (group_rank is None):
        raise call.error(ArgumentValueError, f"give exactly one of {name} and group_{name}")
    try:
        number = as_int(rank, name) if group_rank is None else as_int(group_rank, f"group_{name}")
    except ArgumentTypeError as error:
        raise call.error(ArgumentTypeError, str(error)) from None
    if group_rank is not None:
        return number
    if number not in group.group_ranks:
        cause = f"{name} is {number}, which is not in the group: its ranks are {describe(list(group.ranks))}"
        raise call._replace(peer=number).error(ArgumentValueError, cause)
    return group.group_ranks[number]


def root_of(group: Group, op: str | None, verb: str, name: str, rank: int | None, group_rank: int | None) -> int:
    """As `group_rank_of`, where the global rank 0 is meant if neither is given."""
    return group_rank_of(group, op, verb, name, 0 if rank is None and group_rank is None else rank, group_rank)


def _rooted_arguments(
    op: str,
    verb: str,
    tensor: Tensor,
    items: Sequence[Tensor] | None,
    role: str,
    rank: int | None,
    group_rank: int | None,
    members: Group,
) -> tuple[object, ...]:
    """The arguments of gather's and scatter's ops."""
    root = root_of(members, op, verb, role, rank, group_rank)
    return (
        tensor,
        _roots_list(Call(op, verb, members.place), members, root, items),
        members.size(),
        root,
        members.rank(),
    )


def _roots_list(call: Call, group: Group, root: int, tensors: Sequence[Tensor] | None) -> Sequence[Tensor]:
    if tensors is None:
        return ()
    if group.rank() != root and 0 <= root < group.size() and tensors not in ([], ()):
        cause = f"{call.verb}_list belongs on rank {group.ranks[root]} only; pass None on the others"
        raise call.error(ArgumentValueError, cause)
    return tensors
