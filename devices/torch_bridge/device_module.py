"""The module that torch looks for at `torch.<device name>`. Its names mean what they do in `torch.cuda`."""

import contextlib
import dataclasses
import types
from collections.abc import Iterator
from typing import Any

import torch

from ...dispatcher.errors import Unsupported
from ...dispatcher.schema.enums import DTYPE_BY_NAME
from ..distributed import c10d_private
from .queue import Queue
from .stand_in import StandIn


@dataclasses.dataclass(frozen=True)
class DeviceProperties:
    name: str
    total_memory: int | None


def create(queue: Queue) -> types.ModuleType:
    module = types.ModuleType(f"torch.{queue.device.name}")
    vars(module).update(_of_device(queue), **_of_streams(queue), **_of_memory(queue))
    return module


def capability() -> dict[str, Any]:
    """What no kernel takes falls back, so the device has every dtype but the quantized ones."""
    return {"supported_dtypes": {dtype for dtype in DTYPE_BY_NAME.values() if not str(dtype).startswith("torch.q")}}


def _of_device(queue: Queue) -> dict[str, Any]:
    def properties() -> DeviceProperties:
        return DeviceProperties(queue.device.product_name or queue.device.name, queue.device.total_memory)

    def get_rng_state() -> torch.Tensor:
        if c10d_private.is_seeding_a_dtensor():
            raise Unsupported(
                f"a DTensor on {queue.place.type} cannot draw random numbers: torch divides them among the ranks by "
                "the offset of a GPU's generator, and the device has the CPU's. Draw the whole tensor, then shard it"
            )
        return torch.get_rng_state()

    def set_rng_state(new_state: torch.Tensor, device: object = None) -> None:
        queue.check_device(device)
        torch.set_rng_state(new_state)

    def seed() -> None:
        generator.seed()

    # Random ops fall back, or draw their seeds on the host, so the device's default generator is the CPU's.
    generator = torch.default_generator
    return {
        "init": lambda: None,
        "is_available": lambda: True,
        "is_initialized": lambda: True,
        "_is_in_bad_fork": lambda: queue.is_lost,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "set_device": queue.check_device,
        "device": queue.taking_a_device(contextlib.nullcontext),
        "synchronize": queue.taking_a_device(queue.synchronize),
        "get_device_name": queue.taking_a_device(lambda: properties().name),
        "get_device_properties": queue.taking_a_device(properties),
        "get_amp_supported_dtype": lambda: [torch.float16, torch.bfloat16],
        "is_bf16_supported": lambda including_emulation=True: True,
        "default_generators": (generator,),
        "initial_seed": generator.initial_seed,
        **dict.fromkeys(["manual_seed", "manual_seed_all"], generator.manual_seed),
        **dict.fromkeys(["seed", "seed_all"], seed),
        "get_rng_state": queue.taking_a_device(get_rng_state),
        "set_rng_state": set_rng_state,
        "get_rng_state_all": lambda: [torch.get_rng_state()],
        "set_rng_state_all": lambda new_states: set_rng_state(*new_states),
    }


def _of_streams(queue: Queue) -> dict[str, Any]:
    """The classes take the parameters of `torch.cuda`'s. They make torch's own objects, as its methods demand."""

    class Event(torch.Event, metaclass=StandIn):
        stands_for = torch.Event

        def __new__(cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False) -> Any:
            options = {"enable_timing": enable_timing, "blocking": blocking, "interprocess": interprocess}
            return super().__new__(torch.Event if cls is Event else cls, queue.place, **options)

    class Stream(torch.Stream, metaclass=StandIn):
        stands_for = torch.Stream

        def __new__(cls, device: Any = None, priority: int = 0) -> Any:
            queue.check_device(device)
            return super().__new__(torch.Stream if cls is Stream else cls, queue.place, priority=priority)

    def default_stream() -> torch.Stream:
        return torch.Stream(stream_id=0, device_index=0, device_type=current_stream().device_type)

    def current_stream() -> torch.Stream:
        return torch.accelerator.current_stream(0)

    def set_stream(stream: torch.Stream | None) -> None:
        if stream is not None:
            torch.accelerator.set_stream(stream)

    @contextlib.contextmanager
    def on_stream(stream: torch.Stream | None) -> Iterator[None]:
        previous = None if stream is None else current_stream()
        set_stream(stream)
        try:
            yield
        finally:
            set_stream(previous)

    for kind in Event, Stream:
        kind.__module__, kind.__qualname__ = f"torch.{queue.place.type}", kind.__name__
    return {
        "Event": Event,
        "Stream": Stream,
        "current_stream": queue.taking_a_device(current_stream),
        "default_stream": queue.taking_a_device(default_stream),
        "set_stream": set_stream,
        **dict.fromkeys(["stream", "StreamContext"], on_stream),
        "is_current_stream_capturing": lambda: False,
    }


def _of_memory(queue: Queue) -> dict[str, Any]:
    names = (
        *("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved", "memory_stats"),
        *("reset_peak_memory_stats", "reset_accumulated_memory_stats", "get_memory_info", "empty_cache"),
    )
    found = {name: queue.taking_a_device(getattr(torch.accelerator, name)) for name in names}
    return {**found, "mem_get_info": found["get_memory_info"]}
