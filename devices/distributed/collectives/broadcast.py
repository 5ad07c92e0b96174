"""From one rank to all: broadcast and scatter. Data moves as bytes, so every dtype does."""

from collections.abc import Sequence

import torch.distributed as c10d
from torch import Tensor

from ..checks.arguments import check_input, check_list, check_output, check_root
from ..checks.signature import Signature, types_of
from ..errors import Call
from ..members import Members
from ..staging import as_bytes, deliver, landing
from .collective import Collective, Executor, Steps


def plan_broadcast(tensor: Tensor, root: int, call: Call, group: Members) -> Collective:
    check_root(call, group, "src", root)
    is_root = group.rank == root
    (check_input if is_root else check_output)(call, tensor)

    def steps(gloo: c10d.ProcessGroup, staged: list[Tensor]) -> Steps:
        buffer = staged[0] if is_root else landing(tensor)
        options = c10d.BroadcastOptions()
        options.rootRank = root
        yield gloo.broadcast([as_bytes(buffer)], options)
        if not is_root:
            deliver(tensor, buffer)

    signature = Signature("broadcast", types_of(tensor), source=group.ranks[root])
    return Collective(signature, Executor([tensor] * is_root, [tensor] * (not is_root), steps))


def plan_scatter(output: Tensor, parts: Sequence[Tensor], root: int, call: Call, group: Members) -> Collective:
    check_root(call, group, "src", root)
    check_output(call, output)
    is_root = group.rank == root
    if is_root:
        check_list(call, group, "scatter_list", parts, output)

    def steps(gloo: c10d.ProcessGroup, staged: list[Tensor]) -> Steps:
        landed = landing(output)
        options = c10d.ScatterOptions()
        options.rootRank = root
        yield gloo.scatter([as_bytes(landed)], [[as_bytes(part) for part in staged]] * is_root, options)
        deliver(output, landed)

    signature = Signature("scatter", types_of(output), source=group.ranks[root])
    return Collective(signature, Executor(parts if is_root else [], [output], steps))
