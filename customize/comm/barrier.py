"""DistCommBarrier."""

import torch
from torch import Tensor

from ...devices.gloo import registry
from ...devices.gloo.errors import Call
from ...devices.gloo.handle import Handle, to_seconds
from ...dispatcher import OpRunner, register
from .common import conclude


@register("DistCommBarrier", device="*")
def barrier(op: OpRunner, group: str, async_op: bool, timeout: float) -> tuple[Tensor, Handle | None]:
    members = registry.find(group)
    call = Call(op.name, "barrier", members.place)
    members.check_envelope(call)
    return torch.empty(0, device="cpu"), conclude(members.barrier(call, timeout=to_seconds(timeout, call)), async_op)
