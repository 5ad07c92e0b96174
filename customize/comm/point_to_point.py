"""DistCommIsend and DistCommIrecv. Every Python call here shows in a small message's round trip."""

from torch import Tensor

from ...devices.gloo.handle import Handle, complete
from ...devices.gloo.registry import address
from ...devices.gloo.tensors import check_input, check_output, host_copy
from ...dispatcher import OpRunner, register


@register("DistCommIsend", device="*")
def isend(op: OpRunner, input: Tensor, dst: int, group: str, tag: int, async_op: bool) -> tuple[Tensor, Handle | None]:
    members, call = address(group, "DistCommIsend", "isend" if async_op else "send", dst, tag)
    if check_input(call, input):
        handle = members.send(call, input, dst, tag, not async_op)
    else:
        handle = members.send(call, host_copy(input), dst, tag, True)
    if async_op:
        return input, handle
    complete(handle)
    return input, None


@register("DistCommIrecv", device="*")
def irecv(
    op: OpRunner, input: Tensor, tag: int, src: int | None, group: str, async_op: bool
) -> tuple[Tensor, Handle | None]:
    members, call = address(group, "DistCommIrecv", "irecv" if async_op else "recv", src, tag)
    dense = check_input(call, input)
    if not dense or input.requires_grad:
        check_output(call, input)
    handle = members.receive(call, input, dense, src, tag)
    if async_op:
        return input, handle
    complete(handle)
    return input, None
