"""The interface between the dispatcher and a device."""

import abc
import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

import torch

from .errors import DeviceError, Unsupported

D = TypeVar("D", bound="Device")


class Bridge(NamedTuple):
    """What ties a device to torch's tensors. Enabling the device supplies it."""

    buffer: Callable[[torch.Tensor], Any]
    host_tensor: Callable[[torch.Tensor], torch.Tensor]
    empty: Callable[..., torch.Tensor]  # from a shape and a dtype, as torch.empty would be served
    on_host: Callable[..., Callable[..., Any]]  # from an op and its CPU function, to the same on the device's tensors
    claim: Callable[..., None]  # has torch hand over the calls that an op's kernels may serve
    constant: Callable[[Any, torch.dtype], torch.Tensor]  # a number as a 0-d tensor, which must only be read
    observers: tuple[Callable[..., Any], ...]  # the queue's, if it must hear of launches
    storage: Callable[[int], Any]  # a new one, of so many bytes
    tensor: Callable[..., torch.Tensor]  # from a storage, a dtype, an offset, a shape and strides
    check: Callable[..., None]  # raises if a 0-d tensor is true: at once, or at the next wait if there is a queue


class DeviceEvent(Protocol):
    """A point in a device's queue, as `Device.record_event` returns it."""

    def query(self) -> bool:
        """Whether the work before it is done."""

    def synchronize(self) -> None:
        """Waits for the work before it."""

    def elapsed_time(self, end: Any, /) -> float:
        """The milliseconds from it to another event. Both are done."""


class Device(abc.ABC):
    """A backend: memory that can be allocated, written and read.

    A buffer is any object that `allocate` likes, and is freed when it is dropped. Offsets count bytes.
    """

    name: str
    """The name in `pb.enable_device`, `@pb.register` and `torch.device`."""

    count = 1
    """Optional: the number of chips. For each index after 0, the class is called again with the same arguments."""

    index = 0
    """Which of the chips this object stands for. It is set before `__init__` runs."""

    caches_memory = False
    """Optional: set it to have freed buffers kept for later tensors. Kernels must then run in the order of launch."""

    queues_copies = False
    """Optional: set it if `read` and `write` are queued behind earlier kernels, with no `synchronize` first."""

    survives_fork = False
    """Optional, with `synchronize`: set it if the device works in a forked child. Otherwise its use there raises."""

    product_name = ""
    """Optional: what `torch.<name>.get_device_name()` gives, in place of `name`."""

    total_memory: int | None = None
    """Optional: the capacity in bytes."""

    float_status: int | None = None
    """Optional: a register. Set it to 0, and it becomes 1 when a kernel or a fallback computes an infinity or a NaN."""

    exact_float_status = True
    """Optional: unset it to have large fallbacks run faster, and miss an infinity that an operand brought with it."""

    _bridge: Bridge | None = None

    def __new__(cls: type[D], /, *args: Any, **kwargs: Any) -> D:
        self = super().__new__(cls)
        vars(self)["_arguments"] = args, kwargs
        return self

    @abc.abstractmethod
    def allocate(self, nbytes: int) -> Any:
        """Returns a new buffer of `nbytes` bytes, at least one. Raises MemoryError if there is no room."""

    @abc.abstractmethod
    def write(self, buffer: Any, offset: int, data: memoryview) -> None:
        """Copies `data` into `buffer`. The caller may reuse `data` as soon as this returns."""

    @abc.abstractmethod
    def read(self, buffer: Any, offset: int, out: memoryview) -> None:
        """Fills `out` from `buffer`, before it returns."""

    def host_view(self, buffer: Any) -> memoryview | None:
        """Optional: the buffer's own bytes, writable, if the host can address them. It saves every copy."""
        return None

    def adopt(self, storage: torch.UntypedStorage) -> Any:
        """Optional, with `host_view`: returns a buffer that is this CPU memory, which nothing else will use.

        The results of fallbacks then need no copy. Like `allocate`, it may raise MemoryError.
        """
        raise NotImplementedError

    def synchronize(self) -> None:  # noqa: B027
        """Optional: waits for queued kernels. It is called before the host touches any buffer but a new one."""

    def record_event(self) -> DeviceEvent:
        """Optional, with `synchronize`: marks the end of the work queued so far, without waiting for it."""
        raise NotImplementedError

    def compile(self, graph: Any) -> Callable[..., Any]:
        """Optional: returns a function that does what calling `graph` does, for `torch.compile`.

        The graph's `launches` are calls of this device's kernels. If it raises `Unsupported`, they are replayed.
        """
        raise NotImplementedError

    def checking(self) -> contextlib.AbstractContextManager[object]:
        """Optional: a context in which the device runs its own costly checks, for `pyboost check`."""
        return contextlib.nullcontext()

    def buffer(self, tensor: torch.Tensor) -> Any:
        """The buffer behind `tensor`, whose first element is `tensor.storage_offset()` elements into it."""
        return bridge_of(self).buffer(tensor)

    def host_tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        """A CPU tensor over the very memory of `tensor`, with its strides. It needs `host_view`."""
        return bridge_of(self).host_tensor(tensor)


def sibling(first: Device, index: int) -> Device:
    """The device of another index, made as `first` was."""
    args, kwargs = vars(first)["_arguments"]
    device = type(first).__new__(type(first), *args, **kwargs)
    vars(device)["index"] = index
    type(first).__init__(device, *args, **kwargs)
    return device


def defines(device: Device, method: str) -> bool:
    """Whether the device has its own form of an optional method."""
    return method in vars(device) or getattr(type(device), method) is not getattr(Device, method)


def bridge_of(device: Device) -> Bridge:
    if device._bridge is None:
        raise DeviceError(f"this {type(device).__name__} is not the enabled device, so it holds no tensors")
    return device._bridge


class TorchDevice(Device):
    """One of torch's own devices, such as `cpu` or `meta`. Its buffers are torch's storages."""

    def __init__(self, place: torch.device) -> None:
        self.name = place.type
        self._place = place

    def allocate(self, nbytes: int) -> torch.UntypedStorage:
        return torch.empty(nbytes, dtype=torch.uint8, device=self._place).untyped_storage()

    def write(self, buffer: torch.UntypedStorage, offset: int, data: memoryview) -> None:
        self._bytes(buffer, offset, data.nbytes).copy_(torch.frombuffer(bytearray(data), dtype=torch.uint8))

    def read(self, buffer: torch.UntypedStorage, offset: int, out: memoryview) -> None:
        torch.frombuffer(out, dtype=torch.uint8).copy_(self._bytes(buffer, offset, out.nbytes))

    def buffer(self, tensor: torch.Tensor) -> torch.UntypedStorage:
        return tensor.untyped_storage()

    def host_tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_cpu:
            raise Unsupported(f"the host cannot address the memory of {self.name}")
        return tensor

    def _bytes(self, buffer: torch.UntypedStorage, offset: int, nbytes: int) -> torch.Tensor:
        return torch.empty(0, dtype=torch.uint8, device=self._place).set_(buffer)[offset : offset + nbytes]
