"""The simulated NPU: the device, and the API that its kernels are written in."""

from .chip import BLOCK, Chip, current_chip, use_chip
from .core import Core
from .device import NpuSim
from .elements import to_bytes
from .runtime import is_plain, launch
from .sanitizer import SanitizerError, sanitize
from .view import View

__all__ = [
    "BLOCK",
    "Chip",
    "Core",
    "NpuSim",
    "SanitizerError",
    "View",
    "current_chip",
    "is_plain",
    "launch",
    "sanitize",
    "to_bytes",
    "use_chip",
]
