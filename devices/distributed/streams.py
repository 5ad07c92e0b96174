"""Orders pyboost's copies, which run on its own threads, with the work on a device's streams.

A call records an event on the caller's stream. Whichever thread then copies the tensor waits for that event first, and
for its own copy afterwards. So an operation that has ended has left nothing queued, and all later work follows it.
"""

from collections.abc import Iterable, Sequence

import torch
from torch import Event, Stream, Tensor


def _current(tensors: Iterable[Tensor]) -> list[Stream]:
    """This thread's stream on each of the tensors' devices that has streams."""
    devices = {tensor.device for tensor in tensors}
    modules = [(getattr(torch, device.type, None), device) for device in devices]
    return [module.current_stream(device) for module, device in modules if module and hasattr(module, "current_stream")]


def record(tensors: Iterable[Tensor]) -> list[Event]:
    """Mark all that the calling thread has queued so far."""
    elsewhere = [tensor for tensor in tensors if not tensor.is_cpu]
    return [stream.record_event() for stream in _current(elsewhere)] if elsewhere else []


def wait_for(events: Sequence[Event | Stream]) -> None:
    for event in events:
        event.synchronize()


def drain(tensor: Tensor) -> None:
    """Wait for this thread's own work. Even a blocking copy leaves a kernel queued, if its target is strided."""
    wait_for(_current([tensor]))
