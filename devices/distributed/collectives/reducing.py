"""The collectives that reduce: all_reduce, reduce and reduce_scatter."""

from collections.abc import Callable, Sequence
from operator import is_not

import torch
from torch import Tensor

from ....dispatcher import ArgumentTypeError, ArgumentValueError
from ..checks.arguments import check_disjoint, check_input, check_list, check_output, check_whole, contents
from ..checks.signature import Signature, TensorType
from ..members import Members
from ..staging import claim, deliver, deliver_all, host_copy, host_empty, is_packed, landing, memory_of
from .collective import INLINE, Collective, Executor, Inline, Mover, Parts, Steps, split
from .reduction import Reduction, op_type_of, reduction_of


def plan_all_reduce(group: Members, tensor: Tensor, op: object) -> Collective:
    if tensor.is_sparse:
        return _plan_sparse_all_reduce(tensor, op)
    check_output(tensor)
    reduction = reduction_of(group, tensor.dtype, op)
    return Collective(reduction.signature("all_reduce", tensor), _in_place(reduction, claim(tensor)))


def plan_all_reduce_into(group: Members, output: Tensor, input: Tensor, op: object) -> Collective:
    check_input(input)
    reduction = reduction_of(group, input.dtype, op)
    return Collective(reduction.signature("all_reduce", input), _on_copy(reduction, [output], input))


def plan_all_reduce_coalesced(group: Members, tensors: Sequence[Tensor], op: object) -> Collective:
    if len({tensor.dtype for tensor in tensors}) != 1:
        raise ArgumentTypeError(f"it takes one or more tensors of one dtype, not [{contents(*tensors)}]")
    for index, tensor in enumerate(tensors):
        check_output(tensor, f"tensors[{index}]")
    check_disjoint(tensors, "the list")
    reduction = reduction_of(group, tensors[0].dtype, op)
    tensors = [claim(tensor) for tensor in tensors]

    def steps(mover: Mover, staged: list[Tensor]) -> Steps:
        flat = torch.cat([host_copy(tensor, reduction.dtype).view(-1) for tensor in tensors])
        yield from reduction.steps(mover, [flat])
        parts = flat.split([tensor.numel() for tensor in tensors])
        deliver_all(tensors, [part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)])

    return Collective(reduction.signature("all_reduce", *tensors), Executor([], tensors, steps))


def _plan_sparse_all_reduce(tensor: Tensor, op: object) -> Collective:
    """For the gradients of sparse embeddings. The ranks' numbers of entries may differ."""
    if (op_type := op_type_of(op)) != "sum":
        raise ArgumentTypeError(f"{op_type} is not defined for a sparse tensor, only sum")

    def steps(mover: Mover, staged: list[Tensor]) -> Steps:
        buffer = tensor.detach().to("cpu", copy=True)
        yield from mover.sum_sparse(buffer)
        deliver(tensor, buffer)

    sparse = TensorType(str(tensor.dtype), tuple(tensor.shape), tensor.sparse_dim())
    return Collective(Signature("all_reduce", (sparse,), "sum"), Executor([], [tensor], steps))


def plan_reduce(group: Members, tensor: Tensor, op: object, root: int) -> Collective:
    is_root = group.is_root(root, "dst")
    (check_output if is_root else check_input)(tensor)
    reduction = reduction_of(group, tensor.dtype, op, root)
    # A mover leaves partial results in the buffers of the other ranks.
    executor = _in_place(reduction, claim(tensor)) if is_root else _on_copy(reduction, [], tensor)
    return Collective(reduction.signature("reduce", tensor)._replace(target=group.ranks[root]), executor)


