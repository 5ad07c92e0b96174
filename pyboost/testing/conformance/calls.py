"""One way to call and name things, for YAML ops and ATen ops alike."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from ...dispatcher.call.op import OPS, Op
from ...dispatcher.errors import ArgumentTypeError, ArgumentValueError, describe, dtype_name, suggest
from ...dispatcher.schema.values import Number
from ...dispatcher.tensors import map_tensors, tensors_in

AnyOp = Any  # an Op or an AtenOp
Args = tuple[Any, ...]  # every argument of an op, in order
Labelled = list[tuple[str, Any]]


def ops_of(device: str) -> list[AnyOp]:
    """The ops for which `device` has a kernel of its own."""
    return [op for op in all_ops() if device in op.kernels]


def all_ops() -> list[AnyOp]:
    """The YAML ops, then the ATen ops that some device has a kernel for."""
    from ...devices.torch_bridge.aten_op import known  # Late, since it needs torch's private APIs.

    return [*(OPS[name] for name in sorted(OPS)), *(known[name] for name in sorted(known) if known[name].kernels)]


def bind(op: AnyOp, args: Args, kwargs: dict[str, Any]) -> Args:
    for name in kwargs:
        if name not in op.names:
            raise ArgumentTypeError(f"there is no argument {name!r}{suggest(name, op.names)}")
    if len(args) > len(op.names):
        raise ArgumentTypeError(f"got {len(args)} arguments, but the op is {op.schema}")
    return tuple(op.bind(args, kwargs))


def check_on_cpu(op: AnyOp, args: Args) -> None:
    for label, tensor in tensor_arguments(op, args):
        if not tensor.is_cpu or tensor.layout != torch.strided:
            raise ArgumentValueError(f"{label} must be a dense CPU tensor: the checks copy it to the device themselves")


def call(op: AnyOp, *args: Any) -> Any:
    if isinstance(op, Op):
        return op.call(*args)
    has_numbers = any(isinstance(args[slot], Number) for slot in op.tensor_slots)
    return op.apply(op.call_with_numbers if has_numbers else op.call, *args)


def has_tag(op: AnyOp, tag: torch.Tag) -> bool:
    return not isinstance(op, Op) and tag in op.overload.tags


def is_pointwise(op: AnyOp) -> bool:
    return has_tag(op, torch.Tag.pointwise)


def is_inexact(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def transform(args: Args, function: Callable[[Tensor], Tensor]) -> Args:
    """Applies `function` to each tensor. One that is passed twice stays one."""
    results = {id(tensor): function(tensor) for tensor in {id(t): t for t in tensors_in(args)}.values()}
    changed: Args = map_tensors(lambda tensor: results[id(tensor)], args)
    return changed


def size_of(args: Args) -> int:
    return sum(tensor.numel() for tensor in tensors_in(args))


def flatten(label: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, (tuple, list)):
        for index, item in enumerate(value):
            yield from flatten(f"{label}[{index}]", item)
    else:
        yield label, value


def tensor_arguments(op: AnyOp, args: Args, slots: tuple[int, ...] | None = None) -> list[tuple[str, Tensor]]:
    """The tensors in these slots (by default, all), with labels such as `weight[0]`."""
    chosen = range(len(args)) if slots is None else slots
    return [pair for slot in chosen for pair in flatten(op.names[slot], args[slot]) if isinstance(pair[1], Tensor)]


def labelled_results(op: AnyOp, result: Any) -> Labelled:
    names = [declared.name for declared in op.schema.returns]
    if len(names) < 2 or not isinstance(result, (tuple, list)) or len(result) != len(names):
        return list(flatten("the output", result))
    labels = [f"the output {name or index}" for index, name in enumerate(names)]
    return [pair for label, value in zip(labels, result, strict=True) for pair in flatten(label, value)]


def unreturned_writes(op: AnyOp) -> tuple[int, ...]:
    """The slots that the op writes to, but that are not among its results."""
    if isinstance(op, Op):
        returned = [op.names.index(result.inplace) for result in op.schema.returns if result.inplace]
    else:
        returned = op.returned_slots
    return tuple(slot for slot in op.written_slots if slot not in returned)


def describe_arguments(op: AnyOp, args: Args) -> list[str]:
    """A line for each argument, with all about a tensor but its values."""
    lines = []
    for slot, (name, value) in enumerate(zip(op.names, args, strict=True)):
        tensors = tensor_arguments(op, args, (slot,))
        lines += [f"{label}: {_describe_tensor(tensor)}" for label, tensor in tensors] or [f"{name}: {describe(value)}"]
    return lines


def _describe_tensor(tensor: Tensor) -> str:
    offset = f", storage offset {tensor.storage_offset()}" if tensor.storage_offset() else ""
    return f"{dtype_name(tensor.dtype)}, shape {tuple(tensor.shape)}, strides {tensor.stride()}{offset}"
