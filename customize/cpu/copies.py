"""The ops that copy, convert or clear a tensor."""

from typing import Any

import torch
from torch import Tensor

from ...dispatcher import ArgumentValueError, OpRunner, TensorSpec, register, register_infer
from ...dispatcher.call.aten import find_op
from ...dispatcher.call.equivalents import Run, map_arguments, pair
from ...dispatcher.call.kernel import reads_values
from ...dispatcher.compiled.entries import compiled
from ...dispatcher.infer.checks import stretched, with_rank
from ...dispatcher.infer.shapes import Shape, check_not_negative, product
from ...dispatcher.schema.spec import UNKNOWN, UNKNOWN_RANK
from ...dispatcher.tensors import memory_order
from ...dispatcher.writes import check_not_frozen, check_writable


@register_infer("Identity")
def infer_identity(input_x: TensorSpec) -> TensorSpec:
    return input_x


@register("Identity", device="cpu")
@compiled("Identity")
def identity(op: OpRunner, input_x: Tensor) -> Tensor:
    return input_x.clone()


@register_infer("Cast")
def infer_cast(x: TensorSpec, dst_type: torch.dtype) -> TensorSpec:
    return TensorSpec(x.shape, dst_type)


@register("Cast", device="cpu")
@compiled("Cast")
def cast(op: OpRunner, x: Tensor, dst_type: torch.dtype) -> Tensor:
    return x.to(dst_type)


def _to_copy_as_cast(run: Run, x: Tensor, dtype: torch.dtype, *options: Any) -> Any:
    """A kernel's output is contiguous, and that of `Tensor.to` is not: so the kernel gets the axes in memory order."""
    order = memory_order(torch.empty_like(x, device="meta", memory_format=options[-1]).stride())
    if order == sorted(order):
        return run(x, dtype)
    return run(x.permute(order), dtype).permute([order.index(axis) for axis in range(x.dim())])


def _to_copy_as_copy(run: Run, x: Tensor, dtype: torch.dtype, *options: Any) -> Any:
    return run(torch.empty_like(x, dtype=dtype, memory_format=options[-1]), x, False)


map_arguments("Cast", "aten::_to_copy", _to_copy_as_cast)
pair(find_op("aten::copy_"), find_op("aten::_to_copy"), _to_copy_as_copy, None)  # Neither has an op file.


@register_infer("InplaceCopy")
def infer_inplace_copy(input: TensorSpec, src: TensorSpec, non_blocking: bool) -> TensorSpec:
    return TensorSpec(stretched(src, "src", input.shape, "the shape of input,"), input.dtype)


@register("InplaceCopy", device="cpu")
@compiled("InplaceCopy")
def inplace_copy(op: OpRunner, input: Tensor, src: Tensor, non_blocking: bool) -> Tensor:
    check_not_frozen(input, "input")
    return input.copy_(src, non_blocking)


@register_infer("DynamicBroadcastTo")
def infer_dynamic_broadcast_to(x: TensorSpec, shape: Shape | TensorSpec) -> TensorSpec:
    if isinstance(shape, TensorSpec):
        (length,) = with_rank(shape, "shape", 1)
        target = UNKNOWN_RANK if length == UNKNOWN else (UNKNOWN,) * length
        return TensorSpec(stretched(x, "x", target, "a shape of the form"), x.dtype)

    # -1 keeps an extent of x, so it cannot stand on an axis that x lacks.
    new_axes = 0 if x.rank is None else len(shape) - x.rank
    if new_axes < 0:
        raise ArgumentValueError(f"shape is {shape}, which has fewer axes than x (shape {x.shape})")
    if any(extent < (0 if axis < new_axes else -1) for axis, extent in enumerate(shape)):
        raise ArgumentValueError(f"shape is {shape}, but may be negative only as -1 on an axis of x (shape {x.shape})")
    if x.rank is not None:
        shape = tuple(x.shape[axis - new_axes] if n == -1 else n for axis, n in enumerate(shape))
    return TensorSpec(stretched(x, "x", shape, "shape"), x.dtype)


@register("DynamicBroadcastTo", device="cpu")
@compiled("DynamicBroadcastTo")
def dynamic_broadcast_to(op: OpRunner, x: Tensor, shape: tuple[int, ...]) -> Tensor:
    if not x.dim() and shape and min(shape) < 0:
        op.infer(x, shape)  # From a 0-d tensor, ATen does not check the extents.
    return x.expand(shape).clone(memory_format=torch.contiguous_format)


@register_infer("DynamicAtomicAddrClean")
def infer_dynamic_atomic_addr_clean(
    buffers: tuple[TensorSpec, ...], automic_add_mem_size: Shape | None
) -> tuple[TensorSpec, ...]:
    if automic_add_mem_size is None:
        return buffers
    if len(automic_add_mem_size) != len(buffers):
        raise ArgumentValueError(
            f"automic_add_mem_size has {len(automic_add_mem_size)} sizes, but there are {len(buffers)} buffers"
        )
    check_not_negative(automic_add_mem_size, "automic_add_mem_size")
    for index, (buffer, size) in enumerate(zip(buffers, automic_add_mem_size, strict=True)):
        if 0 <= (nbytes := product(buffer.shape) * buffer.dtype.itemsize) < size:
            raise ArgumentValueError(
                f"automic_add_mem_size[{index}] is {size}, but buffers[{index}] has {nbytes} bytes"
            )
    return buffers


@register("DynamicAtomicAddrClean", device="cpu")
@reads_values
def dynamic_atomic_addr_clean(
    op: OpRunner, buffers: tuple[Tensor, ...], automic_add_mem_size: tuple[int, ...] | None
) -> tuple[Tensor, ...]:
    op.infer(buffers, automic_add_mem_size)
    targets = []
    for index, buffer in enumerate(buffers):
        check_writable(buffer, f"buffers[{index}]")
        target = buffer.detach()
        if automic_add_mem_size is not None:
            if not buffer.is_contiguous():
                raise ArgumentValueError(f"buffers[{index}] is not contiguous, so it has no leading bytes to zero")
            target = target.as_strided((target.numel(),), (1,)).view(torch.uint8)[: automic_add_mem_size[index]]
        targets.append(target)
    for target in targets:
        target.zero_()
    return buffers
