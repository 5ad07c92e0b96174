"""DistCommIsend and DistCommIrecv."""

from torch import Tensor

from ...devices.gloo import registry
from ...devices.gloo.errors import Call
from ...devices.gloo.handle import Handle
from ...devices.gloo.tensors import check_input, check_output
from ...dispatcher import OpRunner, register
from .common import conclude


@register("DistCommIsend", device="*")
def isend(op: OpRunner, input: Tensor, dst: int, group: str, tag: int, async_op: bool) -> tuple[Tensor, Handle | None]:
    members = registry.find(group)
    call = members.address(op.name, "isend" if async_op else "send", dst, tag)
    check_input(call, input)
    return input, conclude(members.send(call, input, dst, tag, not async_op), async_op)


@register("DistCommIrecv", device="*")
def irecv(
    op: OpRunner, input: Tensor, tag: int, src: int | None, group: str, async_op: bool
) -> tuple[Tensor, Handle | None]:
    members, verb = registry.find(group), "irecv" if async_op else "recv"
    if src is None:
        call = Call(op.name, verb, members.place, "any", tag)
        members.check_envelope(call)
    else:
        call = members.address(op.name, verb, src, tag)
    check_output(call, input)
    return input, conclude(members.receive(call, input, src, tag), async_op)
