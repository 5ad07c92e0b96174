"""Sends and receives. Every Python call here shows in a small message's round trip."""

from torch import Tensor

from ...devices.gloo.errors import Call
from ...devices.gloo.group import Group
from ...devices.gloo.handle import Handle, complete
from ...devices.gloo.registry import address
from ...devices.gloo.tensors import check_input, check_output, host_copy
from ...dispatcher import OpRunner, register


@register("DistCommIsend", device="*")
def isend(op: OpRunner, input: Tensor, dst: int, group: str, tag: int, async_op: bool) -> tuple[Tensor, Handle | None]:
    members, call = address(group, "DistCommIsend", "isend" if async_op else "send", dst, tag)
    handle = start_send(call, members, input, dst, tag, not async_op)
    if async_op:
        return input, handle
    complete(handle)
    return input, None


@register("DistCommIrecv", device="*")
def irecv(
    op: OpRunner, input: Tensor, tag: int, src: int | None, group: str, async_op: bool
) -> tuple[Tensor, Handle | None]:
    members, call = address(group, "DistCommIrecv", "irecv" if async_op else "recv", src, tag)
    handle = start_receive(call, members, input, src, tag)
    if async_op:
        return input, handle
    complete(handle)
    return input, None


def start_send(call: Call, group: Group, tensor: Tensor, peer: int, tag: int, blocking: bool) -> Handle:
    if check_input(call, tensor):
        return group.send(call, tensor, peer, tag, blocking)
    return group.send(call, host_copy(tensor), peer, tag, True)


def start_receive(call: Call, group: Group, tensor: Tensor, peer: int | None, tag: int) -> Handle:
    dense = check_input(call, tensor)
    if not dense or tensor.requires_grad:
        check_output(call, tensor)
    return group.receive(call, tensor, dense, peer, tag)
