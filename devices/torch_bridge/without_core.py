"""What guard.cpp and hooks.cpp give, as far as Python can: streams, events, generators and pinned memory.

torch's own types cannot be changed, so their names are bound to subclasses. What Python cannot give raises.
"""

import itertools
import threading
from typing import Any, NoReturn

import torch
from torch import Tensor

from ...dispatcher import torch_private
from ...dispatcher.device import DeviceEvent
from ...dispatcher.errors import ArgumentValueError, DeviceError, Unsupported
from .queue import Queue
from .stand_in import StandIn


def patch(queue: Queue) -> None:
    _patch_streams(queue)
    _patch_generator(queue)
    torch_private.before_profiling_the_device(lambda: refuse("torch's profiler, to time ops on the device,"))


def refuse(what: str) -> NoReturn:
    raise Unsupported(f"{what} needs pyboost's compiled core; run `pyboost build`, and do not set PYBOOST_CORE")


def pin(tensor: Tensor, device: torch.device | None = None) -> Tensor:
    pinned = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cpu").copy_(tensor)
    vars(pinned.untyped_storage())["pyboost_pinned"] = True
    return pinned


def is_pinned(tensor: Tensor, device: torch.device | None = None) -> bool:
    return hasattr(tensor.untyped_storage(), "pyboost_pinned")


def _rebind(kind: type) -> None:
    kind.__module__, kind.__qualname__ = "torch", kind.__name__
    setattr(torch, kind.__name__, kind)


def _patch_streams(queue: Queue) -> None:
    base_stream, base_event, ids, thread = torch.Stream, torch.Event, itertools.count(1), threading.local()

    def current_stream(index: int | None = None) -> Any:
        queue.check_device(index)
        return getattr(thread, "stream", default)

    def set_stream(stream: torch.Stream) -> None:
        queue.check_device(stream.device)
        thread.stream = stream

    def exchange_device(index: int) -> int:
        queue.check_device(index)
        return 0

    class Event(torch.Event, metaclass=StandIn):
        stands_for = base_event
        _timed = False
        _recorded: DeviceEvent | None = None

        def __new__(cls, *args: Any, **options: Any) -> Any:
            event = super().__new__(cls, *args, **options)
            if event.device.type != queue.place.type and cls is Event:
                return base_event(*args, **options)
            event._timed = options.get("enable_timing", False)
            return event

        def record(self, stream: torch.Stream | None = None) -> None:
            queue.check_device(None if stream is None else stream.device)
            self._recorded = queue.record(self._timed)

        def wait(self, stream: torch.Stream | None = None) -> None:
            """Later work is behind the event already."""

        def query(self) -> bool:
            return self._recorded is None or self._recorded.query()

        def synchronize(self) -> None:
            if self._recorded is not None:
                self._recorded.synchronize()

        def elapsed_time(self, end: Any) -> float:
            if not (self._timed and getattr(end, "_timed", False)):
                raise ArgumentValueError("elapsed_time needs two events that were made with enable_timing=True")
            if self._recorded is None or end._recorded is None:
                raise ArgumentValueError("elapsed_time needs two events that have been recorded")
            if not (self.query() and end.query()):
                raise DeviceError("elapsed_time needs two events that are completed; synchronize first")
            return self._recorded.elapsed_time(end._recorded)

    class Stream(torch.Stream, metaclass=StandIn):
        stands_for = base_stream

        def __new__(cls, *args: Any, **options: Any) -> Any:
            plain = base_stream(*args, **options)
            if plain.device.type != queue.place.type and cls is Stream:
                return plain
            is_new = len(args) < 3 and "stream_id" not in options
            if is_new:
                queue.check_device(args[0] if args else options.get("device"))
            stream_id = next(ids) if is_new else plain.stream_id
            return super().__new__(cls, stream_id=stream_id, device_index=0, device_type=plain.device_type)

        def query(self) -> bool:
            return queue.record(timed=False).query()

        def synchronize(self) -> None:
            queue.synchronize()

        def record_event(self, event: Any = None) -> Any:
            event = Event() if event is None else event
            event.record(self)
            return event

        def wait_event(self, event: torch.Event) -> None:
            """All streams share one queue."""

        def wait_stream(self, stream: torch.Stream) -> None:
            """All streams share one queue."""

        def __enter__(self) -> Any:
            vars(thread).setdefault("outer", []).append(current_stream())
            set_stream(self)
            return self

        def __exit__(self, *error: object) -> None:
            set_stream(thread.outer.pop())

    default = Stream(stream_id=0, device_index=0, device_type=base_stream(queue.place).device_type)
    _rebind(Event)
    _rebind(Stream)
    torch_private.serve_accelerator(
        getStream=current_stream,
        setStream=set_stream,
        setDeviceIndex=queue.check_device,
        exchangeDevice=exchange_device,
    )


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

    _rebind(Generator)
