"""Finds devices by their entry points, and remembers the one that is enabled."""

import importlib.metadata
import re

import torch

from .device import Device
from .errors import ArgumentValueError, DeviceError, PyboostError, UnknownNameError
from .schema.enums import DEVICE_ALIASES
from .signals import unless_interrupt
from .text import suggest

GROUP = "pyboost.devices"

enabled: dict[str, Device] = {}
"""The enabled device, by name. torch has room for one. This is its index 0, and `indices.py` has them all."""


def installed() -> dict[str, importlib.metadata.EntryPoint]:
    """The device plugins that are installed. None of them is imported."""
    points = sorted(importlib.metadata.entry_points(group=GROUP), key=lambda point: point.name)
    return {point.name: point for point in points}


def load(name: str) -> type[Device]:
    """Imports one plugin, which registers its kernels, and returns its class."""
    points = importlib.metadata.entry_points(group=GROUP, name=name)
    targets = sorted({point.value for point in points})
    if not targets:
        raise UnknownNameError(f"no device plugin is named {name!r}{suggest(name, installed())}")
    if len(targets) > 1:
        raise DeviceError(f"{' and '.join(targets)} both claim the device name {name!r}; uninstall one")
    try:
        found = next(iter(points)).load()
    except unless_interrupt(Exception, SystemExit) as error:
        raise DeviceError(
            f"the device plugin {name!r} ({targets[0]}) failed to import: {type(error).__name__}: {error}"
        ) from error
    if not (isinstance(found, type) and issubclass(found, Device)):
        raise DeviceError(f"the device plugin {name!r} ({targets[0]}) is not a subclass of pyboost.Device")
    if (own_name := getattr(found, "name", None)) != name:
        raise DeviceError(f"the device plugin {name!r} ({targets[0]}) has name = {own_name!r}; they must agree")
    return found


def check_name(name: str) -> None:
    """Refuses a name that torch could not give to a device."""
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z_]*", name):
        raise ArgumentValueError(f"{name!r} cannot name a device: torch allows only small letters and underscores")
    # torch adds attributes such as torch.<name>, Tensor.<name> and Tensor.is_<name>.
    owners = (torch, torch.Tensor, torch.nn.Module, torch.UntypedStorage, torch.nn.utils.rnn.PackedSequence)
    taken = name in DEVICE_ALIASES or any(hasattr(o, name) or hasattr(o, f"is_{name}") for o in owners)
    try:
        torch.device(name)
    except unless_interrupt(RuntimeError):
        if not taken:
            return
    raise ArgumentValueError(f"{name!r} cannot name a device: torch or pyboost already uses that name")


def unusable(argument: str, given: str, name: str) -> PyboostError:
    """Why torch does not know the device `name`, which a caller wrote as `given`."""
    if name in installed() and name not in enabled:
        return DeviceError(f"{argument} is {given!r}, which is not enabled; call pb.enable_device({name!r}) first")
    known = ["cpu", "meta", "cuda", *enabled, *installed()]
    return UnknownNameError(f"{argument} is {given!r}, which is no device{suggest(given, known)}")
