"""How a kernel can be wrong, and how that is told."""

from typing import Literal, NamedTuple

from torch import Tensor

from ...dispatcher.call.op import Args, Op
from ...dispatcher.errors import PyboostError, describe, dtype_name
from .calls import tensor_arguments

Kind = Literal["raised", "accepted", "form", "values", "mutation", "aliasing", "gradient"]


class Fault(NamedTuple):
    kind: Kind  # A smaller case shows the same bug only if this stays the same.
    text: str


class MismatchError(PyboostError, AssertionError):
    """A device's kernel disagrees with the CPU."""


def mismatch(op: Op, device: str, args: Args, fault: Fault, *notes: str) -> MismatchError:
    """The error for a fault. It has a line for each argument, with all about a tensor but its values."""
    lines = [f"on {device}, {fault.text}"]
    for slot, (name, value) in enumerate(zip(op.names, args, strict=True)):
        tensors = tensor_arguments(op, args, (slot,))
        lines += [f"{label}: {_describe_tensor(tensor)}" for label, tensor in tensors] or [f"{name}: {describe(value)}"]
    error = MismatchError("\n  ".join([*lines, *notes]))
    error.op = op.name
    return error


def _describe_tensor(tensor: Tensor) -> str:
    offset = f", storage offset {tensor.storage_offset()}" if tensor.storage_offset() else ""
    return f"{dtype_name(tensor.dtype)}, shape {tuple(tensor.shape)}, strides {tensor.stride()}{offset}"


def summarise(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".strip().removesuffix(":")
