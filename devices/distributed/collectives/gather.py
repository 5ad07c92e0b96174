"""From all ranks to one, or to all: gather and all_gather. Data moves as bytes, so every dtype does."""

from collections.abc import Sequence
from functools import partial

import torch.distributed as c10d
from torch import Tensor

from ..checks.arguments import (
    check_disjoint,
    check_input,
    check_list,
    check_output,
    check_pairs,
    check_root,
    check_whole,
)
from ..checks.signature import Signature, types_of
from ..errors import Call
from ..members import Members
from ..staging import as_bytes, deliver, deliver_all, host_empty, landing
from .collective import Collective, Executor, Steps, plan_coalesced


def plan_gather(parts: Sequence[Tensor], input: Tensor, root: int, call: Call, group: Members) -> Collective:
    check_root(call, group, "dst", root)
    check_input(call, input)
    is_root = group.rank == root
    outputs = parts if is_root else []
    if is_root:
        check_list(call, group, "gather_list", parts, input, written=True)

    def steps(gloo: c10d.ProcessGroup, staged: list[Tensor]) -> Steps:
        landed = [landing(output) for output in outputs]
        options = c10d.GatherOptions()
        options.rootRank = root
        yield gloo.gather([[as_bytes(part) for part in landed]] * is_root, [as_bytes(staged[0])], options)
        deliver_all(outputs, landed)

    signature = Signature("gather", types_of(input), target=group.ranks[root])
    return Collective(signature, Executor([input], outputs, steps))


def plan_gather_single(output: Tensor, input: Tensor, root: int, call: Call, group: Members) -> Collective:
    if group.rank != root:
        return plan_gather([], input, root, call, group)
    check_input(call, input, "the input")
    check_output(call, output, "the output")
    check_whole(call, group, "the output", output, input)
    landed = host_empty(output)
    gather = plan_gather(landed.view(group.size, *input.shape).unbind(), input, root, call, group)

    def steps(gloo: c10d.ProcessGroup, staged: list[Tensor]) -> Steps:
        yield from gather.executor.steps(gloo, staged)
        deliver(output, landed)

    return Collective(gather.signature, Executor([input], [output], steps))


def plan_all_gather(parts: Sequence[Tensor], input: Tensor, call: Call, group: Members) -> Collective:
    check_input(call, input)
    check_list(call, group, "gather_list", parts, input, written=True)

    def steps(gloo: c10d.ProcessGroup, staged: list[Tensor]) -> Steps:
        landed = [landing(part) for part in parts]
        yield gloo.allgather([[as_bytes(part) for part in landed]], [as_bytes(staged[0])])
        deliver_all(parts, landed)

    return Collective(Signature("all_gather", types_of(input)), Executor([input], parts, steps))


def plan_all_gather_coalesced(
    rows: Sequence[Sequence[Tensor]], inputs: Sequence[Tensor], call: Call, group: Members
) -> Collective:
    """Each rank has a row of outputs, with one item for each input."""
    for row in rows or [()]:
        check_pairs(call, row, inputs)
    plans = [partial(plan_all_gather, [row[index] for row in rows], input) for index, input in enumerate(inputs)]
    collective = plan_coalesced(plans, call, group)
    check_disjoint(call, collective.executor.outputs, "output_tensor_lists")
    return collective


def plan_all_gather_single(output: Tensor, input: Tensor, call: Call, group: Members) -> Collective:
    check_input(call, input, "the input")
    check_output(call, output, "the output")
    check_whole(call, group, "the output", output, input)

    def steps(gloo: c10d.ProcessGroup, staged: list[Tensor]) -> Steps:
        landed = landing(output)
        parts = as_bytes(landed).view(group.size, input.nbytes).unbind()
        yield gloo.allgather([list(parts)], [as_bytes(staged[0])])
        deliver(output, landed)

    # For gloo this is one collective with all_gather, so ranks may mix the two.
    return Collective(Signature("all_gather", types_of(input)), Executor([input], [output], steps))
