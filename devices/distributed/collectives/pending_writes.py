"""The storages that a group's pending collectives will write. A later collective must not read those early."""

import threading
from collections import Counter
from collections.abc import Sequence

from torch import Tensor

from ..staging import storages


class PendingWrites:
    """Most collectives end before the next begins, so their storages are looked up only when someone asks."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._uncounted: dict[object, Sequence[Tensor]] = {}
        self._counted: dict[object, set[int]] = {}
        self._writers: Counter[int] = Counter()  # By storage.

    def add(self, collective: object, outputs: Sequence[Tensor]) -> None:
        with self._lock:
            self._uncounted[collective] = outputs

    def remove(self, collective: object) -> None:
        with self._lock:
            self._uncounted.pop(collective, None)
            for storage in self._counted.pop(collective, ()):
                self._writers[storage] -= 1
                if not self._writers[storage]:
                    del self._writers[storage]

    def touch(self, tensors: Sequence[Tensor]) -> bool:
        with self._lock:
            while self._uncounted:
                collective, outputs = self._uncounted.popitem()
                self._counted[collective] = storages(outputs)
                self._writers.update(self._counted[collective])
            return any(storage in self._writers for storage in storages(tensors))
