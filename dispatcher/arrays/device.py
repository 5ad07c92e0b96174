"""ArrayDevice, and the way between its arrays and torch's tensors."""

from typing import Any

import torch
from torch import Tensor

from .. import indices, plugins
from ..device import Device, bridge_of
from ..errors import ArgumentTypeError, DeviceError, Unsupported, describe, dtype_name
from ..tensors import check_storage
from .box import Box
from .moves import Array, Layout, Moves

names: set[str] = set()
"""Those of the ArrayDevices that have been defined. Their kernels may be annotated with arrays."""


class ArrayDevice(Moves, Device):
    """A `Device` whose kernels take and return a runtime's own immutable arrays.

    A subclass gives a `name`, a `namespace` such as `jax.numpy`, its `dtypes`, `upload` and `download`. pyboost turns
    views, writes and `cat` into the namespace's `reshape`, `transpose`, `broadcast_to`, `concatenate` and `take`, and
    into slices. For `compile`, a function such as `jax.jit` is enough.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        names.add(getattr(cls, "name", ""))

    @classmethod
    def as_tensor(cls, array: Array) -> Tensor:
        """A tensor on the current index that holds this very array, with no copy. Writes to it leave that alone."""
        return tensor_of(cls._enabled(None), array)

    @classmethod
    def as_array(cls, tensor: Tensor) -> Array:
        """The runtime's array with the values of a tensor on the device. Later writes to the tensor leave it alone."""
        return array_of(cls._enabled(tensor), tensor.resolve_neg() if isinstance(tensor, Tensor) else tensor)

    @classmethod
    def _enabled(cls, tensor: Tensor | None) -> "ArrayDevice":
        device = indices.device_at(indices.common_place([tensor])) if cls.name in plugins.enabled else None
        if not isinstance(device, cls):
            raise DeviceError(f"{cls.name} is not enabled; call pb.enable_device({cls.__name__}) first")
        return device

    def allocate(self, nbytes: int) -> Box:
        return Box(self, nbytes)

    def write(self, buffer: Box, offset: int, data: memoryview) -> None:
        with buffer.lock:
            buffer.on_host().numpy().data[offset : offset + data.nbytes] = data.cast("B")

    def read(self, buffer: Box, offset: int, out: memoryview) -> None:
        with buffer.lock:
            out.cast("B")[:] = buffer.read(offset, offset + out.nbytes).numpy().data


def tensor_of(device: ArrayDevice, array: Array) -> Tensor:
    tensor = bridge_of(device).empty(_shape_of(array), dtype := _dtype_of(device, array))
    if tensor.numel():
        device.buffer(tensor).hold(array, dtype)
    return tensor


def array_of(device: ArrayDevice, tensor: Tensor) -> Array:
    box = device.buffer(tensor)
    check_has(device, tensor.dtype)
    if not tensor.numel():
        return device.upload(torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu"))
    with box.lock:
        is_whole = box.array is not None and tensor.shape == box.array.shape and tensor.is_contiguous()
        if is_whole and tensor.dtype is box.dtype:
            return box.array
        check_storage(tensor, "a tensor")
        return box.load(tensor.dtype, _layout_of(tensor))


def store(device: ArrayDevice, tensor: Tensor, array: Array) -> None:
    """Writes an array to a tensor, and so to every view of its storage."""
    if (found := (_shape_of(array), _dtype_of(device, array))) != (tensor.shape, tensor.dtype):
        raise DeviceError(f"a {dtype_name(found[1])} array of shape {found[0]} cannot be stored in {describe(tensor)}")
    if tensor.numel():
        check_storage(tensor, "a tensor")
        with (box := device.buffer(tensor)).lock:
            box.store(tensor.dtype, _layout_of(tensor), array)


def check_has(device: ArrayDevice, dtype: torch.dtype) -> None:
    if dtype not in device.dtypes:
        raise Unsupported(f"{device.name} has no {dtype_name(dtype)}")


def _layout_of(tensor: Tensor) -> Layout:
    return Layout(tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))


def _shape_of(array: Array) -> tuple[int, ...]:
    if isinstance(array, Tensor) or not (hasattr(array, "shape") and hasattr(array, "dtype")):
        raise ArgumentTypeError(f"expected one of the runtime's arrays, but got {describe(array)}")
    return tuple(array.shape)


def _dtype_of(device: ArrayDevice, array: Array) -> torch.dtype:
    for ours, theirs in device.dtypes.items():
        if array.dtype == theirs:
            return ours
    raise ArgumentTypeError(f"got an array of {array.dtype}, which is not among the dtypes of {device.name}")
