"""Rules of the ops that copy, convert or clear a tensor."""

import torch

from ..call.registry import register_infer
from ..errors import ArgumentValueError
from ..schema.spec import UNKNOWN, UNKNOWN_RANK, TensorSpec
from .checks import stretched, with_rank
from .shapes import Shape, check_not_negative, product


@register_infer("Identity")
def identity(input_x: TensorSpec) -> TensorSpec:
    return input_x


@register_infer("Cast")
def cast(x: TensorSpec, dst_type: torch.dtype) -> TensorSpec:
    return TensorSpec(x.shape, dst_type)


@register_infer("InplaceCopy")
def inplace_copy(input: TensorSpec, src: TensorSpec, non_blocking: bool) -> TensorSpec:
    return TensorSpec(stretched(src, "src", input.shape, "the shape of input,"), input.dtype)


@register_infer("DynamicBroadcastTo")
def dynamic_broadcast_to(x: TensorSpec, shape: Shape | TensorSpec) -> TensorSpec:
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


@register_infer("DynamicAtomicAddrClean")
def dynamic_atomic_addr_clean(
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
