"""Copies. One between the host and the device is a transfer; one within the device is an op with a route."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...dispatcher import float_status, indices, profiler, torch_private
from ...dispatcher.arrays.device import ArrayDevice, array_of, store
from ...dispatcher.call.aten import find_op
from ...dispatcher.call.op import PLAIN
from ...dispatcher.call.policy import COPY
from ...dispatcher.call.route import launch, route_of
from ...dispatcher.call.steps import NeedsData, thread
from ...dispatcher.decompose.decomposition import has_primitives
from ...dispatcher.errors import Unsupported
from ...dispatcher.tensors import span
from ...dispatcher.writes import check_writable
from .constants import table
from .host import Stage
from .memory import Memory, memories

_COPY, _TO_COPY = find_op(COPY), find_op("aten::_to_copy")
_FEW_BYTES = 1 << 18  # To move so many costs no more than a launch.
_allocate_and_copy = torch_private.cpu_kernel(_TO_COPY.overload)


def kernels() -> dict[str, Callable[..., Any]]:
    return {"_copy_from": copy_from, "_to_copy": to_copy}


def to_copy(tensor: Tensor, **options: Any) -> Any:
    options["non_blocking"] = False  # A Device is done with the host's memory when a copy returns.
    place, dtype, device = tensor.device, options.get("dtype"), options.get("device")
    is_cast = dtype not in (None, tensor.dtype) and options.get("layout") in (None, torch.strided)
    stays = place in memories and (device is None or (device.type == place.type and indices.place_of(device) == place))
    if is_cast and stays and route_of(_TO_COPY, place).steps:
        return launch(_TO_COPY, place, _TO_COPY.bind((tensor,), options))
    return _allocate_and_copy(tensor, **options)


def copy_from(source: Tensor, target: Tensor, non_blocking: bool = False) -> Tensor:
    memory = memories.get(target.device) or memories[source.device]
    if (place := memory.place) != target.device and not target.is_cpu:
        return target.copy_(source.cpu())  # A GPU is reached through the host, as another index is below.
    if thread.recorder is not None and source.is_cpu and not target.is_cpu:
        return _record_upload(memory, source, target)
    if source.device != place or target.device != place:
        _transfer(memory, source if source.device == place else source.cpu(), target)
        return target

    route, args = route_of(_COPY, place), (target, source, False)
    if thread.recorder is not None and not target.numel():
        return target
    if not target.numel() or not (route.steps or _is_opaque(memory, target) or _is_opaque(memory, source)):
        _transfer(memory, source, target)  # The data stays in the device's memory.
    elif source.is_conj() and target.is_complex() and not _is_lazy(target) and has_primitives(place.type):
        copy_from(source.conj(), target).imag.neg_()
    elif _is_lazy(source):
        route.otherwise(args, [Unsupported("its source is a lazy view, which only a copy could resolve")])
    else:
        launch(_COPY, place, args)
    return target


def _record_upload(memory: Memory, source: Tensor, target: Tensor) -> Tensor:
    """The values can depend only on the kind of call, so they become a constant of the record."""
    try:
        return target.copy_(table(memory, source.to(target.dtype))) if target.numel() else target
    except Unsupported:
        raise NeedsData from None  # A transfer needs no kernel.


def _transfer_packed(memory: Memory, source: Tensor, target: Tensor) -> bool:
    """Moves a few elements that lie far apart on the device, through a copy there. False if they are not such."""
    ours = target if source.is_cpu else source
    start, stop = span(ours)
    if stop - start <= 4 * ours.nbytes + _FEW_BYTES or _is_lazy(ours) or thread.running or not _is_opaque(memory, ours):
        return False
    for step in route_of(_COPY, memory.place).steps:
        with contextlib.suppress(Unsupported):
            packed = memory.empty(ours.shape, ours.dtype)
            if source.is_cpu:
                _transfer(memory, source, packed)
                step.run((target, packed, False), PLAIN)
            else:
                step.run((packed, source, False), PLAIN)
                _transfer(memory, packed, target)
            return True
    return False


def _transfer(memory: Memory, source: Tensor, target: Tensor) -> None:
    memory.wait(target.untyped_storage() if source.is_cpu else None)
    if isinstance(device := memory.device, ArrayDevice) and _transfer_array(memory, device, source, target):
        profiler.count_copy(target.numel() * target.element_size())
        return
    if source.is_cpu != target.is_cpu and _transfer_packed(memory, source, target):
        return
    if source.is_cpu and _is_opaque(memory, target) and target.is_contiguous() and not _is_lazy(target):
        # The source's own bytes can go, if they need no conversion.
        values = source.to(target.dtype).expand(target.shape).resolve_conj().resolve_neg().contiguous()
        start, stop = span(values)
        block = memory.block_of(target.untyped_storage())
        memory.upload(block, values.untyped_storage(), start, stop, shift=span(target)[0] - start)
        return
    stage = Stage(memory)
    stage.will_write([target], resizable=False, overwrite=True)
    stage.host_tensor(target).copy_(stage.host_tensor(source))
    stage.write_back(target)
    if source.dtype != target.dtype and not target.is_cpu:
        float_status.note(memory.device, stage.host_tensor(target))
    if source.is_cpu != target.is_cpu and not stage.copies:
        profiler.count_copy(target.numel() * target.element_size())


def _transfer_array(memory: Memory, device: ArrayDevice, source: Tensor, target: Tensor) -> bool:
    """Moves values with their shape and dtype. False if they must go as bytes."""
    ours = target if source.is_cpu else source
    if source.is_cpu == target.is_cpu or ours.dtype not in device.dtypes or _is_lazy(ours) or not target.numel():
        return False
    if (block := memory.block_of(ours.untyped_storage())).is_slice or not block.nbytes or block.buffer.host is not None:
        return False
    if source.is_cpu:
        check_writable(target, "self")
        store(device, target, device.upload(torch.empty(target.shape, dtype=target.dtype, device="cpu").copy_(source)))
    elif thread.is_traced:
        raise NeedsData
    else:
        target.copy_(device.download(array_of(device, source)))
    return True


def _is_opaque(memory: Memory, tensor: Tensor) -> bool:
    return memory.block_of(tensor.untyped_storage()).host is None


def _is_lazy(tensor: Tensor) -> bool:
    return tensor.is_conj() or tensor.is_neg()
