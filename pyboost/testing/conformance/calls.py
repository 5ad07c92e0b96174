"""Calls ops, and names their arguments and results."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from ...dispatcher.call.aten import ATEN_OPS
from ...dispatcher.call.op import OPS, Args, Op
from ...dispatcher.errors import ArgumentValueError, describe, dtype_name, has_shape
from ...dispatcher.tensors import map_tensors, tensors_in

Labelled = list[tuple[str, Any]]


def ops_of(device: str) -> list[Op]:
    """The ops for which `device` has a kernel of its own."""
    return [op for op in all_ops() if device in op.kernels]


def all_ops() -> list[Op]:
    """The YAML ops, then the ATen ops that some device has a kernel for."""
    with_kernels = [name for name, op in ATEN_OPS.items() if op.kernels.keys() - {"cpu"}]
    return [*(OPS[name] for name in sorted(OPS)), *(ATEN_OPS[name] for name in sorted(with_kernels))]


def check_on_cpu(op: Op, args: Args) -> None:
    for label, tensor in tensor_arguments(op, args):
        if not tensor.is_cpu or tensor.layout != torch.strided or not has_shape(tensor):
            raise ArgumentValueError(f"{label} must be a dense CPU tensor: the checks copy it to the device themselves")


def call(op: Op, *args: Any) -> Any:
    return op.apply(op.call, *args)


def has_tag(op: Op, tag: torch.Tag) -> bool:
    return op.overload is not None and tag in op.overload.tags


def is_pointwise(op: Op) -> bool:
    return has_tag(op, torch.Tag.pointwise)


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


def tensor_arguments(op: Op, args: Args, slots: tuple[int, ...] | None = None) -> list[tuple[str, Tensor]]:
    """The tensors in these slots (by default, all), with labels such as `weight[0]`."""
    chosen = range(len(args)) if slots is None else slots
    return [pair for slot in chosen for pair in flatten(op.names[slot], args[slot]) if isinstance(pair[1], Tensor)]


def labelled_results(op: Op, result: Any) -> Labelled:
    names = [declared.name for declared in op.schema.returns]
    if len(names) < 2 or not isinstance(result, (tuple, list)) or len(result) != len(names):
        return list(flatten("the output", result))
    labels = [f"the output {name or index}" for index, name in enumerate(names)]
    return [pair for label, value in zip(labels, result, strict=True) for pair in flatten(label, value)]


def unreturned_writes(op: Op) -> tuple[int, ...]:
    """The slots that the op writes to, but that are not among its results."""
    returned = [op.names.index(result.inplace) for result in op.schema.returns if result.inplace]
    return tuple(slot for slot in op.written_slots if slot not in returned)


def describe_arguments(op: Op, args: Args) -> list[str]:
    """A line for each argument, with all about a tensor but its values."""
    lines = []
    for slot, (name, value) in enumerate(zip(op.names, args, strict=True)):
        tensors = tensor_arguments(op, args, (slot,))
        lines += [f"{label}: {_describe_tensor(tensor)}" for label, tensor in tensors] or [f"{name}: {describe(value)}"]
    return lines


def _describe_tensor(tensor: Tensor) -> str:
    offset = f", storage offset {tensor.storage_offset()}" if tensor.storage_offset() else ""
    return f"{dtype_name(tensor.dtype)}, shape {tuple(tensor.shape)}, strides {tensor.stride()}{offset}"
