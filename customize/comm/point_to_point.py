"""The ops that send and receive."""

import torch.distributed as c10d
from torch import Tensor

from ...devices.distributed.backend import with_eager_sends
from ...devices.distributed.work import conclude
from ...devices.distributed.world import resolve
from ...dispatcher import OpRunner, register

Result = tuple[Tensor, c10d.Work | None]


@with_eager_sends
def _send(group: str, input: Tensor, dst: int, tag: int) -> c10d.Work:
    work: c10d.Work = resolve(group).send([input], dst, tag)
    return work


@register("DistCommIsend", device="*")
def isend(op: OpRunner, input: Tensor, dst: int, group: str, tag: int, async_op: bool) -> Result:
    return input, conclude(_send(group, input, dst, tag), async_op)


@register("DistCommIrecv", device="*")
def irecv(op: OpRunner, input: Tensor, tag: int, src: int | None, group: str, async_op: bool) -> Result:
    members = resolve(group)
    work = members.recv_anysource([input], tag) if src is None else members.recv([input], src, tag)
    return input, conclude(work, async_op)
