"""Sets `Device.float_status` when an op computes an infinity or a NaN, on whichever route.

A program may read the register without ever having cleared it, so results are scanned from the start. After a cheap op
on a large tensor, that adds up to half to the time. So unless `Device.exact_float_status` is set, the compiled core
first asks the processor's sticky flags (finite.h). They tell of every infinity and NaN that such an op makes, but not
of one that an operand brought with it.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from .device import Device
from .errors import DeviceError
from .tensors import is_bare, map_tensors, tensors_in
from .torch_private import is_traced

# These only allocate, move or select. An infinity in their results is a mask's, or whatever the memory held.
_NO_ARITHMETIC = frozenset(
    """
    empty empty_like empty_strided new_empty resize set fill full full_like new_full clone alias cat stack _stack
    repeat repeat_interleave flip roll narrow_copy tril triu where masked_fill masked_scatter masked_select gather take
    index index_select index_copy index_fill embedding sort topk _unique _unique2 unique_consecutive unique_dim
    unique_dim_consecutive im2col channel_shuffle pixel_shuffle pixel_unshuffle constant_pad_nd reflection_pad1d
    reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d

    Empty EmptyLike NewEmpty Identity Reshape Meshgrid Pad Tile DynamicBroadcastTo TransData PixelShuffle SpaceToBatch
    SpaceToBatchND BatchToSpace BatchToSpaceND GatherNd MaskedSelect UniqueConsecutive DynamicAtomicAddrClean
    PrimWhere PrimGather PrimScatter
    """.split()  # noqa: SIM905
)

RAISE_FLAGS = frozenset(["add", "sub", "rsub", "mul", "div", "neg", "abs", "relu"])
"""Ops that IEEE 754 makes raise a flag as they overflow. A library's `log` may simply return an infinity."""


def _if_cast(result: Tensor, first: Tensor, *others: Any) -> Tensor | None:
    return None if all(tensor.dtype == result.dtype for tensor in tensors_in([first, *others])) else result


def _scattered(result: Tensor, _: Tensor, dim: int, index: Tensor, *others: Any) -> Tensor:
    return result.gather(dim, index)


def _slices(result: Tensor, _: Tensor, dim: int, index: Tensor, *others: Any) -> Tensor:
    return result.index_select(dim, index)


def _put(result: Tensor, _: Tensor, indices: Sequence[Any], values: Tensor, adds: bool, *others: Any) -> Tensor | None:
    return torch.ops.aten.index(result, indices) if adds else None


def _rows(result: Sequence[Tensor], var: Tensor, _: Tensor, grad: Tensor, indices: Tensor, *others: Any) -> Any:
    return [tensor[indices[(indices >= 0) & (indices < len(var))]] for tensor in result]


# These compute only a part of their results, or only in some calls. Each function gets the result, then the arguments.
PARTS: dict[str, Callable[..., Any]] = {
    "copy": _if_cast,
    "_to_copy": _if_cast,
    "Cast": _if_cast,
    "InplaceCopy": _if_cast,
    "PrimCopy": _if_cast,
    "scatter_add": _scattered,
    "scatter_reduce": _scattered,
    "index_add": _slices,
    "index_reduce": _slices,
    "index_put": _put,
    "_index_put_impl": _put,
    "SparseApplyAdagrad": _rows,
    "SparseApplyAdagradV2": _rows,
    "scatter": lambda result, *args: _scattered(result, *args) if any(type(each) is str for each in args) else None,
    "put": lambda result, _, index, source, adds, *out: result.take(index) if adds else None,
    "_ctc_loss": lambda result, *_: result[0],  # The other is a table of logarithms, many of them of 0.
    "InplaceIndexAdd": lambda result, var, indices, _, axis: result.index_select(axis, indices),
    "ScatterMul": lambda result, var, indices, *_: result[indices.flatten()],
    "ScatterNdAdd": lambda result, var, indices, *_: result[indices.unbind(-1)] if indices.shape[:-1].numel() else None,
}


@cache
def family(name: str) -> str:
    """The name that an op shares with its overloads and its in-place form."""
    return name.removeprefix("aten::").partition(".")[0].removesuffix("_")


def is_watched(device: Device, name: str) -> bool:
    return device.float_status is not None and family(name) not in _NO_ARITHMETIC


def noted(device: Device, name: str, written: Sequence[int], args: Sequence[Any], result: Any) -> Any:
    """Returns the result of a call of an op that `is_watched`, having set the register from it."""
    if device.float_status == 0:
        outputs = tensors_in([result, *map(args.__getitem__, written)])
        if any(map(_can_overflow, outputs)) and (part := PARTS.get(family(name))):
            outputs = tensors_in([part(*map_tensors(partial(_on_host, device), (result, *args)))])
        note(device, *dict.fromkeys(outputs))
    return result


def as_one_op(device: Device, function: Callable[[], Any]) -> Any:
    """Calls `function`, of which only the results count. Attention adds a mask of -inf, and that is no overflow."""
    was_clear, results = device.float_status == 0, function()
    if was_clear and device.float_status and not is_traced() and all(map(is_bare, tensors_in([results]))):
        device.float_status = 0
        note(device, *tensors_in([results]))
    return results


def note(device: Device, *results: Tensor) -> None:
    """Sets the register, if the device has one, for an infinity or a NaN in these tensors."""
    for result in results:
        if device.float_status != 0 or not result.numel() or not _can_overflow(result):
            continue
        values = result.detach() if result.is_cpu else _on_host(device, result)
        if values.is_complex():
            values = torch.view_as_real(values.resolve_conj())
        elif values.itemsize == 1:
            values = values.float()
        # Unlike isfinite(), these make no tensor as large as the values.
        if not (math.isfinite(values.amin()) and math.isfinite(values.amax())):
            device.float_status = 1


def _on_host(device: Device, tensor: Tensor) -> Tensor:
    try:
        return tensor.detach() if tensor.is_cpu else device.host_tensor(tensor)
    except DeviceError:  # Its memory is opaque.
        return tensor.detach().cpu()


def _can_overflow(tensor: Tensor) -> bool:
    dtype = tensor.dtype
    is_inexact = dtype.is_complex or (dtype.is_floating_point and dtype is not torch.float4_e2m1fn_x2)
    return is_inexact and tensor.layout is torch.strided and not tensor.is_nested
