"""Keeps an asynchronous call's result out of sight until it is waited for, and sees if its tensors were touched.

The call runs as ever, on the caller's own tensors, so every check of its arguments and every error stays the same.
When it ends, its result is put aside and the old bytes are put back. The wait then brings the result out again.
All of that goes through NumPy, where no mode, profiler or version counter of torch's sees it.
"""

import ctypes
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from ...devices.distributed.staging import is_watchable
from ...dispatcher.signals import suppress
from ...dispatcher.torch_private import version_of


class Elements:
    """The bits of a dense tensor in host memory."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self._storage, width = tensor, tensor.untyped_storage(), tensor.element_size()
        self.extent = address, nbytes = self._storage.data_ptr(), self._storage.nbytes()
        self.array: np.ndarray[Any, Any] = np.ndarray(
            tensor.shape,
            f"u{width}" if width <= 8 else f"V{width}",
            np.ctypeslib.as_array((ctypes.c_uint8 * nbytes).from_address(address)),
            int(tensor.storage_offset()) * width,
            [stride * width for stride in tensor.stride()],
        )

    def is_there(self) -> bool:
        """The array must not be touched once the storage has been resized or moved."""
        return self.extent == (self._storage.data_ptr(), self._storage.nbytes())


def elements_of(tensors: Sequence[Tensor]) -> list[Elements]:
    """Those that can be held. They have not been checked yet, and may be sparse, on a device, or without memory."""
    found = []
    for tensor in tensors:
        with suppress(RuntimeError, TypeError, ValueError):
            if tensor.is_cpu and tensor.numel() and tensor.untyped_storage().data_ptr():
                found.append(Elements(tensor))
    return found


def overlap(some: Sequence[Elements], others: Sequence[Elements]) -> bool:
    pairs = [(one.array, other.array) for one in some for other in others if one.extent == other.extent]
    return any(np.may_share_memory(*pair, max_work=1000) for pair in pairs)  # type: ignore[arg-type]


class Hold:
    """Made before its call starts."""

    def __init__(self, outputs: Sequence[Elements], inputs: Sequence[Elements]) -> None:
        self._lock = threading.RLock()  # A signal handler may wait for the same call.
        self._outputs = [(each, each.array.copy()) for each in outputs]
        # An input that lies in an output changes with it.
        self._inputs = [(each, each.array.copy()) for each in inputs if not overlap([each], outputs)]
        self._results: list[tuple[Elements, np.ndarray[Any, Any]]] | None = None
        self.versions: list[tuple[Tensor, int]] = []

    def watch_versions(self) -> None:
        """A write to an output is lost if the result lands on it, but shows in a version that the call leaves alone."""
        self.versions = [
            (each.tensor, version_of(each.tensor)) for each, _ in self._outputs if is_watchable(each.tensor)
        ]

    def put_aside(self) -> None:
        with self._lock:
            changed = [(each, old) for each, old in self._outputs if each.is_there() and (each.array != old).any()]
            self._results = [(each, each.array.copy()) for each, _ in changed]
            for each, old in changed:
                each.array[...] = old

    def is_hiding(self) -> bool:
        return bool(self._results)

    def was_touched(self) -> bool:
        with self._lock:
            unchanging = self._inputs + (self._outputs if self._results is not None else [])
            # A version may also be set back, as DDP does for its buffers.
            return any(version_of(tensor) > version for tensor, version in self.versions) or any(
                not each.is_there() or (each.array != old).any() for each, old in unchanging
            )

    def release(self) -> None:
        """If the call has yet to end, its result will stay where it lands."""
        with self._lock:
            for each, result in self._results or ():
                if each.is_there():
                    each.array[...] = result
            self._outputs, self._inputs, self._results, self.versions = [], [], None, []
