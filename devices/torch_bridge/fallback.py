"""Has the compiled core serve the plain fallbacks, if it is loaded. See fallback.cpp."""

from collections.abc import Iterable
from typing import Any

import torch

from ...dispatcher import float_status, torch_private
from ...dispatcher.call import policy, steps
from ...dispatcher.call.aten import ATEN_OPS
from ...dispatcher.compiled import load
from ...dispatcher.errors import PyboostError, named
from ...dispatcher.host_device import HostDevice
from .memory import FIRST_MADE_UP_ADDRESS, memories, memory_at


def serve_in_core(names: Iterable[str]) -> list[str]:
    """Of these ATen ops, whose kernel on the device must be their entry, returns those that the core now sees first."""
    # The core reaches a storage's bytes by its address, which an older torch leaves stale when the storage grows.
    if load.core is None or not torch_private.CAN_REPOINT:
        return []

    def storage_from(op: str, place: torch.device, host: torch.UntypedStorage) -> Any:
        try:
            return memories[place].storage_from(host)
        except PyboostError as error:
            named(error, op)
            raise

    device = memory_at(0).device
    families = {name: float_status.family(name) for name in names}
    plain = {
        name: (float_status.is_watched(device, name), family in float_status.RAISE_FLAGS)
        for name, family in families.items()
        if device.float_status is None or family not in float_status.PARTS  # Python must pick the part.
    }
    all_memories = list(memories.values())
    served: list[str] = load.core.serve_fallbacks(
        plain, all_memories, HostDevice, ATEN_OPS, policy.counts, steps.thread, storage_from, FIRST_MADE_UP_ADDRESS
    )
    return served
