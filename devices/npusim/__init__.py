"""The simulated NPU: the device, and the API that its kernels are written in."""

from .arithmetic import ends_in_order
from .chip import BLOCK, CUBE_MEMORIES, FRACTAL, Chip, current_chip, use_chip
from .core import Core
from .device import NpuSim
from .elements import to_bytes
from .pipes import Pipe
from .queue import Queue
from .runtime import launch
from .sanitizer import SanitizerError, sanitize
from .tensors import is_plain
from .tracing import Trace, trace
from .view import View

__all__ = [
    "BLOCK",
    "CUBE_MEMORIES",
    "FRACTAL",
    "Chip",
    "Core",
    "NpuSim",
    "Pipe",
    "Queue",
    "SanitizerError",
    "Trace",
    "View",
    "current_chip",
    "ends_in_order",
    "is_plain",
    "launch",
    "sanitize",
    "to_bytes",
    "trace",
    "use_chip",
]
