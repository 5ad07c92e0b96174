"""From the caller's tensors to the packed host memory that gloo needs, and back."""

import ctypes
import functools
import hashlib
import sys
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor
from torch.autograd.graph import increment_version

from ...dispatcher.errors import ArgumentTypeError, ArgumentValueError
from ...dispatcher.tensors import span
from ...dispatcher.torch_private import version_of
from . import streams
from .errors import Call

SMALL = 64 * 1024  # Up to this many bytes, a copy is cheaper than any care not to make one.
MAX_TEXT = 4096  # Bytes of description that may go with a message.
# None of these is quantized, or can be a lazy conjugate.
_USUAL_DTYPES = frozenset(
    [torch.float32, torch.float16, torch.bfloat16, torch.float64, torch.int64, torch.int32, torch.uint8]
)
# The whole address space, from address 1. A slice of it costs far less than any other view of a tensor's bytes.
_MEMORY = memoryview((ctypes.c_char * sys.maxsize).from_address(1)).cast("B")


def abridge(text: str) -> str:
    """Shorten a text to fit MAX_TEXT, in a way that keeps different texts different."""
    if len(text) <= MAX_TEXT // 4:  # UTF-8 takes up to four bytes a character.
        return text
    return f"{text[: MAX_TEXT // 5]}... ({hashlib.blake2b(text.encode(), digest_size=8).hexdigest()})"


@functools.lru_cache(maxsize=1024)
def _label(dtype: torch.dtype, shape: Sequence[int]) -> bytes:
    return abridge(f"{dtype} {tuple(shape)}").encode()


def label(tensor: Tensor) -> bytes:
    """What both ends must agree on. It is compared and shown, never parsed."""
    return _label(tensor.dtype, tensor.shape)


def check_input(call: Call, tensor: Tensor, name: str = "the tensor") -> bool:
    """Refuse a tensor whose elements are not simply there in memory. Returns `is_packed(tensor)`."""
    try:  # Every message pays for this, so the common case is settled first, in as few calls as can be.
        if (
            tensor.is_cpu
            and tensor.dtype in _USUAL_DTYPES
            and tensor.is_contiguous()
            and not tensor.is_nested
            and (start := (storage := tensor.untyped_storage()).data_ptr())
            and tensor.data_ptr() + tensor.nbytes <= start + storage.nbytes()
        ):
            return not tensor.is_neg()
    except RuntimeError:
        pass
    if tensor.is_meta:
        raise call.error(ArgumentValueError, f"{name} is on the meta device, so it has no data")
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
        kind = "nested" if tensor.is_nested else "quantized" if tensor.is_quantized else tensor.layout
        raise call.error(ArgumentTypeError, f"{name} is {kind}, but only dense tensors can be moved")
    try:
        storage = tensor.untyped_storage()
        present = storage.nbytes() if not tensor.is_cpu or storage.data_ptr() else 0
    except RuntimeError:  # Wrapper subclasses, and tensors inside vmap.
        raise call.error(ArgumentTypeError, f"{name} is a wrapper with no memory of its own") from None
    if storage.device.type == "meta":
        raise call.error(ArgumentValueError, f"{name} is a fake tensor, so it has no data")
    if tensor.numel() and span(tensor)[1] > present:
        raise call.error(ArgumentValueError, f"the storage of {name} was freed or shrunk, to {present} bytes")
    return is_packed(tensor)


def check_output(call: Call, tensor: Tensor, name: str = "the tensor") -> None:
    """As `check_input`, and refuse also a tensor that cannot be written, as its elements overlap."""
    packed = check_input(call, tensor, name)
    if not packed and tensor.numel() and _overlaps_itself(tensor):
        raise call.error(
            ArgumentValueError,
            f"elements of {name} overlap in memory (shape {tuple(tensor.shape)}, strides {tensor.stride()}); "
            "clone it first",
        )


def check_disjoint(call: Call, tensors: Sequence[Tensor], name: str) -> None:
    """Refuse a list of outputs that share memory, such as `[torch.empty(3)] * 2`."""
    extents = sorted(
        (tensor.data_ptr(), tensor.data_ptr() + _reach(tensor), index)
        for index, tensor in enumerate(tensors)
        if tensor.numel()
    )
    if all(end <= start for (_, end, _), (start, _, _) in pairwise(extents)):
        return
    # Extents may interleave and still be disjoint, as the columns of a matrix are.
    addresses = [_offsets(tensor) * tensor.element_size() + tensor.data_ptr() for tensor in tensors]
    if _has_repeats(torch.cat(addresses)):
        raise call.error(ArgumentValueError, f"the tensors of {name} overlap in memory; each needs its own")


