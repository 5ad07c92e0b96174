"""Checks that a device can be enabled, before anything in torch is changed."""

import os
import threading
import warnings
from collections.abc import Callable

import torch

from ...dispatcher import Device, plugins, torch_private
from ...dispatcher.call import policy
from ...dispatcher.call.op import declared
from ...dispatcher.call.route import invalidate
from ...dispatcher.compiled import load
from ...dispatcher.compiled.build import build_and_load
from ...dispatcher.device import sibling
from ...dispatcher.errors import DeviceError
from ...dispatcher.host_device import HostDevice, Pool
from ...dispatcher.schema.enums import DEVICE_ALIASES
from ...dispatcher.schema.values import wrong_type
from ...dispatcher.signals import unless_interrupt

# Without it torch asks CUDA's driver for its devices, after which no forked child can use them.
_ASK_NVML = "PYTORCH_NVML_BASED_CUDA_CHECK"
_MOST_INDICES = 64

_lock = threading.RLock()


def enable_device(device: str | Device | type[Device]) -> torch.device:
    """Makes a plugin device a torch device, and returns it: `x.to(device)` then works.

    `device` is the name of an installed plugin, such as "npusim", or a Device or its class. This changes torch
    for the whole process, which has room for one such device; enabling the same one again does nothing.
    The first call on a machine builds the compiled core, if there is a compiler.
    Beside a GPU it warns, since the device takes the GPU's place as torch's accelerator.
    """
    if isinstance(device, str):
        name = DEVICE_ALIASES.get(device, device)
    elif isinstance(device, Device) or (isinstance(device, type) and issubclass(device, Device)):
        name = getattr(device, "name", "")
    else:
        raise wrong_type("enable_device: device", "the name of a plugin, a Device or a Device class", device)

    with _lock:
        if (current := plugins.enabled.get(name)) is None:
            if isinstance(device, str) and name not in plugins.installed():
                plugins.load(name)  # A mistyped name is told so, whatever else is in the way.
            _check_process(name)
            plugins.check_name(name)
            given = plugins.load(name) if isinstance(device, str) else device
            instance = given if isinstance(given, Device) else _started(name, given)
            if type(count := instance.count) is not int or not 1 <= count <= _MOST_INDICES:
                raise DeviceError(f"the device {name!r} has count = {count!r}; it must be from 1 to {_MOST_INDICES}")
            if isinstance(instance, HostDevice) and not isinstance(getattr(instance, "memory", None), Pool):
                raise DeviceError(f"the device {name!r} must call super().__init__(), and keep the `memory` it sets")
            rules = policy.rules_from_environment()
            if gpus := _gpus():
                _warn_of_displacing(gpus, name)
            if load.core is None:
                build_and_load()
                invalidate(declared)
            others = [_started(name, sibling, instance, index) for index in range(1, count if load.core else 1)]

            from .install import install  # Late, since it needs the private APIs that were just checked.

            install([instance, *others], is_alone=not gpus)
            policy.rules[:0] = rules
            plugins.enabled[name] = instance
            invalidate()
        elif not isinstance(device, str) and device is not current and device is not type(current):
            raise DeviceError(f"another device named {name!r} is already enabled in this process")
    return torch.device(name, 0)


def _check_process(name: str) -> None:
    torch_private.check_present()
    if holder := next(iter(plugins.enabled), None) or torch_private.backend_in_slot():
        raise DeviceError(
            f"cannot enable {name!r}: {holder!r} already holds PrivateUse1, torch's one slot for an outside "
            f"device; use {name!r} in a process of its own"
        )


def _gpus() -> str:
    """The kinds of accelerator that torch can use, in words."""
    backends = {"CUDA": torch.cuda, "XPU": torch.xpu, "MPS": torch.backends.mps, "MTIA": torch.mtia}
    was_set = _ASK_NVML in os.environ
    os.environ.setdefault(_ASK_NVML, "1")
    try:
        return " and ".join(kind for kind, backend in backends.items() if backend.is_available())
    finally:
        if not was_set:
            del os.environ[_ASK_NVML]


def _warn_of_displacing(gpus: str, name: str) -> None:
    warnings.warn(
        f"{name} becomes torch's accelerator in place of {gpus}, for the rest of this process. Forward calls on "
        f"{gpus} tensors still work, but a backward pass through them fails, and torch.accelerator and pinned "
        f"memory now mean {name}. Train on the GPU in another process",
        stacklevel=3,
    )


def _started(name: str, make: Callable[..., Device], *args: object) -> Device:
    try:
        return make(*args)
    except unless_interrupt(Exception) as error:
        raise DeviceError(f"the device {name!r} failed to start: {type(error).__name__}: {error}") from error
