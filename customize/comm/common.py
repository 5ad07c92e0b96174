"""What the collectives share: how one is entered, and the checks of ranks and lists."""

from collections.abc import Callable, Sequence
from itertools import islice

import torch.distributed as c10d
from torch import Tensor

from ...devices.gloo import registry, streams
from ...devices.gloo.errors import Call
from ...devices.gloo.group import Collective, Group, Steps
from ...devices.gloo.handle import Handle, complete
from ...devices.gloo.tensors import check_apart, check_input, check_output, signature
from ...dispatcher import ArgumentValueError, OpRunner

Plan = Callable[[Call, Group], Collective]


def enter(call: Call, group: Group, plan: Plan, blocking: bool, timeout: float = 0.0) -> Handle:
    """Start a collective. If this rank's arguments are bad, the others hear of it and raise too."""
    group.check_envelope(call)
    try:
        collective = plan(call, group)
        if events := streams.record([*collective.inputs, *collective.outputs]):
            collective = collective._replace(events=events)
    except Exception as caught:
        error = call.wrap(caught)
        group.excuse(call.verb, error)
        raise error from error.__cause__
    return group.run(call, collective, blocking, timeout)


def plan_coalesced(plans: Sequence[Plan], call: Call, group: Group) -> Collective:
    """Several collectives as one, which the ranks agree on at once."""
    parts = [plan(call, group) for plan in plans]

    def steps(gloo: c10d.ProcessGroup, staged: list[Tensor]) -> Steps:
        remaining = iter(staged)
        running = [part.steps(gloo, list(islice(remaining, len(part.inputs)))) for part in parts]
        started = [next(works) for works in running]
        for first, rest in zip(started, running, strict=True):
            yield first
            yield from rest

    inputs = [tensor for part in parts for tensor in part.inputs]
    outputs = [tensor for part in parts for tensor in part.outputs]
    return Collective(" and ".join(part.description for part in parts), inputs, outputs, steps)


def run_op(
    op: OpRunner,
    verb: str,
    name: str,
    async_op: bool,
    plan: Plan,
    rank_size: int | None = None,
    rank_id: int | None = None,
) -> Handle | None:
    """The body of an op. Its caller may state the group's size and its own rank, and must be right."""

    def checked_plan(call: Call, group: Group) -> Collective:
        if rank_size not in (None, group.size()):
            raise call.error(ArgumentValueError, f"rank_size is {rank_size}, but the group's size is {group.size()}")
        if rank_id not in (None, group.rank()):
            cause = f"rank_id is {rank_id}, but this process is rank {group.rank()} of the group"
            raise call.error(ArgumentValueError, cause)
        return plan(call, group)

    group = registry.find(name)
    return conclude(enter(Call(op.name, verb, group.place), group, checked_plan, not async_op), async_op)


def conclude(handle: Handle, async_op: bool) -> Handle | None:
    """The blocking form of an op waits, and has no handle."""
    if async_op:
        return handle
    complete(handle)
    return None


def contents(*tensors: Tensor) -> str:
    return ", ".join([signature(tensor).decode() for tensor in tensors])


def check_root(call: Call, group: Group, name: str, root: int) -> None:
    if not 0 <= root < group.size():
        raise call.error(ArgumentValueError, f"{name} is {root}, which is out of range: {group.extent()}")


def check_list(
    call: Call, group: Group, name: str, tensors: Sequence[Tensor], like: Tensor | None, *, written: bool = False
) -> None:
    """A list must have one tensor for each rank, all of the dtype and shape of `like` if that is given."""
    if len(tensors) != group.size():
        cause = f"{name} has {len(tensors)} tensor(s), but the group's size is {group.size()}"
        raise call.error(ArgumentValueError, cause)
    for index, tensor in enumerate(tensors):
        (check_output if written else check_input)(call, tensor, f"{name}[{index}]")
        if like is not None and signature(tensor) != signature(like):
            cause = f"{name}[{index}] is {contents(tensor)}, but the tensor is {contents(like)}"
            raise call.error(ArgumentValueError, cause)
    if written:
        check_apart(call, tensors, name)


def check_pairs(call: Call, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
    if not inputs or len(outputs) != len(inputs):
        raise call.error(ArgumentValueError, f"there are {len(inputs)} input(s) and {len(outputs)} output(s)")


def check_whole(call: Call, group: Group, name: str, whole: Tensor, part: Tensor) -> None:
    """`whole` must hold one `part` for each rank, be they concatenated or stacked."""
    if whole.dtype != part.dtype or whole.numel() != group.size() * part.numel():
        cause = f"{name} is {contents(whole)}, but must hold {group.size()} times {contents(part)}"
        raise call.error(ArgumentValueError, cause)
