"""Lets one thread draw from a generator of its own.

To save the default generator's state and restore it would also take back what other threads drew meanwhile, and they
would draw the same numbers again.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch

from . import plugins, torch_private
from .tensors import tensors_in

T = TypeVar("T")

_TORCHS_OWN = ("aten", "prim", "prims", "profiler", "c10d")


def drawing_from(find_generator: Callable[[], torch.Generator], function: Callable[[], T]) -> T:
    """Calls a function, each of whose ops that would use the CPU's default generator asks for another."""
    return torch_private.in_mode(_Redirect(find_generator), function)


class _Redirect:
    def __init__(self, find_generator: Callable[[], torch.Generator]) -> None:
        self._find_generator = find_generator

    def __torch_dispatch__(self, overload: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # A custom op may draw without saying so. A mode below this one, such as a tracer, must see it whole, though.
        is_custom = overload.namespace not in _TORCHS_OWN and not torch_private.in_dispatch_mode()
        if not is_custom and torch.Tag.nondeterministic_seeded not in overload.tags:
            return overload(*args, **kwargs)
        names = [argument.name for argument in torch_private.schema_of(overload).arguments]
        given = {**dict(zip(names, args, strict=False)), **kwargs}
        device_types = {tensor.device.type for tensor in tensors_in(given.values())}
        if isinstance(place := given.get("device"), torch.device):
            device_types.add(place.type)
        if "generator" in names and not is_custom:
            if given.get("generator") is None and device_types <= {"cpu", *plugins.enabled}:  # A GPU has its own.
                given["generator"] = self._find_generator()
            return overload(**given)
        if device_types <= {"cpu"} or (device_types <= {"cpu", *plugins.enabled} and _is_made_of_ops(overload)):
            # The ops that it calls take a generator.
            return torch_private.in_mode(self, partial(torch_private.cpu_kernel(overload), *args, **kwargs))
        return overload(*args, **kwargs)


def _is_made_of_ops(overload: Any) -> bool:
    """Whether its kernel for the CPU serves any device."""
    name = overload.name()
    return name == "aten::native_dropout" or not torch_private.has_kernel(name, "CPU")
