"""Sets `Device.float_status` when an op computes an infinity or a NaN, on whichever route.

A program may read the register without ever having cleared it, so every result is looked at until one sets it.
That takes one pass over memory that has just been written. The compiled core does the same in finite.h.
"""

import math
from collections.abc import Callable, Sequence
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
_FLOATS = frozenset([torch.float16, torch.bfloat16, torch.float32, torch.float64])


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


def family(name: str) -> str:
    """The name that an op shares with its overloads and its in-place form."""
    return name.removeprefix("aten::").partition(".")[0].removesuffix("_")


def is_watched(device: Device, name: str) -> bool:
    return device.float_status is not None and family(name) not in _NO_ARITHMETIC


def watched(device: Device, name: str, written: Sequence[int], function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, which serves an op and takes its arguments last, made to set the register."""
    if not is_watched(device, name):
        return function
    part = PARTS.get(family(name))
    is_whole = part is None and not written

    def on_host(tensor: Tensor) -> Tensor:
        tensor = tensor.detach() if tensor.requires_grad else tensor
        try:
            return tensor if tensor.is_cpu else device.host_tensor(tensor)
        except DeviceError:  # Its memory is opaque.
            return tensor.cpu()

    def run(*given: Any) -> Any:
        result, args = function(*given), given[-1]
        if device.float_status != 0:
            return result
        is_plain = is_whole and type(result) is Tensor and result.is_cpu and result.layout is torch.strided
        if is_plain and result.dtype in _FLOATS and math.isfinite(result.sum().item()):
            return result  # The commonest case, with no further call.
        outputs = tensors_in([result, *[args[slot] for slot in written]])
        computed = list({id(tensor): tensor for tensor in outputs if _can_overflow(tensor)}.values())
        if computed and part:
            computed = tensors_in([part(*map_tensors(on_host, (result, *args)))])
        note(device, *map(on_host, computed))
        return result

    return run


def as_one_op(device: Device, function: Callable[[], Any]) -> Any:
    """Calls `function`, of which only the results count. Attention adds a mask of -inf, and that is no overflow."""
    was_clear, results = device.float_status == 0, function()
    if was_clear and device.float_status and not is_traced() and all(map(is_bare, tensors_in([results]))):
        device.float_status = 0
        note(device, *[tensor.detach().cpu() for tensor in tensors_in([results])])
    return results


def note(device: Device, *results: Tensor) -> None:
    """Sets the register, if the device has one, for an infinity or a NaN in these host tensors."""
    if device.float_status == 0 and not all(map(_is_finite, filter(_can_overflow, results))):
        device.float_status = 1


def _can_overflow(tensor: Tensor) -> bool:
    dtype = tensor.dtype
    is_inexact = dtype.is_complex or (dtype.is_floating_point and dtype is not torch.float4_e2m1fn_x2)
    return is_inexact and tensor.layout is torch.strided and not tensor.is_nested


def _is_finite(values: Tensor) -> bool:
    if values.is_complex():
        values = torch.view_as_real(values.resolve_conj())
    elif values.itemsize == 1:
        values = values.float()
    # Unlike isfinite(), these make no tensor as large as the values. The sum is the quickest, but may itself overflow.
    if not values.numel() or (values.dtype is not torch.float16 and math.isfinite(values.sum())):
        return True
    return all(map(math.isfinite, values.aminmax() if values.is_contiguous() else (values.amin(), values.amax())))
