"""Serves the methods of UntypedStorage that would crash, since torch has no allocator for the device."""

from typing import Any, NoReturn

import torch

from ...dispatcher import torch_private
from ...dispatcher.errors import DeviceError, Unsupported
from .memory import memory_at


def construct(name: str, original: Any, kind: type, *args: Any, device: Any = None, **kwargs: Any) -> Any:
    if device is None:
        return original(kind, *args, **kwargs)
    if torch.device(device).type != name:
        return original(kind, *args, device=device, **kwargs)
    if args and not isinstance(args[0], int):
        return memory_at(device).storage_from(original(kind, *args, **kwargs))
    return torch.empty(args[0] if args else 0, dtype=torch.uint8, device=device).untyped_storage()


def resize_(storage: Any, nbytes: int) -> Any:
    if nbytes < 0 or not torch_private.CAN_REPOINT:
        name = storage.device.type
        raise Unsupported(f"cannot resize a storage on {name} to {nbytes} bytes with torch {torch.__version__}")
    return memory_at(storage.device).resized(storage, nbytes)


def refuse(storage: Any, *args: Any, **kwargs: Any) -> NoReturn:
    """For the methods that take the storage's address for the host's."""
    name = storage.device.type
    raise Unsupported(f"a storage on {name} cannot be shared with another process or byte-swapped; use .cpu()")


def reduce(name: str, storage: Any) -> Any:
    """A DataLoader's worker sends a copy of its batch. Anyone else expects shared memory, and is refused."""
    if storage.device.type != name or torch.utils.data.get_worker_info() is None:
        return torch.multiprocessing.reductions.reduce_storage(storage)
    try:
        return _receive, (storage.cpu(), storage.device)
    except DeviceError as error:  # Raised here, it would only be printed, and the loop would wait for ever.
        return _raise, (error,)


def _receive(host: torch.UntypedStorage, device: torch.device) -> Any:
    return host.to(device=device)


def _raise(error: Exception) -> NoReturn:
    raise error
