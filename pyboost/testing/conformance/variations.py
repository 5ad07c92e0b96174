"""Derives from each sample the cases that kernels tend to get wrong."""

import itertools
import math
from collections.abc import Iterator

import torch
from torch import Tensor

from ...dispatcher.call.kernel import operands
from ...dispatcher.call.op import Args, Op
from ...dispatcher.tensors import is_inexact, tensors_in
from . import layouts
from .calls import is_pointwise, size_of, transform
from .layouts import copy_arguments, layout

_LONGEST_PERIOD = 5
_LARGE = 2048  # elements; a sample beyond this is there for its size, and gets one other layout


def variations(op: Op, samples_by_dtype: list[list[Args]]) -> Iterator[Args]:
    """The first dtype gets every variation of every sample. Where there are many, the others take turns."""
    groups = [samples for samples in samples_by_dtype if samples]
    for position, samples in enumerate(groups):
        period = min(len(groups) - 1, len(samples) // 3, _LONGEST_PERIOD) if position else 1
        for index, args in enumerate(samples):
            for turn, case in enumerate(_variations_of(op, args), position + index):
                if period <= 1 or turn % period == 0:
                    yield case


def _variations_of(op: Op, args: Args) -> Iterator[Args]:
    if size_of(args) > _LARGE:
        yield transform(args, layouts.transposed)
        return
    seen = [[layout(tensor) for tensor in tensors_in(args)]]
    for case in _in_other_layouts(op, args):
        if (laid := [layout(tensor) for tensor in tensors_in(case)]) not in seen:
            seen.append(laid)
            yield case
    yield from _with_one_tensor_twice(op, args)
    # At NaN, some of the CPU's gradients depend on where the element lies. A rule gives one answer.
    is_rule_of_gradient = op.name.endswith("_backward") and op.kernels.keys() <= {"cpu"}
    if is_pointwise(op) and not is_rule_of_gradient and any(t.is_floating_point() for t in _read_operands(op, args)):
        yield _with_special_values(args)
    if any(map(is_inexact, tensors_in(args))) and (op.overload is not None or op.schema.differentiable):
        yield _requiring_gradients(op, args)
    yield from _boxed(op, args)


def with_mixed_dtypes(op: Op, samples: dict[torch.dtype, list[Args]]) -> Iterator[Args]:
    """For an op that promotes, each pair of dtypes: on two tensors with axes, and with a 0-d one on either side."""
    if not (op.schema.dtype_groups if op.overload is None else is_pointwise(op)):
        return
    for (dtype, cases), other in itertools.product(samples.items(), samples):
        by_ranks: dict[tuple[bool, bool], Args] = {}
        for args in cases if dtype != other else ():
            pair = operands(op.names, args)[:2]
            if len(pair) == 2 and all(t.numel() and t.dtype == dtype for t in pair) and any(t.dim() for t in pair):
                by_ranks.setdefault((pair[0].dim() == 0, pair[1].dim() == 0), args)
        for args in by_ranks.values():
            yield _with_second_operand_in(op, args, other)


def _with_second_operand_in(op: Op, args: Args, dtype: torch.dtype) -> Args:
    second = operands(op.names, args)[1]
    holds_fractions = dtype.is_floating_point or dtype.is_complex
    # Fractions and large integers, which a kernel that computes in the narrower dtype would lose.
    values = torch.arange(second.numel()).reshape(second.shape) % 5 + (1.3 if holds_fractions else 100)
    return transform(args, lambda _: values.to(dtype), [second])


def _read_operands(op: Op, args: Args) -> list[Tensor]:
    written = set(op.written(args))
    return [tensor for tensor in operands(op.names, args) if tensor not in written]


def _in_other_layouts(op: Op, args: Args) -> Iterator[Args]:
    for arrange in layouts.LAYOUTS[:-1]:
        yield transform(args, arrange)
    if "linalg" not in op.name:  # Equal rows make a matrix singular.
        yield transform(args, layouts.expanded, _read_operands(op, args))
    # A kernel may have a fast path for operands that lie alike, or look at only the first.
    turns = itertools.cycle([layouts.contiguous, layouts.transposed, layouts.stepped])
    yield transform(args, lambda tensor: next(turns)(tensor))


def _with_one_tensor_twice(op: Op, args: Args) -> Iterator[Args]:
    # Only elementwise ops define what it means to write to a tensor that they also read.
    candidates = operands(op.names, args) if is_pointwise(op) else _read_operands(op, args)
    alike = [(a, b) for a, b in itertools.combinations(candidates, 2) if (a.shape, a.dtype) == (b.shape, b.dtype)]
    for kept, dropped in alike[:2] if is_pointwise(op) or len(candidates) == 2 else ():
        yield transform(args, {dropped: kept}.__getitem__, [dropped])


def _with_special_values(args: Args) -> Args:
    shifts = itertools.count()

    def spice(tensor: Tensor) -> Tensor:
        spiced = layouts.contiguous(tensor)
        start = min(next(shifts), max(tensor.numel() - 1, 0))
        some = spiced.view(-1)[start : start + 4]
        some.copy_(torch.tensor([math.nan, math.inf, -math.inf, 0.0][: len(some)]))
        return spiced

    return transform(args, spice, filter(Tensor.is_floating_point, tensors_in(args)))


def _requiring_gradients(op: Op, args: Args) -> Args:
    # What an op writes on the side, such as running statistics, has no gradient.
    aside = set(tensors_in(args[slot] for slot in op.written_slots if slot > 0))
    copies = copy_arguments(args)
    for copy, given in zip(tensors_in(copies), tensors_in(args), strict=True):
        copy.requires_grad_(is_inexact(copy) and given not in aside)
    return copies


def _boxed(op: Op, args: Args) -> Iterator[Args]:
    """The call in the forms that other overloads of the kernel ask for."""
    kernels = {kernel.boxed: kernel for each in op.kernels.values() for kernel in each if kernel.boxed}
    for kernel in kernels.values():
        values = list(args)
        for slot, adapt in kernel.adapters:
            if slot in kernel.boxed and values[slot] is not None and not tensors_in([values[slot]]):
                values[slot] = adapt(op.converters[slot](values[slot]))
        yield tuple(values)
