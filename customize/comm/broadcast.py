"""DistCommBroadcast and DistCommScatter: from one rank to all. Data moves as bytes, so every dtype does."""

import torch.distributed as c10d
from torch import Tensor

from ...devices.gloo.errors import Call
from ...devices.gloo.group import Collective, Group
from ...devices.gloo.handle import Handle
from ...devices.gloo.tensors import as_bytes, check_input, check_output, deliver, host_empty, landing, outgoing
from ...dispatcher import OpRunner, register
from .common import check_list, check_root, check_size, conclude, contents, enter


@register("DistCommBroadcast", device="*")
def broadcast(
    op: OpRunner, input: Tensor, src: int, rank_id: int, group: str, async_op: bool
) -> tuple[Tensor, Handle | None]:
    def prepare(call: Call, members: Group) -> Collective:
        check_root(call, members, "src", src, rank_id)
        is_root = rank_id == src
        (check_input if is_root else check_output)(call, input)
        staged = outgoing(input, blocking=not async_op) if is_root else landing(input)
        buffers = [as_bytes(staged)]
        options = c10d.BroadcastOptions()
        options.rootRank = src
        return Collective(
            f"broadcast of {contents(input)} from rank {members.ranks[src]}",
            lambda gloo: gloo.broadcast(buffers, options),
            lambda: None if is_root else deliver(input, staged),
        )

    return input, conclude(enter(op, "broadcast", group, prepare), async_op)


@register("DistCommScatter", device="*")
def scatter(
    op: OpRunner,
    other: Tensor,
    scatter_list: tuple[Tensor, ...],
    rank_size: int,
    src: int,
    rank_id: int,
    group: str,
    async_op: bool,
) -> tuple[Tensor, Handle | None]:
    def prepare(call: Call, members: Group) -> Collective:
        check_size(call, members, rank_size)
        check_root(call, members, "src", src, rank_id)
        check_output(call, other)
        is_root = rank_id == src
        if is_root:
            check_list(call, members, "scatter_list", scatter_list, other)
        # The root's output may be one of its inputs, which gloo could overwrite before it has left.
        landed = host_empty(other) if is_root else landing(other)
        items = [outgoing(item, blocking=not async_op) for item in scatter_list] if is_root else []
        inputs = [[as_bytes(item) for item in items]] if is_root else []
        outputs = [as_bytes(landed)]
        options = c10d.ScatterOptions()
        options.rootRank = src
        return Collective(
            f"scatter of {contents(other)} from rank {members.ranks[src]}",
            lambda gloo: gloo.scatter(outputs, inputs, options),
            lambda: deliver(other, landed),
        )

    return other, conclude(enter(op, "scatter", group, prepare), async_op)
