"""What a rank can check by itself: that its tensors can be moved, and that its lists and ranks fit the group."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from ....dispatcher.errors import ArgumentTypeError, ArgumentValueError
from ....dispatcher.signals import unless_interrupt
from ....dispatcher.tensors import span
from ..members import Members
from ..staging import is_packed
from .signature import types_of


def one(items: Any) -> Tensor:
    """torch gives most tensors in a list of one, and the short forms of its methods give them bare."""
    tensor: Tensor = items if isinstance(items, Tensor) else _only(items)
    if type(tensor) is not Tensor and hasattr(tensor, "trigger_wait"):  # The result of a functional collective.
        tensor = tensor.trigger_wait()
    return tensor


def one_list(items: Any) -> list[Tensor]:
    """A list of tensors, which may likewise come in a list of one."""
    return [one(item) for item in (items if not items or isinstance(items[0], Tensor) else _only(items))]


def _only(items: Any) -> Any:
    if len(items) != 1:
        raise ArgumentValueError(f"it takes one item from each rank, not {len(items)}")
    return items[0]


def check_input(tensor: Tensor, name: str = "the tensor") -> bool:
    """Refuse a tensor whose elements are not simply there in memory. Returns `is_packed(tensor)`."""
    if tensor.is_meta:
        raise ArgumentValueError(f"{name} is on the meta device, so it has no data")
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
        kind = "nested" if tensor.is_nested else "quantized" if tensor.is_quantized else tensor.layout
        raise ArgumentTypeError(f"{name} is {kind}, but only dense tensors can be moved")
    try:
        storage = tensor.untyped_storage()
        present = storage.nbytes() if not tensor.is_cpu or storage.data_ptr() else 0
    except unless_interrupt(RuntimeError):  # Wrapper subclasses, and tensors inside vmap.
        raise ArgumentTypeError(f"{name} is a wrapper with no memory of its own") from None
    if storage.device.type == "meta":
        raise ArgumentValueError(f"{name} is a fake tensor, so it has no data")
    packed = is_packed(tensor)
    end = tensor.storage_offset() * tensor.itemsize + tensor.nbytes if packed else span(tensor)[1]
    if end > present and tensor.numel():
        raise ArgumentValueError(f"the storage of {name} was freed or shrunk, to {present} bytes")
    return packed


def check_output(tensor: Tensor, name: str = "the tensor") -> bool:
    """As `check_input`, and refuse also a tensor that cannot be written, as its elements overlap."""
    packed = check_input(tensor, name)
    if not packed and tensor.numel() and _overlaps_itself(tensor):
        layout = f"shape {tuple(tensor.shape)}, strides {tensor.stride()}"
        raise ArgumentValueError(f"elements of {name} overlap in memory ({layout}); clone it first")
    return packed


def check_disjoint(tensors: Sequence[Tensor], name: str) -> None:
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
        raise ArgumentValueError(f"the tensors of {name} overlap in memory; each needs its own")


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
    return ", ".join(map(str, types_of(*tensors)))


def check_list(
    group: Members, name: str, tensors: Sequence[Tensor], like: Tensor | None, *, written: bool = False
) -> None:
    """A list must have one tensor for each rank, all of the dtype and shape of `like` if that is given."""
    if len(tensors) != group.size:
        raise ArgumentValueError(f"{name} has {len(tensors)} tensor(s), but the group's size is {group.size}")
    for index, tensor in enumerate(tensors):
        (check_output if written else check_input)(tensor, f"{name}[{index}]")
        if like is not None and types_of(tensor) != types_of(like):
            raise ArgumentValueError(f"{name}[{index}] is {contents(tensor)}, but the tensor is {contents(like)}")
    if written:
        check_disjoint(tensors, name)


def check_pairs(outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
    if not inputs or len(outputs) != len(inputs):
        raise ArgumentValueError(f"there are {len(inputs)} input(s) and {len(outputs)} output(s)")


def check_whole(group: Members, name: str, whole: Tensor, part: Tensor) -> None:
    """`whole` must hold one `part` for each rank, be they concatenated or stacked."""
    if whole.dtype != part.dtype or whole.numel() != group.size * part.numel():
        raise ArgumentValueError(f"{name} is {contents(whole)}, but must hold {group.size} times {contents(part)}")
