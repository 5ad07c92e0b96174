"""Mends the methods of UntypedStorage that would crash, since torch has no allocator for the device."""

from multiprocessing.reduction import ForkingPickler
from typing import Any, NoReturn

import torch

from ...dispatcher import torch_private
from ...dispatcher.compiled import load
from ...dispatcher.errors import DeviceError, Unsupported
from .memory import Memory


def patch(memory: Memory) -> None:
    cls: Any = torch.UntypedStorage
    name = memory.device.name
    construct = cls.__new__

    def __new__(kind: type, *args: Any, device: Any = None, **kwargs: Any) -> Any:
        if device is None:
            return construct(kind, *args, **kwargs)
        if torch.device(device).type != name:
            return construct(kind, *args, device=device, **kwargs)
        if args and not isinstance(args[0], int):
            return memory.storage_from(construct(kind, *args, **kwargs))
        return torch.empty(args[0] if args else 0, dtype=torch.uint8, device=device).untyped_storage()

    def new(original: Any, storage: Any) -> Any:
        return memory.new_storage(0)

    def resize_(original: Any, storage: Any, nbytes: int) -> Any:
        if nbytes < 0 or not torch_private.CAN_REPOINT:
            raise Unsupported(f"cannot resize a storage on {name} to {nbytes} bytes with torch {torch.__version__}")
        return memory.resized(storage, nbytes)

    def refuse(original: Any, storage: Any, *args: Any, **kwargs: Any) -> Any:
        raise Unsupported(f"a storage on {name} cannot be shared with another process or byte-swapped; use .cpu()")

    def to(original: Any, storage: Any, *, device: Any, non_blocking: bool = False) -> Any:
        return original(storage, device=device)  # The flag would ask for pinned memory.

    cls.__new__ = staticmethod(__new__)
    replacements: dict[str, Any] = {"new": new, "resize_": resize_, "share_memory_": refuse}
    if load.core is None:
        replacements["to"] = to
    for method, replacement in {**replacements, **dict.fromkeys(torch_private.HOST_ONLY_METHODS, refuse)}.items():
        setattr(cls, method, _on_device_only(name, getattr(cls, method), replacement))
    cls.pyboost_block, cls.pyboost_start = _Located(memory, "pyboost_block"), _Located(memory, "pyboost_start")
    ForkingPickler.register(cls, _on_device_only(name, torch.multiprocessing.reductions.reduce_storage, _send))


def _send(share: Any, storage: Any) -> Any:
    """A DataLoader's worker sends a copy of its batch. Anyone else expects shared memory, and is refused."""
    if torch.utils.data.get_worker_info() is None:
        return share(storage)
    try:
        return _receive, (storage.cpu(), storage.device)
    except DeviceError as error:  # Raised here, it would only be printed, and the loop would wait for ever.
        return _raise, (error,)


def _receive(host: torch.UntypedStorage, device: torch.device) -> Any:
    return host.to(device=device)


def _raise(error: Exception) -> NoReturn:
    raise error


class _Located:
    """Supplies an attribute for the storages that did not get it from `Memory`."""

    def __init__(self, memory: Memory, attribute: str) -> None:
        self._memory, self._attribute = memory, attribute

    def __get__(self, storage: Any, owner: type | None = None) -> Any:
        if storage is None or storage.device != self._memory.place:
            raise AttributeError(self._attribute)
        self._memory.locate(storage)
        return vars(storage)[self._attribute]


def _on_device_only(device: str, original: Any, replacement: Any) -> Any:
    def method(storage: Any, *args: Any, **kwargs: Any) -> Any:
        if storage.device.type == device:
            return replacement(original, storage, *args, **kwargs)
        return original(storage, *args, **kwargs)

    return method
