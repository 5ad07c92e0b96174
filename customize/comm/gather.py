"""DistCommGather and DistCommAllGather: from all ranks into a list. Data moves as bytes."""

from collections.abc import Sequence

import torch.distributed as c10d
from torch import Tensor

from ...devices.gloo.errors import Call
from ...devices.gloo.group import Collective, Group
from ...devices.gloo.handle import Handle
from ...devices.gloo.tensors import as_bytes, check_apart, check_input, check_output, deliver, landing, outgoing
from ...dispatcher import OpRunner, register
from .common import check_list, check_root, check_size, conclude, contents, enter


@register("DistCommGather", device="*")
def gather(
    op: OpRunner,
    input: Tensor,
    gather_list: tuple[Tensor, ...],
    rank_size: int,
    dst: int,
    rank_id: int,
    group: str,
    async_op: bool,
) -> tuple[tuple[Tensor, ...], Handle | None]:
    def prepare(call: Call, members: Group) -> Collective:
        check_size(call, members, rank_size)
        check_root(call, members, "dst", dst, rank_id)
        check_input(call, input)
        landings = _landings(call, members, gather_list, input) if rank_id == dst else []
        inputs = [as_bytes(outgoing(input, blocking=not async_op))]
        outputs = [[as_bytes(landed) for _, landed in landings]] if landings else []
        options = c10d.GatherOptions()
        options.rootRank = dst
        return Collective(
            f"gather of {contents(input)} to rank {members.ranks[dst]}",
            lambda gloo: gloo.gather(outputs, inputs, options),
            lambda: _deliver_all(landings),
        )

    return gather_list, conclude(enter(op, "gather", group, prepare), async_op)


@register("DistCommAllGather", device="*")
def all_gather(
    op: OpRunner, gather_list: tuple[Tensor, ...], input: Tensor, rank_size: int, group: str, async_op: bool
) -> tuple[tuple[Tensor, ...], Handle | None]:
    def prepare(call: Call, members: Group) -> Collective:
        check_size(call, members, rank_size)
        check_input(call, input)
        landings = _landings(call, members, gather_list, input)
        inputs = [as_bytes(outgoing(input, blocking=not async_op))]
        outputs = [[as_bytes(landed) for _, landed in landings]]
        return Collective(
            f"all_gather of {contents(input)}",
            lambda gloo: gloo.allgather(outputs, inputs),
            lambda: _deliver_all(landings),
        )

    return gather_list, conclude(enter(op, "all_gather", group, prepare), async_op)


def _landings(call: Call, group: Group, tensors: Sequence[Tensor], like: Tensor) -> list[tuple[Tensor, Tensor]]:
    check_list(call, group, "gather_list", tensors, like, check_output)
    check_apart(call, tensors, "gather_list")
    return [(tensor, landing(tensor)) for tensor in tensors]


def _deliver_all(landings: list[tuple[Tensor, Tensor]]) -> None:
    for tensor, landed in landings:
        deliver(tensor, landed)
