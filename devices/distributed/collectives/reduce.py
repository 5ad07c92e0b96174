"""The collectives that reduce: all_reduce, reduce and reduce_scatter.

Each hands gloo the buffers that torch's own would, so that floats are summed in the same order.
"""

from collections.abc import Sequence

import torch
import torch.distributed as c10d
from torch import Tensor

from ....dispatcher import ArgumentTypeError, ArgumentValueError
from ..checks.arguments import check_disjoint, check_input, check_list, check_output, check_root, check_whole, contents
from ..checks.signature import Signature, TensorType, types_of
from ..errors import Call
from ..members import Members
from ..staging import deliver, deliver_all, host_copy, is_packed, landing, memory_of
from .collective import Collective, Executor, Inline, Steps
from .reduction import Reduction, op_type_of, reduction_of

INLINE = 512 * 1024  # Up to this many bytes from all the ranks together, copies cost less than gloo's collective.


def plan_all_reduce(tensor: Tensor, op: object, call: Call, group: Members) -> Collective:
    check_output(call, tensor)
    reduction = reduction_of(call, group, tensor.dtype, op)

    def steps(gloo: c10d.ProcessGroup, staged: list[Tensor]) -> Steps:
        buffer = _in_place(tensor, reduction)
        yield from reduction.steps(gloo, [buffer])
        deliver(tensor, buffer)

    def pack() -> bytes:
        buffer = _in_place(tensor, reduction)  # Named, as it must outlive the view.
        return bytes(memory_of(buffer))

    def combine(packed: list[bytes]) -> None:
        result = reduction.fold([torch.frombuffer(bytearray(part), dtype=reduction.dtype) for part in packed])
        deliver(tensor, result if tensor.ndim == 1 else result.view(tensor.shape))

    is_small = tensor.numel() * reduction.dtype.itemsize * group.size <= INLINE
    inline = Inline(pack, combine) if is_small and not reduction.depends_on_order() else None
    return Collective(_signature("all_reduce", reduction, tensor), Executor([], [tensor], steps, inline))


def plan_all_reduce_into(output: Tensor, input: Tensor, op: object, call: Call, group: Members) -> Collective:
    check_input(call, input)
    reduction = reduction_of(call, group, input.dtype, op)

    def steps(gloo: c10d.ProcessGroup, staged: list[Tensor]) -> Steps:
        buffer = _scratch(staged[0], input, reduction)
        yield from reduction.steps(gloo, [buffer])
        deliver(output, buffer)

    return Collective(_signature("all_reduce", reduction, input), Executor([input], [output], steps))


def plan_all_reduce_coalesced(tensors: Sequence[Tensor], op: object, call: Call, group: Members) -> Collective:
    if len({tensor.dtype for tensor in tensors}) != 1:
        raise call.error(ArgumentTypeError, f"it takes one or more tensors of one dtype, not [{contents(*tensors)}]")
    for index, tensor in enumerate(tensors):
        check_output(call, tensor, f"tensors[{index}]")
    check_disjoint(call, tensors, "the list")
    reduction = reduction_of(call, group, tensors[0].dtype, op)

    def steps(gloo: c10d.ProcessGroup, staged: list[Tensor]) -> Steps:
        flat = torch.cat([host_copy(tensor, reduction.dtype).view(-1) for tensor in tensors])
        yield from reduction.steps(gloo, [flat])
        parts = flat.split([tensor.numel() for tensor in tensors])
        deliver_all(tensors, [part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)])

    return Collective(_signature("all_reduce", reduction, *tensors), Executor([], tensors, steps))


def plan_sparse_all_reduce(tensor: Tensor, op: object, call: Call, group: Members) -> Collective:
    """For the gradients of sparse embeddings. The ranks' numbers of entries may differ."""
    if (op_type := op_type_of(call, op)) != "sum":
        raise call.error(ArgumentTypeError, f"{op_type} is not defined for a sparse tensor, only sum")

    def steps(gloo: c10d.ProcessGroup, staged: list[Tensor]) -> Steps:
        buffer = tensor.detach().to("cpu", copy=True)
        yield gloo.allreduce([buffer])
        deliver(tensor, buffer)

    sparse = TensorType(str(tensor.dtype), tuple(tensor.shape), tensor.sparse_dim())
    return Collective(Signature("all_reduce", (sparse,), "sum"), Executor([], [tensor], steps))


def plan_reduce(tensor: Tensor, op: object, root: int, call: Call, group: Members) -> Collective:
    check_root(call, group, "dst", root)
    is_root = group.rank == root
    (check_output if is_root else check_input)(call, tensor)
    reduction = reduction_of(call, group, tensor.dtype, op)

    def steps(gloo: c10d.ProcessGroup, staged: list[Tensor]) -> Steps:
        # Gloo leaves partial results in the buffers of the other ranks.
        buffer = _in_place(tensor, reduction) if is_root else host_copy(staged[0], reduction.dtype)
        yield from reduction.steps(gloo, [buffer], root)
        if is_root:
            deliver(tensor, buffer)

    signature = Signature("reduce", types_of(tensor), reduction.op_type, target=group.ranks[root])
    return Collective(signature, Executor([tensor] * (not is_root), [tensor] * is_root, steps))


def plan_reduce_scatter(output: Tensor, parts: Sequence[Tensor], op: object, call: Call, group: Members) -> Collective:
    """The parts may differ in shape from one another, but not from rank to rank."""
    check_output(call, output, "the output")
    check_list(call, group, "input_list", parts, None)
    if {part.dtype for part in parts} != {output.dtype} or parts[group.rank].shape != output.shape:
        cause = f"the output is {contents(output)}, which is not this rank's part of [{contents(*parts)}]"
        raise call.error(ArgumentValueError, cause)
    reduction = reduction_of(call, group, output.dtype, op)

    def steps(gloo: c10d.ProcessGroup, staged: list[Tensor]) -> Steps:
        buffers = [_scratch(part, given, reduction) for part, given in zip(staged, parts, strict=True)]
        yield from reduction.steps(gloo, buffers)
        deliver(output, buffers[group.rank])

    return Collective(_signature("reduce_scatter", reduction, *parts), Executor(parts, [output], steps))


def plan_reduce_scatter_single(output: Tensor, input: Tensor, op: object, call: Call, group: Members) -> Collective:
    check_input(call, input, "the input")
    check_output(call, output, "the output")
    check_whole(call, group, "the input", input, output)
    reduction = reduction_of(call, group, output.dtype, op)

    def steps(gloo: c10d.ProcessGroup, staged: list[Tensor]) -> Steps:
        buffer = _scratch(staged[0], input, reduction)
        yield from reduction.steps(gloo, [buffer])
        deliver(output, buffer.view(group.size, *output.shape)[group.rank])

    return Collective(_signature("reduce_scatter_tensor", reduction, input), Executor([input], [output], steps))


def _signature(verb: str, reduction: Reduction, *tensors: Tensor) -> Signature:
    return Signature(verb, types_of(*tensors), reduction.op_type)


def _in_place(tensor: Tensor, reduction: Reduction) -> Tensor:
    """A buffer with the tensor's values, for a result that replaces them: the tensor itself, if it will do."""
    return (
        landing(tensor) if tensor.dtype == reduction.dtype and is_packed(tensor) else host_copy(tensor, reduction.dtype)
    )


def _scratch(staged: Tensor, given: Tensor, reduction: Reduction) -> Tensor:
    """A buffer with an input's values, that gloo may overwrite."""
    return host_copy(staged, reduction.dtype) if staged is given else staged.to(reduction.dtype)
