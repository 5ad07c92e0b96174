"""The module that torch looks for at `torch.<device name>`. Its names mean what they do in `torch.cuda`."""

import contextlib
import dataclasses
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from ...dispatcher import indices
from ...dispatcher.errors import Unsupported
from ...dispatcher.schema.enums import DTYPE_BY_NAME
from ..distributed import c10d_private
from .memory import memory_at
from .stand_in import StandIn


@dataclasses.dataclass(frozen=True)
class DeviceProperties:
    name: str
    total_memory: int | None


def create(name: str) -> types.ModuleType:
    module = types.ModuleType(f"torch.{name}")
    vars(module).update(_of_device(name), **_of_streams(name), **_of_memory())
    return module


def capability() -> dict[str, Any]:
    """What no kernel takes falls back, so the device has every dtype but the quantized ones."""
    return {"supported_dtypes": {dtype for dtype in DTYPE_BY_NAME.values() if not str(dtype).startswith("torch.q")}}


def _taking_a_device(function: Callable[[int], Any]) -> Callable[..., Any]:
    """A function of an index, with the optional `device` parameter that most of `torch.cuda` has."""
    return lambda device=None: function(indices.place_of(device).index)


def _of_device(name: str) -> dict[str, Any]:
    def properties(index: int) -> DeviceProperties:
        return DeviceProperties(indices.devices[index].product_name or name, indices.devices[index].total_memory)

    def get_rng_state(index: int) -> torch.Tensor:
        if c10d_private.is_seeding_a_dtensor():
            raise Unsupported(
                f"a DTensor on {name} cannot draw random numbers: torch divides them among the ranks by "
                "the offset of a GPU's generator, and the device has the CPU's. Draw the whole tensor, then shard it"
            )
        return torch.get_rng_state()

    def set_rng_state(new_state: torch.Tensor, device: object = None) -> None:
        indices.place_of(device)
        torch.set_rng_state(new_state)

    def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
        for index, state in enumerate(new_states):
            set_rng_state(state, index)

    def seed() -> None:
        generator.seed()

    # Random ops fall back, or draw their seeds on the host, so the default generator of each index is the CPU's.
    generator = torch.default_generator
    return {
        "init": lambda: None,
        "is_available": lambda: True,
        "is_initialized": lambda: True,
        "_is_in_bad_fork": lambda: memory_at(0).queue.is_lost,
        "device_count": lambda: len(indices.places),
        "current_device": lambda: indices.current().index,
        "set_device": _taking_a_device(torch.accelerator.set_device_index),
        "device": _taking_a_device(torch.accelerator.device_index),
        "synchronize": _taking_a_device(lambda index: memory_at(index).queue.synchronize()),
        "get_device_name": _taking_a_device(lambda index: properties(index).name),
        "get_device_properties": _taking_a_device(properties),
        "get_amp_supported_dtype": lambda: [torch.float16, torch.bfloat16],
        "is_bf16_supported": lambda including_emulation=True: True,
        "default_generators": (generator,) * len(indices.places),
        "initial_seed": generator.initial_seed,
        **dict.fromkeys(["manual_seed", "manual_seed_all"], generator.manual_seed),
        **dict.fromkeys(["seed", "seed_all"], seed),
        "get_rng_state": _taking_a_device(get_rng_state),
        "set_rng_state": set_rng_state,
        "get_rng_state_all": lambda: [torch.get_rng_state() for _ in indices.places],
        "set_rng_state_all": set_rng_state_all,
    }


def _of_streams(name: str) -> dict[str, Any]:
    """The classes take the parameters of `torch.cuda`'s. They make torch's own objects, as its methods demand."""

    class Event(torch.Event, metaclass=StandIn):
        stands_for = torch.Event

        def __new__(cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False) -> Any:
            options = {"enable_timing": enable_timing, "blocking": blocking, "interprocess": interprocess}
            return super().__new__(torch.Event if cls is Event else cls, indices.current(), **options)

    class Stream(torch.Stream, metaclass=StandIn):
        stands_for = torch.Stream

        def __new__(cls, device: Any = None, priority: int = 0) -> Any:
            return super().__new__(torch.Stream if cls is Stream else cls, indices.place_of(device), priority=priority)

    def default_stream(index: int) -> torch.Stream:
        return torch.Stream(stream_id=0, device_index=index, device_type=current_stream(index).device_type)

    current_stream = torch.accelerator.current_stream

    def set_stream(stream: torch.Stream | None) -> None:
        if stream is not None:
            torch.accelerator.set_stream(stream)

    @contextlib.contextmanager
    def on_stream(stream: torch.Stream | None) -> Iterator[None]:
        # To set a stream selects its index, so the one that was current is put back last.
        previous = [] if stream is None else [current_stream(stream.device_index), current_stream()]
        set_stream(stream)
        try:
            yield
        finally:
            for each in previous:
                set_stream(each)

    for kind in Event, Stream:
        kind.__module__, kind.__qualname__ = f"torch.{name}", kind.__name__
    return {
        "Event": Event,
        "Stream": Stream,
        "current_stream": _taking_a_device(current_stream),
        "default_stream": _taking_a_device(default_stream),
        "set_stream": set_stream,
        **dict.fromkeys(["stream", "StreamContext"], on_stream),
        "is_current_stream_capturing": lambda: False,
    }


def _of_memory() -> dict[str, Any]:
    names = (
        *("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved", "memory_stats"),
        *("reset_peak_memory_stats", "reset_accumulated_memory_stats", "get_memory_info"),
    )
    found = {name: _taking_a_device(getattr(torch.accelerator, name)) for name in names}
    return {**found, "mem_get_info": found["get_memory_info"], "empty_cache": torch.accelerator.empty_cache}
