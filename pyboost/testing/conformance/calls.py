"""Calls ops, and names their arguments and results."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor

from ...dispatcher.call.aten import ATEN_OPS
from ...dispatcher.call.op import OPS, Args, Op
from ...dispatcher.draws import drawing_from
from ...dispatcher.errors import ArgumentValueError, has_shape
from ...dispatcher.tensors import is_inexact, map_tensors, tensors_in

T = TypeVar("T")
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


def seeded(function: Callable[[], T]) -> T:
    """Gives a function the same draws in every run. To seed torch's generator instead would reach every thread."""
    generator = torch.Generator().manual_seed(0)
    return drawing_from(lambda: generator, function)


def has_tag(op: Op, tag: torch.Tag) -> bool:
    return op.overload is not None and tag in op.overload.tags


def is_pointwise(op: Op) -> bool:
    return has_tag(op, torch.Tag.pointwise)


def transform(args: Args, function: Callable[[Tensor], Tensor], only: Iterable[Tensor] | None = None) -> Args:
    """Applies `function` to each tensor, or to `only` those. One that is passed twice stays one."""
    results = {tensor: function(tensor) for tensor in dict.fromkeys(tensors_in(args) if only is None else only)}
    changed: Args = map_tensors(lambda tensor: results.get(tensor, tensor), args)
    return changed


def map_inexact(args: Args, function: Callable[[Tensor], Tensor]) -> Args:
    """Gives new values to the floating-point and complex tensors. Those that required a gradient still do."""

    def apply(tensor: Tensor) -> Tensor:
        return function(tensor.detach()).requires_grad_(tensor.requires_grad) if is_inexact(tensor) else tensor

    changed: Args = map_tensors(apply, args)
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
