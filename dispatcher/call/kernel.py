"""A customize function, and what it asks of the arguments that it is given."""

import cmath
import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor

from ..errors import Unsupported, describe, dtype_name
from ..schema.values import Number
from ..signals import unless_interrupt

F = TypeVar("F", bound=Callable[..., Any])

# These select elements rather than hold them, so a kernel's `dtypes` says nothing about them.
_SELECTORS = frozenset(
    ["index", "indices", "mask", "condition", "sorter", "offsets", "target", "group_list", "repeats"]
)
# torch rounds a Python number to these before it computes. With the others it may keep more of the number.
_FULL_PRECISION = (torch.float32, torch.float64, torch.complex64, torch.complex128)
_DTYPE = operator.attrgetter("dtype")


@dataclass(frozen=True)
class Kernel:
    function: Callable[..., Any]
    device: str
    dtypes: frozenset[torch.dtype] | None = None
    rows: tuple[object, ...] = ()
    boxed: frozenset[int] = frozenset()  # the positions that it takes boxed
    adapters: tuple[tuple[int, Callable[[Any], Any]], ...] = ()  # from the plain form to the annotated one
    tensor_only: frozenset[int] = frozenset()  # where a caller may pass a number, but it wants a tensor
    built_in: bool = False  # It is pyboost's own, and so is known to keep nothing that it is given or returns.

    @property
    def takes_plain(self) -> bool:
        """Whether every call can go straight to the function, with its arguments in their plain form."""
        return self.dtypes is None and not self.adapters and not self.tensor_only

    @property
    def reads_values(self) -> bool:
        return hasattr(self.function, "reads_values")


def reads_values(function: F) -> F:
    """Marks a built-in function that depends on its tensors' values or bytes, so that no tracer follows it."""
    vars(function)["reads_values"] = True
    return function


def with_kernel(kernels: Sequence[Kernel], new: Kernel) -> tuple[Kernel, ...]:
    """The overloads after `new` is registered: it comes first, and replaces any that takes the same calls."""
    return (new, *(old for old in kernels if (old.boxed, old.dtypes) != (new.boxed, new.dtypes)))


def choose(kernels: Sequence[Kernel], dtypes: set[torch.dtype], boxed: frozenset[int]) -> Kernel:
    """Of the first device that has any for these dtypes: the one that needs the least boxing, and then the newest."""
    best = None
    for kernel in kernels:
        if (kernel.dtypes is None or dtypes <= kernel.dtypes) and (
            best is None or (kernel.device == best.device and len(kernel.boxed ^ boxed) < len(best.boxed ^ boxed))
        ):
            best = kernel
    if best is None:
        offered = " or ".join(_listed(kernel.dtypes or ()) for kernel in kernels)
        raise Unsupported(f"its kernel takes {offered}, but the call has {_listed(dtypes)}")
    return best


def _listed(dtypes: Iterable[torch.dtype]) -> str:
    return ", ".join(sorted(map(dtype_name, dtypes)))


def operands(names: Sequence[str], values: Sequence[Any]) -> list[Tensor]:
    """The tensors that hold a call's data, as opposed to its indices and masks."""
    found = []
    for name, value in zip(names, values, strict=True):
        for item in value if isinstance(value, (tuple, list)) else (value,):
            if isinstance(item, Tensor) and (name not in _SELECTORS or item.is_floating_point()):
                found.append(item)
    return found


def number_dtype(number: Number, beside: Sequence[Tensor]) -> torch.dtype:
    """The dtype in which torch computes with `number` and these tensors."""
    if not beside:
        return torch.tensor(number, device="cpu").dtype
    return functools.reduce(torch.promote_types, [torch.result_type(tensor, number) for tensor in beside])


def call_dtypes(names: Sequence[str], values: Sequence[Any], tensor_slots: Sequence[int]) -> set[torch.dtype]:
    """The dtypes that a kernel must support for a call: of its operands, its numbers and its dtype arguments."""
    tensors = operands(names, values)
    dtypes = set(map(_DTYPE, tensors))
    for slot, value in enumerate(values):
        if isinstance(value, torch.dtype):
            dtypes.add(value)
        elif isinstance(value, Number) and slot in tensor_slots:
            dtypes.add(number_dtype(value, tensors))
    return dtypes or {torch.get_default_dtype()}


def number_as_tensor(number: Number, beside: Sequence[Tensor], place: torch.device) -> Tensor:
    """A 0-d tensor that gives the result that `number` would. Where there is none, the call is Unsupported."""
    dtype = number_dtype(number, beside)
    try:
        tensor = torch.tensor(number, dtype=dtype, device="cpu")
    except unless_interrupt(RuntimeError, OverflowError, ValueError):
        tensor = None
    if tensor is None or not (dtype in _FULL_PRECISION or tensor.item() == number or cmath.isnan(number)):
        raise Unsupported(f"its kernel takes only tensors, and {dtype_name(dtype)} cannot hold {describe(number)}")
    return tensor.to(place)
