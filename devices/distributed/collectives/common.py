"""What the collectives share: how several become one, and the checks of ranks and lists."""

from collections.abc import Sequence
from itertools import islice

import torch.distributed as c10d
from torch import Tensor

from ....dispatcher import ArgumentValueError
from ..errors import Call
from ..group import CheckedGroup, Plan
from ..tensors import check_disjoint, check_input, check_output, label
from .collective import Collective, Steps


def plan_coalesced(plans: Sequence[Plan], call: Call, group: CheckedGroup) -> Collective:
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


def contents(*tensors: Tensor) -> str:
    return ", ".join([label(tensor).decode() for tensor in tensors])


def check_root(call: Call, group: CheckedGroup, name: str, root: int) -> None:
    if not 0 <= root < group.size:
        raise call.error(ArgumentValueError, f"{name} is {root}, which is out of range: {group.extent()}")


def check_list(
    call: Call, group: CheckedGroup, name: str, tensors: Sequence[Tensor], like: Tensor | None, *, written: bool = False
) -> None:
    """A list must have one tensor for each rank, all of the dtype and shape of `like` if that is given."""
    if len(tensors) != group.size:
        cause = f"{name} has {len(tensors)} tensor(s), but the group's size is {group.size}"
        raise call.error(ArgumentValueError, cause)
    for index, tensor in enumerate(tensors):
        (check_output if written else check_input)(call, tensor, f"{name}[{index}]")
        if like is not None and label(tensor) != label(like):
            cause = f"{name}[{index}] is {contents(tensor)}, but the tensor is {contents(like)}"
            raise call.error(ArgumentValueError, cause)
    if written:
        check_disjoint(call, tensors, name)


def check_pairs(call: Call, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
    if not inputs or len(outputs) != len(inputs):
        raise call.error(ArgumentValueError, f"there are {len(inputs)} input(s) and {len(outputs)} output(s)")


def check_whole(call: Call, group: CheckedGroup, name: str, whole: Tensor, part: Tensor) -> None:
    """`whole` must hold one `part` for each rank, be they concatenated or stacked."""
    if whole.dtype != part.dtype or whole.numel() != group.size * part.numel():
        cause = f"{name} is {contents(whole)}, but must hold {group.size} times {contents(part)}"
        raise call.error(ArgumentValueError, cause)
