"""Lets one thread draw from a generator of its own.

To save the default generator's state and restore it would also take back what other threads drew meanwhile, and they
would draw the same numbers again.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from . import torch_private
from .tensors import tensors_in

_TORCHS_OWN = ("aten", "prim", "prims", "profiler", "c10d")


@contextlib.contextmanager
def drawing_from(find_generator: Callable[[], torch.Generator]) -> Iterator[None]:
    """In the block, an op of this thread's that would use the CPU's default generator asks for another."""
    with torch_private.in_mode(_Redirect(find_generator)):
        yield


class _Redirect:
    def __init__(self, find_generator: Callable[[], torch.Generator]) -> None:
        self._find_generator = find_generator

    def __torch_dispatch__(self, overload: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # A custom op may draw without saying so. A mode below this one, such as a tracer, must see it whole, though.
        is_custom = overload.namespace not in _TORCHS_OWN and not torch_private.in_dispatch_mode()
        if not is_custom and torch.Tag.nondeterministic_seeded not in overload.tags:
            return overload(*args, **kwargs)
        place = kwargs.get("device") or next((tensor.device for tensor in tensors_in(args)), torch.device("cpu"))
        if (kernel := torch_private.backend_kernel(overload, place)) is None:  # A GPU has generators of its own.
            return overload(*args, **kwargs)
        names = [argument.name for argument in torch_private.schema_of(overload).arguments]
        if is_custom or "generator" not in names:  # It is made of ops that take one.
            with torch_private.in_mode(self):
                return kernel(*args, **kwargs)
        kwargs = {**dict(zip(names, args, strict=False)), **kwargs}
        if kwargs.get("generator") is None:
            kwargs["generator"] = self._find_generator()
        return overload(**kwargs)
