"""What the comm ops share: how a collective is entered, and the checks of ranks and lists."""

from collections.abc import Callable, Sequence

from torch import Tensor

from ...devices.gloo import registry
from ...devices.gloo.errors import Call
from ...devices.gloo.group import Collective, Group
from ...devices.gloo.handle import Handle, complete
from ...devices.gloo.tensors import check_input, signature
from ...dispatcher import ArgumentValueError, OpRunner


def conclude(handle: Handle, async_op: bool) -> Handle | None:
    """The blocking form of an op waits, and has no handle."""
    if async_op:
        return handle
    complete(handle)
    return None


def enter(op: OpRunner, verb: str, name: str, prepare: Callable[[Call, Group], Collective]) -> Handle:
    """Start a collective. If this rank's arguments are bad, the others hear of it and raise too."""
    group = registry.find(name)
    call = Call(op.name, verb, group.place)
    group.check_envelope(call)
    try:
        collective = prepare(call, group)
    except Exception as caught:
        error = call.wrap(caught)
        group.excuse(verb, error)
        raise error from error.__cause__
    return group.run(call, collective)


def contents(tensor: Tensor) -> str:
    return signature(tensor).decode()


def check_root(call: Call, group: Group, name: str, root: int, rank_id: int) -> None:
    if not 0 <= root < group.size():
        raise call.error(ArgumentValueError, f"{name} is {root}, which is out of range: {group.extent()}")
    if rank_id != group.rank():
        cause = f"rank_id is {rank_id}, but this process is rank {group.rank()} of the group"
        raise call.error(ArgumentValueError, cause)


def check_size(call: Call, group: Group, rank_size: int) -> None:
    if rank_size != group.size():
        raise call.error(ArgumentValueError, f"rank_size is {rank_size}, but the group's size is {group.size()}")


def check_list(
    call: Call,
    group: Group,
    name: str,
    tensors: Sequence[Tensor],
    like: Tensor,
    check: Callable[[Call, Tensor, str], object] = check_input,
) -> None:
    """A list must have one tensor for each rank, all of the dtype and shape of this rank's own."""
    if len(tensors) != group.size():
        cause = f"{name} has {len(tensors)} tensor(s), but the group's size is {group.size()}"
        raise call.error(ArgumentValueError, cause)
    for index, tensor in enumerate(tensors):
        check(call, tensor, f"{name}[{index}]")
        if signature(tensor) != signature(like):
            cause = f"{name}[{index}] is {contents(tensor)}, but the tensor is {contents(like)}"
            raise call.error(ArgumentValueError, cause)
