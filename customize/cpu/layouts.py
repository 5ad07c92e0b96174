"""The ops that put a tensor's elements, or the numbers of its axes, in another layout."""

from torch import Tensor

from ...dispatcher import ArgumentValueError, OpRunner, TensorSpec, register, register_infer
from ...dispatcher.errors import UnknownNameError
from ...dispatcher.infer.checks import INDICES, check_dtype, with_shape
from ...dispatcher.infer.shapes import Shape, agree, check_not_negative
from ...dispatcher.text import suggest
from ..layouts import BLOCKED, PLAIN, VOLUMES, change_layout, shape_in, standard_extents


@register_infer("TransData")
def infer_trans_data(src: TensorSpec, src_format: str, dst_format: str, shape: Shape | None, groups: int) -> TensorSpec:
    _check_formats(src_format, dst_format)
    if groups != 1:
        raise ArgumentValueError(f"groups is {groups}, but only 1 is supported")
    if shape is not None:
        check_not_negative(shape, "shape")

    if src_format in BLOCKED and src_format != dst_format:
        if shape is None:
            raise ArgumentValueError(f"the result's shape must be given, since the padding of {src_format} hides it")
        blocked = shape_in(src_format, shape, dst_format, src.dtype)
        with_shape(src, "src", blocked, f"to be the {src_format} form of shape {shape} in {dst_format}")
        return TensorSpec(shape, src.dtype)

    result = shape_in(dst_format, src.shape, src_format, src.dtype)
    if shape is None:
        return TensorSpec(result, src.dtype)
    # A shape of lower rank undoes the filling in of the missing axes.
    filled = dst_format in ("ND", "NCHW") and src_format != dst_format and len(result) == 4
    if agree(result, standard_extents(shape, dst_format, "NCHW") if filled else shape) is None:
        raise ArgumentValueError(f"shape is {shape}, but src (shape {src.shape}) has shape {result} in {dst_format}")
    return TensorSpec(shape, src.dtype)


@register("TransData", device="cpu")
def trans_data(
    op: OpRunner, src: Tensor, src_format: str, dst_format: str, shape: tuple[int, ...] | None, groups: int
) -> Tensor:
    return change_layout(src, src_format, dst_format, op.infer(src, src_format, dst_format, shape, groups).shape)


@register_infer("DataFormatDimMap")
def infer_data_format_dim_map(x: TensorSpec, src_format: str, dst_format: str) -> TensorSpec:
    check_dtype(x, "x", INDICES)
    _check_known(("NHWC", "NCHW"), src_format=src_format, dst_format=dst_format)
    return x


@register("DataFormatDimMap", device="cpu")
def data_format_dim_map(op: OpRunner, x: Tensor, src_format: str, dst_format: str) -> Tensor:
    op.infer(x, src_format, dst_format)
    return x.new_tensor([src_format.index(axis) for axis in dst_format]).take(x.long() % 4)


def _check_known(known: tuple[str, ...], **formats: str) -> None:
    for name, given in formats.items():
        if given not in known:
            raise UnknownNameError(f"{name} is {given!r}, which is no format of this op{suggest(given, known)}")


def _check_formats(src_format: str, dst_format: str) -> None:
    _check_known(PLAIN + BLOCKED, src_format=src_format, dst_format=dst_format)
    both = {src_format, dst_format}
    if len(both.intersection(BLOCKED)) == 2:
        raise ArgumentValueError(f"{src_format} and {dst_format} are both blocked; go through a plain layout")
    if len({layout in VOLUMES for layout in both - {"ND", "FRACTAL_NZ"}}) == 2:
        raise ArgumentValueError(f"{src_format} and {dst_format} do not have the same axes")
