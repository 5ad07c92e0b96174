"""The indices of the enabled device, as in `cuda:1`. Each has its own Device, and each thread has a current one."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch

from .device import Device
from .errors import ArgumentValueError, DeviceError
from .schema.values import wrong_type
from .tensors import tensors_in

devices: list[Device] = []
places: list[torch.device] = []


def current() -> torch.device:
    return places[torch.accelerator.current_device_index() if len(places) > 1 else 0]


def place_of(device: Any) -> torch.device:
    """From a device, its name or its index. None and a negative index mean the current one."""
    name = places[0].type
    if isinstance(device, (str, torch.device)):
        if (given := torch.device(device)).type != name:
            raise ArgumentValueError(f"expected a device of the type {name}, but got {device}")
        device = given.index
    elif not (device is None or isinstance(device, int)):
        raise wrong_type("device", "a device or its index", device)
    if device is None or device < 0:
        return current()
    if device >= len(places):
        raise DeviceError(f"there is no {name}:{device}: {_what_there_is()}")
    return places[int(device)]


def device_at(place: Any) -> Device:
    return devices[place_of(place).index]


def common_place(values: Iterable[Any]) -> torch.device:
    """Where the tensors among these are that are on the device at all. If none is, where one of them asks for."""
    name = places[0].type
    found = {tensor.device for tensor in tensors_in(values) if tensor.device.type == name}
    if len(found) > 1:
        listed = " and ".join(sorted(map(str, found)))
        raise ArgumentValueError(f"expected all tensors to be on the same device, but found {listed}")
    asked = (value for value in values if isinstance(value, torch.device) and value.type == name)
    return found.pop() if found else place_of(next(asked, None))


def selecting(place: torch.device, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with `place` current while it runs, so that what it makes on the device is made there."""
    return partial(_run_on, place.index, function) if len(places) > 1 else function


def _run_on(index: int, function: Callable[..., Any], /, *args: Any) -> Any:
    if torch.accelerator.current_device_index() == index:
        return function(*args)
    with torch.accelerator.device_index(index):
        return function(*args)


def _what_there_is() -> str:
    if len(places) < devices[0].count:
        return "several indices need pyboost's compiled core; install g++ or clang, and run `pyboost build`"
    return f"the {'last' if len(places) > 1 else 'only'} one is {places[-1]}"
