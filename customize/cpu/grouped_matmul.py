"""GroupedMatmul."""

from itertools import pairwise

import torch
from torch import Tensor

from ...dispatcher import ArgumentValueError, OpRunner, TensorSpec, register, register_infer
from ...dispatcher.call.kernel import reads_values
from ...dispatcher.errors import describe
from ...dispatcher.infer.checks import FLOATS, NUMBERS, check_dtype, check_min_rank, or_float32, with_rank, with_shape
from ...dispatcher.infer.shapes import Shape, inner_extent, joined, transposed
from ...dispatcher.schema.spec import UNKNOWN, UNKNOWN_RANK
from ...dispatcher.tensors import has_values

Tensors = tuple[Tensor, ...]
Specs = tuple[TensorSpec, ...]

_PARALLEL_LISTS, _SPLIT_BY_ROWS = (0, -1), (3, 0)  # GroupedMatmul's (split_item, group_type)


@register_infer("GroupedMatmul")
def infer_grouped_matmul(
    x: Specs,
    weight: Specs,
    bias: Specs | None,
    scale: Specs | None,
    offset: Specs | None,
    antiquant_scale: Specs | None,
    antiquant_offset: Specs | None,
    group_list: TensorSpec | None,
    split_item: int,
    group_type: int,
    transpose_a: bool,
    transpose_b: bool,
) -> Specs:
    if scale or offset:
        raise ArgumentValueError("scale and offset are not supported; for a quantised weight, give antiquant_scale")
    if antiquant_offset and not antiquant_scale:
        raise ArgumentValueError("antiquant_offset needs an antiquant_scale")
    stack = _weight_stack(len(x), group_list, (split_item, group_type))
    given = {"bias": bias, "antiquant_scale": antiquant_scale, "antiquant_offset": antiquant_offset}
    vectors = {name: specs for name, specs in given.items() if specs}
    for name, specs in {"weight": weight, **vectors}.items():
        if len(specs) != len(x):
            raise ArgumentValueError(f"{name} has {len(specs)} tensors, but x has {len(x)}")

    outputs = []
    for index, (left, right) in enumerate(zip(x, weight, strict=True)):
        x_name, weight_name = f"x[{index}]", f"weight[{index}]"
        check_dtype(left, x_name, FLOATS if antiquant_scale else NUMBERS)
        check_dtype(right, weight_name, (torch.int8, left.dtype) if antiquant_scale else (left.dtype,))
        check_min_rank(left, x_name, 2)
        x_shape = transposed(with_rank(left, x_name, 2) if stack else left.shape, transpose_a)
        weight_shape = with_shape(right, weight_name, (*stack, UNKNOWN, UNKNOWN), "in this mode")
        *groups, inner, columns = transposed(weight_shape, transpose_b)
        inner_extent(max(x_shape[-1], UNKNOWN), inner, **{x_name: left, weight_name: right})
        if groups == [0]:
            raise ArgumentValueError(f"{weight_name} has shape {right.shape}, but needs at least one group")
        for name, specs in vectors.items():
            check_dtype(specs[index], f"{name}[{index}]", or_float32(left.dtype) if name == "bias" else [left.dtype])
            *groups, columns = with_shape(specs[index], f"{name}[{index}]", (*groups, columns), f"to fit {weight_name}")
        outputs.append(TensorSpec(joined(x_shape[:-1] or UNKNOWN_RANK, (columns,)), left.dtype))
    return tuple(outputs)


@register("GroupedMatmul", device="cpu")
@reads_values
def grouped_matmul(
    op: OpRunner,
    x: Tensors,
    weight: Tensors,
    bias: Tensors | None,
    scale: Tensors | None,
    offset: Tensors | None,
    antiquant_scale: Tensors | None,
    antiquant_offset: Tensors | None,
    group_list: Tensor | None,
    split_item: int,
    group_type: int,
    transpose_a: bool,
    transpose_b: bool,
) -> Tensors:
    settings = (split_item, group_type, transpose_a, transpose_b)
    op.infer(x, weight, bias, scale, offset, antiquant_scale, antiquant_offset, group_list, *settings)
    x = tuple(each.mT for each in x) if transpose_a else x
    weight = tuple(each.mT for each in weight) if transpose_b else weight
    per_group = [weight, bias, antiquant_scale, antiquant_offset]
    if group_list is not None:
        x = x[0].split(_group_sizes(group_list, x[0].shape[0])) if has_values(group_list) else x * len(weight[0])
        per_group = [stacked[0].unbind() if stacked else None for stacked in per_group]
    groups = zip(x, *(tensors or [None] * len(x) for tensors in per_group), strict=True)
    products = tuple(_linear(*group) for group in groups)
    if group_list is None:
        return products
    if has_values(group_list):
        return (torch.cat(products),)
    # A graph that is being differentiated must hold for any groups: each row picks its own group's product.
    rows = torch.arange(x[0].shape[0], device=group_list.device)
    return (torch.stack(products)[(rows[:, None] >= group_list[:-1]).sum(1), rows],)


def _weight_stack(count: int, group_list: TensorSpec | None, mode: tuple[int, int]) -> Shape:
    """Checks GroupedMatmul's mode, and returns the extents that a weight has before its matrix."""
    if mode == _PARALLEL_LISTS:
        if group_list is not None:
            raise ArgumentValueError(f"group_list needs (split_item, group_type) to be {_SPLIT_BY_ROWS}, not {mode}")
        if count == 0:
            raise ArgumentValueError("x is empty, but needs a tensor for each group")
        return ()
    if mode != _SPLIT_BY_ROWS:
        raise ArgumentValueError(
            f"(split_item, group_type) is {mode}, but must be {_PARALLEL_LISTS} or {_SPLIT_BY_ROWS}"
        )
    if count != 1:
        raise ArgumentValueError(f"x has {count} tensors, but split_item 3 takes one")
    if group_list is None:
        raise ArgumentValueError("split_item 3 needs a group_list")
    check_dtype(group_list, "group_list", [torch.int64])
    return with_rank(group_list, "group_list", 1)


def _group_sizes(group_list: Tensor, rows: int) -> list[int]:
    ends = group_list.tolist()
    sizes = [end - start for start, end in pairwise([0, *ends])]
    if min(sizes) < 0 or ends[-1] != rows:
        raise ArgumentValueError(
            f"group_list is {describe(ends)}, but must be the running total of the groups' rows, "
            f"ending at the {rows} of x[0]"
        )
    return sizes


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None, scale: Tensor | None, offset: Tensor | None) -> Tensor:
    if scale is not None:
        weight = (weight if offset is None else weight + offset) * scale
    return x @ weight if bias is None else (x @ weight + bias).to(x.dtype)
