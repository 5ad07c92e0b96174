"""How tensors of one dtype are reduced across a group, with the cases that gloo lacks or gets wrong."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import torch
import torch.distributed as c10d
from torch import Tensor

from ....dispatcher import ArgumentTypeError
from ....dispatcher.errors import UnknownNameError, describe
from ....dispatcher.text import suggest
from ..checks.signature import Signature, types_of
from ..members import Members
from .collective import Mover, Steps

# Each op_type, with the member of torch's ReduceOp and the function that do its work. An average is divided later.
OPS: dict[str, tuple[str, Callable[..., Tensor]]] = {
    "sum": ("SUM", torch.add),
    "avg": ("SUM", torch.add),
    "prod": ("PRODUCT", torch.mul),
    "min": ("MIN", torch.minimum),
    "max": ("MAX", torch.maximum),
    "band": ("BAND", torch.bitwise_and),
    "bor": ("BOR", torch.bitwise_or),
    "bxor": ("BXOR", torch.bitwise_xor),
}
_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_INTEGERS = (torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64)
_WIDENED = (torch.int16, torch.uint16, torch.uint32)  # Gloo lacks these, but int64 wraps to the same results.
_FOR_BOOL = {"sum": "max", "prod": "min"}  # A real sum would leave the byte 2 in a bool.


def reduce_op_named(op_type: str) -> Any:
    if op_type not in OPS:
        raise UnknownNameError(f"op_type is {op_type!r}{suggest(op_type, OPS)}")
    return getattr(c10d.ReduceOp, "PRODUCT" if op_type == "prod" else op_type.upper())


def op_type_of(op: object) -> str:
    """The op_type that a ReduceOp, or one of its members, stands for."""
    kind = cast(Any, op).op if type(op) is c10d.ReduceOp else op  # isinstance would hold for its members too.
    if type(kind) is c10d.ReduceOp.RedOpType:
        return _op_type_of_member(kind)
    raise ArgumentTypeError(f"op must be a ReduceOp, not {describe(op)}")


@functools.cache
def _op_type_of_member(member: c10d.ReduceOp.RedOpType) -> str:
    return "prod" if member.name == "PRODUCT" else member.name.lower()


class Reduction(NamedTuple):
    op_type: str
    dtype: torch.dtype  # The dtype to reduce in.
    size: int
    root: int | None  # The one rank that gets the result, or None if all do.
    is_in_rank_order: bool  # Whether the mover is sure to take the ranks in that order.

    def signature(self, verb: str, *tensors: Tensor) -> Signature:
        return Signature(verb, types_of(*tensors), self.op_type)

    def depends_on_order(self) -> bool:
        """Whether rounding could make `fold` differ from the mover. Gloo takes the ranks in an order of its own."""
        inexact = self.dtype.is_floating_point or self.dtype.is_complex
        return inexact and self.size > 2 and not self.is_in_rank_order and self.op_type not in ("min", "max")

    def fold(self, parts: Sequence[Tensor]) -> Tensor:
        """Reduce every rank's tensor here. The result may be one of them."""
        result = functools.reduce(OPS[self.op_type][1], parts)
        self._finish(result)
        return result

    def steps(self, mover: Mover, buffers: Sequence[Tensor]) -> Steps:
        """Reduce each buffer in place. They are packed, and of the working dtype."""
        yield from mover.reduce([*map(_numbers, buffers)], self._movers_op(), self.root)
        for buffer in buffers:
            self._finish(buffer)

    def scatter_steps(self, mover: Mover, output: Tensor, parts: Sequence[Tensor], are_copies: bool) -> Steps:
        yield from mover.reduce_scatter(_numbers(output), [*map(_numbers, parts)], self._movers_op(), are_copies)
        self._finish(output)

    def _movers_op(self) -> str:
        return _FOR_BOOL.get(self.op_type, self.op_type) if self.dtype == torch.bool else self.op_type

    def _finish(self, result: Tensor) -> None:
        if self.op_type == "avg":
            with torch.inference_mode(result.is_inference()):
                _numbers(result).div_(self.size)


def _numbers(buffer: Tensor) -> Tensor:
    return torch.view_as_real(buffer.detach()) if buffer.is_complex() else buffer.detach()


def reduction_of(group: Members, dtype: torch.dtype, op: object, root: int | None = None) -> Reduction:
    op_type = op_type_of(op)
    return Reduction(op_type, _working_dtype(dtype, op_type), group.size, root, group.shares_memory)


@functools.cache
def _working_dtype(dtype: torch.dtype, op_type: str) -> torch.dtype:
    if dtype in _FLOATS:
        allowed = ["sum", "prod", "min", "max", "avg"]
    elif dtype in (torch.complex64, torch.complex128):
        allowed = ["sum", "avg"]
    elif dtype in _INTEGERS or dtype in _WIDENED:
        allowed = ["sum", "prod", "min", "max", "band", "bor", "bxor"]
    else:
        raise ArgumentTypeError(f"gloo cannot reduce {dtype}; convert the tensor first")
    if op_type not in allowed:
        # Lightning, for one, divides a sum itself only if the backend is called gloo.
        advice = "; if a framework chose it, use PYBOOST_CHECK_GLOO=1 with the backend 'gloo'" * (op_type == "avg")
        raise ArgumentTypeError(f"{op_type} is not defined for {dtype}, only {', '.join(allowed)}{advice}")
    if dtype in _WIDENED:
        return torch.int64
    if op_type == "avg" and dtype.itemsize == 2:
        return torch.float32  # Two float16 values near 60000 have an average, but no sum.
    return dtype