def _reach(tensor: Tensor) -> int:
    """The bytes from a tensor's first element to just past its last."""
    start, stop = span(tensor)
    return stop - start


def _overlaps_itself(tensor: Tensor) -> bool:
    reach = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride < reach:
            return tensor.nbytes > _reach(tensor) or _has_repeats(_offsets(tensor))
        reach += (size - 1) * stride
    return False


def _offsets(tensor: Tensor) -> Tensor:
    offsets = torch.zeros((), dtype=torch.int64, device="cpu")
    for size, stride in zip(tensor.shape, tensor.stride(), strict=True):
        offsets = offsets.unsqueeze(-1) + torch.arange(size, device="cpu") * stride
    return offsets.flatten()


def _has_repeats(values: Tensor) -> bool:
    return bool(values.unique().numel() < values.numel())


def is_packed(tensor: Tensor) -> bool:
    """Whether the tensor's bytes, as they lie in host memory, are its values in order."""
    return tensor.is_cpu and tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()


def host_empty(like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return torch.empty(like.shape, dtype=dtype or like.dtype, device="cpu")


def host_copy(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return host_empty(tensor, dtype).copy_(tensor.detach())


def share_storage(some: Sequence[Tensor], others: Sequence[Tensor]) -> bool:
    return bool(some) and not _storages(some).isdisjoint(_storages(others))


def _storages(tensors: Sequence[Tensor]) -> set[int]:
    return {tensor.untyped_storage().data_ptr() for tensor in tensors if not tensor.is_sparse}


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
    with torch.inference_mode() if tensor.is_inference() else torch.set_grad_enabled(False):
        tensor.copy_(landed)
    if not tensor.is_cpu:
        streams.drain(tensor)


def deliver_all(tensors: Sequence[Tensor], landed: Sequence[Tensor]) -> None:
    for pair in zip(tensors, landed, strict=True):
        deliver(*pair)


def memory_of(packed: Tensor, nbytes: int) -> memoryview:
    """The bytes of a tensor that has passed `check_input`. The view does not keep the tensor alive."""
    start = packed.data_ptr() - 1
    return _MEMORY[start : start + nbytes]


def as_bytes(packed: Tensor) -> Tensor:
    """The same memory as uint8, the one dtype that every collective of gloo takes."""
    with torch.inference_mode(False):  # Gloo's threads could not write to an inference tensor.
        start = packed.storage_offset() * packed.element_size() if packed.numel() else 0
        flat = torch.empty(0, dtype=torch.uint8, device="cpu")
        return flat.set_(packed.untyped_storage(), start, (packed.nbytes,), (1,))


State = tuple[int, int] | None


def state_of(tensor: Tensor) -> State:
    """Differs after torch has written to the tensor, reshaped it or moved its memory. None if unknowable."""
    try:
        return version_of(tensor), tensor.data_ptr()
    except RuntimeError:  # An inference tensor has no version.
        return None


def is_watchable(tensor: Tensor) -> bool:
    """Whether the version counter moves exactly when torch writes to this tensor.

    Views of one storage share a counter, so a write to one row would seem to change all the others.
    """
    return not tensor.is_inference() and tensor.nbytes == tensor.untyped_storage().nbytes()


class Source:
    """A message on its way out: the caller's own memory if a change to it would be noticed, or else a copy."""

    __slots__ = ("_original", "_state", "data")

    CHANGED = "the tensor was modified in place while it was being sent"

    def __init__(self, packed: Tensor, *, frozen: bool) -> None:
        self._original: Tensor | None = None
        if frozen:
            self.data = packed
        elif packed.nbytes <= SMALL or not is_watchable(packed):
            self.data = host_copy(packed)
        else:
            self.data = packed.detach()  # Keeps the memory, should the caller point the tensor elsewhere.
            self._original, self._state = packed, state_of(packed)

    def changed(self) -> bool:
        return self._original is not None and state_of(self._original) != self._state