def plan_reduce_scatter(group: Members, output: Tensor, parts: Sequence[Tensor], op: object) -> Collective:
    """The parts may differ in shape from one another, but not from rank to rank."""
    check_output(output, "the output")
    check_list(group, "input_list", parts, None)
    if {part.dtype for part in parts} != {output.dtype} or parts[group.rank].shape != output.shape:
        cause = f"the output is {contents(output)}, which is not this rank's part of [{contents(*parts)}]"
        raise ArgumentValueError(cause)
    reduction = reduction_of(group, output.dtype, op)
    return Collective(reduction.signature("reduce_scatter", *parts), _scattered(reduction, output, parts))


def plan_reduce_scatter_single(group: Members, output: Tensor, input: Tensor, op: object) -> Collective:
    check_input(input, "the input")
    check_output(output, "the output")
    check_whole(group, "the input", input, output)
    reduction = reduction_of(group, output.dtype, op)
    return Collective(reduction.signature("reduce_scatter_tensor", input), _scattered(reduction, output, [input]))


def _in_place(reduction: Reduction, tensor: Tensor) -> Executor:
    """The result replaces the tensor's values. The mover works on the tensor itself, if that will do."""

    def steps(mover: Mover, staged: list[Tensor]) -> Steps:
        yield from reduction.steps(mover, [result := _packed(reduction, tensor)])
        deliver(tensor, result)

    def pack() -> Parts:
        return [_bytes_of(reduction, [tensor])] * reduction.size

    return Executor([], [tensor], steps, _inline(reduction, tensor, tensor.numel() * reduction.size, pack))


def _on_copy(reduction: Reduction, outputs: Sequence[Tensor], input: Tensor) -> Executor:
    """The mover overwrites a copy of the input. The output, if this rank has one, gets the result."""
    outputs = [claim(output) for output in outputs]

    def steps(mover: Mover, staged: list[Tensor]) -> Steps:
        copy = host_copy(input, reduction.dtype) if staged[0] is input else staged[0].to(reduction.dtype)
        yield from reduction.steps(mover, [copy])
        for output in outputs:
            deliver(output, copy)

    return Executor([input], outputs, steps)


def _scattered(reduction: Reduction, output: Tensor, inputs: Sequence[Tensor]) -> Executor:
    output = claim(output)

    def steps(mover: Mover, staged: list[Tensor]) -> Steps:
        parts = [part if part.dtype == reduction.dtype else part.to(reduction.dtype) for part in staged]
        result = landing(output) if output.dtype == reduction.dtype else host_empty(output, reduction.dtype)
        yield from reduction.scatter_steps(mover, result, parts, are_copies=all(map(is_not, parts, inputs)))
        deliver(output, result)

    counts = [part.numel() for part in inputs] if len(inputs) > 1 else [output.numel()] * reduction.size

    def pack() -> Parts:
        return split([count * reduction.dtype.itemsize for count in counts], _bytes_of(reduction, inputs))

    return Executor(inputs, [output], steps, _inline(reduction, output, sum(counts), pack))


def _inline(reduction: Reduction, output: Tensor, count: int, pack: Callable[[], Parts]) -> Inline | None:
    """For a collective that sends so many elements in all, if it is small and has the mover's result in any case."""
    is_small = output.numel() > 0 and count * reduction.dtype.itemsize <= INLINE
    if not is_small or reduction.root is not None or reduction.depends_on_order():
        return None

    def combine(parts: Parts) -> None:
        result = reduction.fold([torch.frombuffer(part, dtype=reduction.dtype) for part in parts])
        deliver(output, result if output.ndim == 1 else result.view(output.shape))

    return Inline(pack, combine)


def _packed(reduction: Reduction, tensor: Tensor) -> Tensor:
    return tensor if tensor.dtype == reduction.dtype and is_packed(tensor) else host_copy(tensor, reduction.dtype)


def _bytes_of(reduction: Reduction, tensors: Sequence[Tensor]) -> memoryview:
    packed = [_packed(reduction, tensor) for tensor in tensors]  # Named, as they must outlive their views.
    return memoryview(bytearray().join(map(memory_of, packed)))
