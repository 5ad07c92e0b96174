"""An op's result as a whole, and as its new outputs alone, which is how torch's schemas have it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .. import torch_private
from ..errors import ExecutionError, Unsupported, describe
from ..schema.model import Kind
from ..schema.spec import UNKNOWN, TensorSpec
from .op import Args, Op


def are_tensors(op: Op) -> bool:
    """Whether all that the op does is to return or to write tensors."""
    kinds = {result.type.kind for result in op.schema.returns}
    return kinds == {Kind.TENSOR} or (not kinds and bool(op.written_slots))


def new_in(op: Op, result: Any) -> list[Any]:
    """The outputs in a result, but for those that are arguments which were written."""
    declared = op.schema.returns
    if len(declared) > 1 and not (isinstance(result, (tuple, list)) and len(result) == len(declared)):
        raise ExecutionError(f"it must give {len(declared)} outputs, not {describe(result)}")
    items = result if len(declared) > 1 else [result]
    return [item for item, each in zip(items, declared, strict=False) if not each.inplace]


def result_of(op: Op, args: Args, new: Sequence[Any]) -> Any:
    rest = list(new[::-1])
    items = [args[op.names.index(each.inplace)] if each.inplace else rest.pop() for each in op.schema.returns]
    return packed([tuple(item) if isinstance(item, list) else item for item in items])


def from_torch(op: Op, args: Args, returned: Any) -> Any:
    """The op's result, from that of its torch op."""
    return result_of(op, args, returned if isinstance(returned, tuple) else [returned])


def shares_memory(output: torch.Tensor, others: Sequence[torch.Tensor]) -> bool:
    return any(torch_private.share_storage(output, other) for other in others)


def undeclared_view() -> ExecutionError:
    return ExecutionError("its result shares an argument's memory; declare it with `view: true`, or return a clone")


def packed(items: Sequence[Any]) -> Any:
    """As a function returns them: none, one alone, or a tuple."""
    return tuple(items) if len(items) > 1 else items[0] if items else None


def inferred(op: Op, place: torch.device, args: Args, unknown: Callable[[], Any] | None = None) -> Any:
    """The result that the infer rule describes, not initialised. `unknown()` supplies an extent that it leaves open."""

    def allocate(spec: Any) -> Any:
        if not isinstance(spec, TensorSpec):
            return spec and tuple(map(allocate, spec))
        if spec.rank is None or (unknown is None and UNKNOWN in spec.shape):
            raise Unsupported(f"its infer rule gives {spec}, so the output's shape depends on values")
        shape = [unknown() if unknown and extent == UNKNOWN else extent for extent in spec.shape]
        return torch.empty(shape, dtype=spec.dtype, device=place)

    with torch_private.without_modes():  # A rule may try torch ops on small tensors of its own.
        specs = op.infer(*args)
    return result_of(op, args, [allocate(spec) for spec in new_in(op, specs)])
