"""Stands in for hooks.cpp, as far as ordinary training scripts need: they pin batches. The rest raises."""

from typing import Any, NoReturn

import torch
from torch import Tensor

from ...dispatcher.errors import Unsupported
from .stand_in import StandIn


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


def storage_to(name: str, to: Any, storage: Any, *, device: Any, non_blocking: bool = False) -> Any:
    """From the device, the flag would ask for pinned memory."""
    return to(storage, device=device, non_blocking=non_blocking and storage.device.type != name)


def refusing_generator(name: str, base: Any) -> type:
    metaclass = type("StandIn", (StandIn, type(base)), {})  # In some releases of torch, it has one of its own.

    class Generator(base, metaclass=metaclass):  # type: ignore[metaclass, misc]
        stands_for = base

        def __new__(cls, device: Any = "cpu") -> Any:
            if torch.device(device).type == name:
                refuse(f"a generator on {name}, where one on the CPU would do as well,")
            return base(device) if cls is Generator else super().__new__(cls, device)

    Generator.__module__, Generator.__qualname__ = "torch", "Generator"
    return Generator
