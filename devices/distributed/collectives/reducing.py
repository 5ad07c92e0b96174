"""The collectives that reduce: all_reduce, reduce and reduce_scatter.

Each hands gloo the buffers that torch's own would, so that floats are summed in the same order.
"""

from collections.abc import Callable, Sequence
from operator import itemgetter

import torch
import torch.distributed as c10d
from torch import Tensor

from ....dispatcher import ArgumentTypeError, ArgumentValueError
from ..checks.arguments import check_disjoint, check_input, check_list, check_output, check_whole, contents
from ..checks.signature import Signature, TensorType
from ..members import Members
from ..staging import claim, deliver, deliver_all, host_copy, is_packed, landing, memory_of
from .collective import Collective, Executor, Inline, Steps
from .reduction import Reduction, op_type_of, reduction_of

INLINE = 512 * 1024  # Up to this many bytes from all the ranks together, copies cost less than gloo's collective.


def plan_all_reduce(group: Members, tensor: Tensor, op: object) -> Collective:
    if tensor.is_sparse:
        return _plan_sparse_all_reduce(tensor, op)
    check_output(tensor)
    reduction = reduction_of(group, tensor.dtype, op)
    return Collective(reduction.signature("all_reduce", tensor), _in_place(reduction, claim(tensor)))


def plan_all_reduce_into(group: Members, output: Tensor, input: Tensor, op: object) -> Collective:
    check_input(input)
    reduction = reduction_of(group, input.dtype, op)
    return Collective(reduction.signature("all_reduce", input), _on_copies(reduction, [output], [input]))


def plan_all_reduce_coalesced(group: Members, tensors: Sequence[Tensor], op: object) -> Collective:
    if len({tensor.dtype for tensor in tensors}) != 1:
        raise ArgumentTypeError(f"it takes one or more tensors of one dtype, not [{contents(*tensors)}]")
    for index, tensor in enumerate(tensors):
        check_output(tensor, f"tensors[{index}]")
    check_disjoint(tensors, "the list")
    reduction = reduction_of(group, tensors[0].dtype, op)
    tensors = [claim(tensor) for tensor in tensors]

    def steps(gloo: c10d.ProcessGroup, staged: list[Tensor]) -> Steps:
        flat = torch.cat([host_copy(tensor, reduction.dtype).view(-1) for tensor in tensors])
        yield from reduction.steps(gloo, [flat])
        parts = flat.split([tensor.numel() for tensor in tensors])
        deliver_all(tensors, [part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)])

    return Collective(reduction.signature("all_reduce", *tensors), Executor([], tensors, steps))


def _plan_sparse_all_reduce(tensor: Tensor, op: object) -> Collective:
    """For the gradients of sparse embeddings. The ranks' numbers of entries may differ."""
    if (op_type := op_type_of(op)) != "sum":
        raise ArgumentTypeError(f"{op_type} is not defined for a sparse tensor, only sum")

    def steps(gloo: c10d.ProcessGroup, staged: list[Tensor]) -> Steps:
        buffer = tensor.detach().to("cpu", copy=True)
        yield gloo.allreduce([buffer])
        deliver(tensor, buffer)

    sparse = TensorType(str(tensor.dtype), tuple(tensor.shape), tensor.sparse_dim())
    return Collective(Signature("all_reduce", (sparse,), "sum"), Executor([], [tensor], steps))


def plan_reduce(group: Members, tensor: Tensor, op: object, root: int) -> Collective:
    is_root = group.is_root(root, "dst")
    (check_output if is_root else check_input)(tensor)
    reduction = reduction_of(group, tensor.dtype, op, root)
    # Gloo leaves partial results in the buffers of the other ranks.
    executor = _in_place(reduction, claim(tensor)) if is_root else _on_copies(reduction, [], [tensor])
    return Collective(reduction.signature("reduce", tensor)._replace(target=group.ranks[root]), executor)


def plan_reduce_scatter(group: Members, output: Tensor, parts: Sequence[Tensor], op: object) -> Collective:
    """The parts may differ in shape from one another, but not from rank to rank."""
    check_output(output, "the output")
    check_list(group, "input_list", parts, None)
    if {part.dtype for part in parts} != {output.dtype} or parts[group.rank].shape != output.shape:
        cause = f"the output is {contents(output)}, which is not this rank's part of [{contents(*parts)}]"
        raise ArgumentValueError(cause)
    reduction = reduction_of(group, output.dtype, op)
    executor = _on_copies(reduction, [output], parts, itemgetter(group.rank))
    return Collective(reduction.signature("reduce_scatter", *parts), executor)


def plan_reduce_scatter_single(group: Members, output: Tensor, input: Tensor, op: object) -> Collective:
    check_input(input, "the input")
    check_output(output, "the output")
    check_whole(group, "the input", input, output)
    reduction, stacked = reduction_of(group, output.dtype, op), (group.size, *output.shape)
    executor = _on_copies(reduction, [output], [input], lambda reduced: reduced[0].view(stacked)[group.rank])
    return Collective(reduction.signature("reduce_scatter_tensor", input), executor)


def _in_place(reduction: Reduction, tensor: Tensor) -> Executor:
    """The result replaces the tensor's values. Gloo works on the tensor itself, if that will do."""

    def buffer() -> Tensor:
        will_do = tensor.dtype == reduction.dtype and is_packed(tensor)
        return landing(tensor) if will_do else host_copy(tensor, reduction.dtype)

    def steps(gloo: c10d.ProcessGroup, staged: list[Tensor]) -> Steps:
        yield from reduction.steps(gloo, [result := buffer()])
        deliver(tensor, result)

    def pack() -> bytes:
        packed = buffer()  # Named, as it must outlive the view.
        return bytes(memory_of(packed))

    def combine(packed: list[bytes]) -> None:
        result = reduction.fold([torch.frombuffer(bytearray(part), dtype=reduction.dtype) for part in packed])
        deliver(tensor, result if tensor.ndim == 1 else result.view(tensor.shape))

    is_small = tensor.numel() * reduction.dtype.itemsize * reduction.size <= INLINE
    is_inline = is_small and reduction.root is None and not reduction.depends_on_order()
    return Executor([], [tensor], steps, Inline(pack, combine) if is_inline else None)


def _on_copies(
    reduction: Reduction,
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    pick: Callable[[list[Tensor]], Tensor] = itemgetter(0),
) -> Executor:
    """Gloo overwrites copies of the inputs. The output, if this rank has one, gets what is picked from them."""
    outputs = [claim(output) for output in outputs]

    def steps(gloo: c10d.ProcessGroup, staged: list[Tensor]) -> Steps:
        copies = [
            host_copy(part, reduction.dtype) if part is given else part.to(reduction.dtype)
            for part, given in zip(staged, inputs, strict=True)
        ]
        yield from reduction.steps(gloo, copies)
        for output in outputs:
            deliver(output, pick(copies))

    return Executor(inputs, outputs, steps)
