"""Watches a user's function for what it does outside torch, which neither autograd nor a tracer can follow."""

import weakref
from collections.abc import Callable, Container, Iterable
from typing import Any

from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode

from ..tensors import has_values, is_bare, is_inexact, tensors_in

# What a torch function does, by its name.
_SHARES_MEMORY = frozenset(["numpy", "__array__", "__dlpack__", "data_ptr"])
_GIVES_VALUES = frozenset(["tolist", "item", "__float__", "__complex__", "__int__", "__index__"])
_DECIDES = frozenset(["__bool__", "__contains__", "is_nonzero", "equal", "allclose"])
_TAKES_VALUES = frozenset(["tensor", "as_tensor", "asarray", "new_tensor"])
_ALLOCATES = frozenset(["empty", "empty_like", "empty_strided", "new_empty"])

EXITS = _SHARES_MEMORY | _GIVES_VALUES | _DECIDES
"""The functions by which values leave torch."""
SILENT_EXITS = _SHARES_MEMORY | {"tolist"}
"""Those of them that some tracer neither refuses nor warns of."""

# Where a tensor's values come from. A result has the flags of all its operands.
SOURCE = 1  # an argument whose derivative is wanted, even if by way of `detach`
OUTSIDE = 2  # NumPy, or whatever else was given its memory


class LeftTorch(BaseException):
    """Stops a function before it does what a tracer would miss. Its own `except Exception` must not catch this."""


class Watch(TorchFunctionMode):
    """Sees each torch call of a function that was given these tensors. At `stops_at` it raises LeftTorch."""

    def __init__(self, args: Iterable[Tensor], sources: Iterable[Tensor] = (), stops_at: Container[str] = ()) -> None:
        super().__init__()
        self.stops_at = stops_at
        self.has_leaked = False  # The values of a source have left torch.
        self._flags: dict[int, tuple[weakref.ref[Tensor], int]] = {}
        self._mark(args, 0)
        self._mark(sources, SOURCE)
        self._args = set(self._flags)

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs, flags = getattr(func, "__name__", ""), kwargs or {}, 0
        given = tensors_in([args, *kwargs.values()])
        for tensor in given:
            flags |= self.flags_of(tensor)
        if name in EXITS and given:
            # A tracer's stand-in has no values to lose: the tracer records the question, or refuses it.
            if name in self.stops_at and (name in _SHARES_MEMORY or has_values(given[0])):
                raise LeftTorch
            self.has_leaked |= name not in _DECIDES and bool(flags & SOURCE)
            if name in _SHARES_MEMORY and id(given[0]) not in self._args:
                self._mark(given[:1], flags | OUTSIDE)
        result = func(*args, **kwargs)
        if name == "detach":
            flags &= SOURCE
        elif name in _TAKES_VALUES and self.has_leaked:
            flags |= OUTSIDE
        if name not in _ALLOCATES:
            self._mark(given[:1] if name == "__setitem__" else tensors_in([result]), flags)
        return result

    def knows(self, tensor: Tensor) -> bool:
        """Whether it is an argument, or a torch call gave it its values."""
        return id(tensor) in self._flags and self._flags[id(tensor)][0]() is tensor

    def flags_of(self, tensor: Tensor) -> int:
        if not is_inexact(tensor):
            return 0
        if isinstance(tensor.grad_fn, BackwardCFunction):  # Its own backward answers for whatever made it.
            return SOURCE
        if self.knows(tensor):
            return self._flags[id(tensor)][1]
        # Memory that torch only borrows, as from an array, cannot be resized.
        return OUTSIDE if self.has_leaked and is_bare(tensor) and not tensor.untyped_storage().resizable() else 0

    def _mark(self, tensors: Iterable[Tensor], flags: int) -> None:
        for tensor in tensors:
            self._flags[id(tensor)] = weakref.ref(tensor), flags
