"""What a process needs to be right without guard.cpp and hooks.cpp. What only they can give raises.

The guard that torch lets Python register has one stream, and events that are always done. So every question to
either waits for the whole queue.
"""

import ctypes
import gc
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor

from ...dispatcher.errors import Unsupported
from . import interrupts, patches
from .queue import Queue
from .stand_in import StandIn


def patch(queue: Queue) -> None:
    def exchange_device(index: int) -> int:
        queue.check_device(index)
        return 0

    interrupts.keep_handlers_out_of_the_guard()
    patches.register_python_guard(refuse)
    _patch_streams(queue)
    _patch_generator(queue)
    patches.serve_accelerator(setDeviceIndex=queue.check_device, exchangeDevice=exchange_device)
    patches.before_profiling_the_device(lambda: refuse("torch's profiler, to time ops on the device,"))


def refuse(what: str) -> NoReturn:
    raise Unsupported(
        f"{what} needs pyboost's compiled core: install g++ or clang, run `pyboost build`, and do not set PYBOOST_CORE"
    )


def pin(tensor: Tensor, device: torch.device | None = None) -> Tensor:
    pinned = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cpu").copy_(tensor)
    vars(pinned.untyped_storage())["pyboost_pinned"] = True
    return pinned


def is_pinned(tensor: Tensor, device: torch.device | None = None) -> bool:
    return hasattr(tensor.untyped_storage(), "pyboost_pinned")


def _patch_streams(queue: Queue) -> None:
    def query() -> bool:
        queue.synchronize()
        return True

    for kind in torch.Stream, torch.Event:
        _replace_on_device(queue.place, kind, "synchronize", queue.synchronize)
        _replace_on_device(queue.place, kind, "query", query)
    _replace_on_device(queue.place, torch.Event, "elapsed_time", lambda end: refuse("the time between two events"))


def _replace_on_device(place: torch.device, kind: type, name: str, replacement: Callable[..., Any]) -> None:
    """Changes the class itself, since torch's C++ makes instances of it, and programs may have imported it."""
    original = getattr(kind, name)

    def method(self: Any, *args: Any) -> Any:
        return replacement(*args) if self.device.type == place.type else original(self, *args)

    (attributes,) = gc.get_referents(vars(kind))  # `setattr` refuses a class that is written in C.
    attributes[name] = method
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(kind))


def _patch_generator(queue: Queue) -> None:
    base = torch.Generator
    metaclass = type("StandIn", (StandIn, type(base)), {})  # In some releases of torch, it has one of its own.

    class Generator(torch.Generator, metaclass=metaclass):  # type: ignore[metaclass]
        """On the device, a CPU generator that reports the device as its own."""

        stands_for = base

        def __new__(cls, device: Any = "cpu") -> Any:
            if torch.device(device).type != queue.place.type:
                return base(device) if cls is Generator else super().__new__(cls, device)  # type: ignore[call-arg]
            queue.check_device(device)
            return super().__new__(OnDevice)

    class OnDevice(Generator):
        device = queue.place

        def clone_state(self) -> Any:
            return Generator(self.device).set_state(self.get_state())

        def __reduce__(self) -> tuple[Any, ...]:
            return Generator, (self.device,), super().__reduce__()[2]

    Generator.__module__, Generator.__qualname__ = "torch", "Generator"
    vars(torch)["Generator"] = Generator
