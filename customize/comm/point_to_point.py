"""The ops that send and receive."""

import torch.distributed as c10d
from torch import Tensor

from ...devices.distributed.work import conclude
from ...devices.distributed.world import resolve
from ...dispatcher import OpRunner, register

Result = tuple[Tensor, c10d.Work | None]


@register("DistCommIsend", device="*")
def isend(op: OpRunner, input: Tensor, dst: int, group: str, tag: int, async_op: bool) -> Result:
    work = resolve(group).send([input], dst, tag)
    return input, conclude(work, async_op)


@register("DistCommIrecv", device="*")
def irecv(op: OpRunner, input: Tensor, tag: int, src: int | None, group: str, async_op: bool) -> Result:
    members = resolve(group)
    work = members.recv_anysource([input], tag) if src is None else members.recv([input], src, tag)
    return input, conclude(work, async_op)
