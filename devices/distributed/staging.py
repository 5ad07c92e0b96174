"""From the caller's tensors to the packed host memory that gloo needs, and back."""

import ctypes
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.autograd.graph import increment_version

from ...dispatcher.torch_private import version_of
from . import streams

SMALL = 64 * 1024  # Up to this many bytes, a copy is cheaper than any care not to make one.
# A view through NumPy or a ctypes array costs several times as much.
_view_of: Callable[[int, int, int], memoryview] = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int
)(("PyMemoryView_FromMemory", ctypes.pythonapi))
_WRITABLE = 0x200


def is_packed(tensor: Tensor) -> bool:
    """Whether the tensor's bytes, as they lie in host memory, are its values in order."""
    return tensor.is_cpu and tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()


def host_empty(like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return torch.empty(like.shape, dtype=dtype or like.dtype, device="cpu")


def host_copy(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return host_empty(tensor, dtype).copy_(tensor.detach())


def share_storage(some: Sequence[Tensor], others: Sequence[Tensor]) -> bool:
    return bool(some) and not storages(some).isdisjoint(storages(others))


def storages(tensors: Sequence[Tensor]) -> set[int]:
    return {tensor.untyped_storage().data_ptr() for tensor in tensors if not tensor.is_sparse}


def claim(output: Tensor) -> Tensor:
    """What a collective writes to. The version moves now and never later, as checkpointing may record it in between.

    Scripts write to parameters, and to one slice of a buffer while autograd has saved another. Both must work.
    """
    if is_watchable(output):
        increment_version(output)
    return output.data  # This has a version counter of its own.


def landing(tensor: Tensor) -> Tensor:
    """Where gloo may write what is meant for `tensor`: the tensor itself if it can."""
    if not is_packed(tensor):
        return host_empty(tensor)
    increment_version(tensor)  # A backward pass must notice a write that is still under way, too.
    return tensor


def deliver(tensor: Tensor, landed: Tensor) -> None:
    """Make `tensor` hold what has landed, and let autograd know that it changed. Any thread may call this."""
    if landed is tensor:
        increment_version(tensor)
        return
    if tensor.requires_grad or tensor.is_inference():
        with torch.inference_mode() if tensor.is_inference() else torch.no_grad():
            tensor.copy_(landed)
    else:
        tensor.copy_(landed)
    if not tensor.is_cpu:
        streams.drain(tensor)


def deliver_all(tensors: Sequence[Tensor], landed: Sequence[Tensor]) -> None:
    for pair in zip(tensors, landed, strict=True):
        deliver(*pair)


def memory_of(packed: Tensor) -> memoryview:
    """The bytes of a tensor that has passed `check_input`. The view does not keep the tensor alive."""
    return _view_of(packed.data_ptr() or 1, packed.nbytes, _WRITABLE)  # An empty tensor has no address.


def as_bytes(packed: Tensor) -> Tensor:
    """The same memory as uint8, the one dtype that every collective of gloo takes."""
    with torch.inference_mode(False):  # Gloo's threads could not write to an inference tensor.
        start = packed.storage_offset() * packed.element_size() if packed.numel() else 0
        flat = torch.empty(0, dtype=torch.uint8, device="cpu")
        return flat.set_(packed.untyped_storage(), start, (packed.nbytes,), (1,))


def state_of(tensor: Tensor) -> tuple[int, int] | None:
    """Differs after torch has written to the tensor, reshaped it or moved its memory. None if unknowable."""
    return None if tensor.is_inference() else (version_of(tensor), tensor.data_ptr())


def is_watchable(tensor: Tensor) -> bool:
    """Whether the version counter moves exactly when torch writes to this tensor.

    Views of one storage share a counter, so a write to one row would seem to change all the others.
    """
    return not tensor.is_inference() and tensor.nbytes == tensor.untyped_storage().nbytes()
