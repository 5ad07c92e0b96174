"""The collectives that only move data. It moves as bytes, so every dtype does. A `root` of None means every rank."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from torch import Tensor

from ....dispatcher import ArgumentTypeError, ArgumentValueError
from ..checks.arguments import check_disjoint, check_input, check_list, check_output, check_pairs, check_whole, contents
from ..checks.signature import Shapes, Signature, Splits, TensorType, types_of
from ..members import Members
from ..staging import claim, deliver_all, is_packed, landing, memory_of
from .collective import INLINE, Collective, Executor, Inline, Mover, Parts, Steps, coalesce, only, split

Move = Callable[[Mover, list[Tensor], list[Tensor]], Steps]  # It fills the packed outputs from the packed inputs.
Address = Callable[[memoryview], Parts]  # From all the inputs' bytes, what goes to each rank.


def plan_broadcast(group: Members, tensor: Tensor, root: int) -> Collective:
    is_root = group.is_root(root, "src")
    (check_input if is_root else check_output)(tensor)

    def move(mover: Mover, landed: list[Tensor], staged: list[Tensor]) -> Steps:
        return mover.broadcast((staged or landed)[0], root)

    signature = Signature("broadcast", types_of(tensor), source=group.ranks[root])
    outputs, inputs = ([], [tensor]) if is_root else ([tensor], [])
    return Collective(signature, _executor(group, outputs, inputs, move, partial(only, None, group.size)))


def plan_scatter(group: Members, output: Tensor, parts: Sequence[Tensor], root: int) -> Collective:
    is_root = group.is_root(root, "src")
    check_output(output)
    if is_root:
        check_list(group, "scatter_list", parts, output)

    def move(mover: Mover, landed: list[Tensor], staged: list[Tensor]) -> Steps:
        return mover.scatter(landed[0], staged, root)

    signature = Signature("scatter", types_of(output), source=group.ranks[root])
    address = partial(split, [output.nbytes] * group.size)
    return Collective(signature, _executor(group, [output], parts if is_root else [], move, address))


def plan_gather(group: Members, parts: Sequence[Tensor], input: Tensor, root: int | None = None) -> Collective:
    is_root = group.is_root(root, "dst")
    check_input(input)
    if is_root:
        check_list(group, "gather_list", parts, input, written=True)
    return _gather(group, parts if is_root else [], input, root)


def plan_gather_single(group: Members, output: Tensor, input: Tensor, root: int | None = None) -> Collective:
    is_root = group.is_root(root, "dst")
    check_input(input, "the input")
    if is_root:
        check_output(output, "the output")
        check_whole(group, "the output", output, input)
    return _gather(group, [output] * is_root, input, root)


def plan_all_gather_coalesced(group: Members, rows: Sequence[Sequence[Tensor]], inputs: Sequence[Tensor]) -> Collective:
    """Each rank has a row of outputs, with one item for each input."""
    for row in rows or [()]:
        check_pairs(row, inputs)
    parts = [plan_gather(group, [row[index] for row in rows], input) for index, input in enumerate(inputs)]
    check_disjoint([output for row in rows for output in row], "output_tensor_lists")
    return coalesce(parts)


def _gather(group: Members, outputs: Sequence[Tensor], input: Tensor, root: int | None) -> Collective:
    """Into a list or into one tensor. For gloo these are one collective, so ranks may mix the two."""

    def move(mover: Mover, landed: list[Tensor], staged: list[Tensor]) -> Steps:
        return mover.gather(landed, staged[0], root)

    verb, target = ("all_gather", None) if root is None else ("gather", group.ranks[root])
    executor = _executor(group, outputs, [input], move, partial(only, root, group.size))
    return Collective(Signature(verb, types_of(input), target=target), executor)


def plan_all_to_all(group: Members, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> Collective:
    check_list(group, "input_tensor_list", inputs, None)
    check_list(group, "output_tensor_list", outputs, None, written=True)
    splits = Splits(tuple([tensor.shape for tensor in inputs]), tuple([tensor.shape for tensor in outputs]))
    return _all_to_all(group, outputs, inputs, splits)


def plan_all_to_all_single(
    group: Members, output: Tensor, input: Tensor, output_rows: Sequence[int], input_rows: Sequence[int]
) -> Collective:
    check_input(input, "the input")
    check_output(output, "the output")
    splits = Splits(_split(group, "input", input, input_rows), _split(group, "output", output, output_rows))
    return _all_to_all(group, [output], [input], splits)


def _all_to_all(group: Members, outputs: Sequence[Tensor], inputs: Sequence[Tensor], splits: Splits) -> Collective:
    if len(dtypes := dict.fromkeys(tensor.dtype for tensor in (*inputs, *outputs))) > 1:
        raise ArgumentTypeError(f"the tensors must have one dtype, not {' and '.join(map(str, dtypes))}")
    (dtype,) = dtypes
    sent, expected = ([math.prod(shape) * dtype.itemsize for shape in shapes] for shapes in splits)

    def move(mover: Mover, landed: list[Tensor], staged: list[Tensor]) -> Steps:
        return mover.all_to_all(landed, staged, expected, sent)

    executor = _executor(group, outputs, inputs, move, partial(split, sent))
    return Collective(Signature("all_to_all", (TensorType(str(dtype)),)), executor, splits)


def _split(group: Members, name: str, tensor: Tensor, rows: Sequence[int]) -> Shapes:
    """The shape of each rank's part of a tensor. With no `rows`, the parts are equal."""
    size, shape = group.size, tuple(tensor.shape)
    if not shape or (not rows and shape[0] % size):
        raise ArgumentValueError(f"the {name} is {contents(tensor)}, whose rows do not split evenly among {size} ranks")
    if rows and (len(rows) != size or min(rows) < 0 or sum(rows) != shape[0]):
        cause = f"{name}_split_sizes is {rows}, but must split {shape[0]} row(s) among {size} ranks"
        raise ArgumentValueError(cause)
    return tuple([(count, *shape[1:]) for count in rows or [shape[0] // size] * size])


def _executor(
    group: Members, outputs: Sequence[Tensor], inputs: Sequence[Tensor], move: Move, address: Address
) -> Executor:
    outputs = [claim(output) for output in outputs]

    def steps(mover: Mover, staged: list[Tensor]) -> Steps:
        landed = [landing(output) for output in outputs]
        yield from move(mover, landed, staged)
        deliver_all(outputs, landed)

    def pack() -> Parts:
        return address(memoryview(b"".join(map(memory_of, inputs))))

    def combine(parts: Parts) -> None:
        rooms = split([*map(len, parts)], memory_of(outputs[0])) if len(outputs) == 1 else map(memory_of, outputs)
        for room, part in zip(rooms, parts, strict=False):
            room[:] = part

    is_inline = sum([tensor.nbytes for tensor in inputs]) * group.size <= INLINE
    is_inline = is_inline and all(map(is_packed, [*inputs, *outputs]))
    return Executor(inputs, outputs, steps, Inline(pack, combine) if is_inline else None)
