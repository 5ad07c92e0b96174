"""What a rank can check by itself: that its tensors can be moved, and that its lists and ranks fit the group."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from ....dispatcher.errors import ArgumentTypeError, ArgumentValueError
from ....dispatcher.signals import unless_interrupt
from ....dispatcher.tensors import span
from ..errors import Call
from ..members import Members
from ..staging import is_packed, label

# None of these is quantized, or can be a lazy conjugate.
_USUAL_DTYPES = frozenset(
    [torch.float32, torch.float16, torch.bfloat16, torch.float64, torch.int64, torch.int32, torch.uint8]
)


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
    except unless_interrupt(RuntimeError):
        pass
    if tensor.is_meta:
        raise call.error(ArgumentValueError, f"{name} is on the meta device, so it has no data")
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
        kind = "nested" if tensor.is_nested else "quantized" if tensor.is_quantized else tensor.layout
        raise call.error(ArgumentTypeError, f"{name} is {kind}, but only dense tensors can be moved")
    try:
        storage = tensor.untyped_storage()
        present = storage.nbytes() if not tensor.is_cpu or storage.data_ptr() else 0
    except unless_interrupt(RuntimeError):  # Wrapper subclasses, and tensors inside vmap.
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


def contents(*tensors: Tensor) -> str:
    return ", ".join([label(tensor).decode() for tensor in tensors])


def check_root(call: Call, group: Members, name: str, root: int) -> None:
    if not 0 <= root < group.size:
        raise call.error(ArgumentValueError, f"{name} is {root}, which is out of range: {group.extent()}")


def check_list(
    call: Call, group: Members, name: str, tensors: Sequence[Tensor], like: Tensor | None, *, written: bool = False
) -> None:
    """A list must have one tensor for each rank, all of the dtype and shape of `like` if that is given."""
    if len(tensors) != group.size:
        cause = f"{name} has {len(tensors)} tensor(s), but the group's size is {group.size}"
        raise call.error(ArgumentValueError, cause)
    for index, tensor in enumerate(tensors):
        (check_output if written else check_input)(call, tensor, f"{name}[{index}]")
        if like is not None and label(tensor) != label(like):
            cause = f"{name}[{index}] is {contents(tensor)}, but the tensor is {contents(like)}"
            raise call.error(ArgumentValueError, cause)
    if written:
        check_disjoint(call, tensors, name)


def check_pairs(call: Call, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
    if not inputs or len(outputs) != len(inputs):
        raise call.error(ArgumentValueError, f"there are {len(inputs)} input(s) and {len(outputs)} output(s)")


def check_whole(call: Call, group: Members, name: str, whole: Tensor, part: Tensor) -> None:
    """`whole` must hold one `part` for each rank, be they concatenated or stacked."""
    if whole.dtype != part.dtype or whole.numel() != group.size * part.numel():
        cause = f"{name} is {contents(whole)}, but must hold {group.size} times {contents(part)}"
        raise call.error(ArgumentValueError, cause)
