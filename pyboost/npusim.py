"""The simulated NPU: its tiling, its kernel API and its sanitizer. Importing this registers its kernels."""

from ._catalogue import import_all
from .customize.npusim.plan import Plan, TilingKey
from .customize.npusim.planners import plan_pad, plan_tile
from .devices.npusim import (
    Chip,
    Core,
    NpuSim,
    Pipe,
    Queue,
    SanitizerError,
    Trace,
    View,
    current_chip,
    launch,
    sanitize,
    trace,
    use_chip,
)

import_all("pyboost.customize.npusim")

__all__ = [
    "Chip",
    "Core",
    "NpuSim",
    "Pipe",
    "Plan",
    "Queue",
    "SanitizerError",
    "TilingKey",
    "Trace",
    "View",
    "current_chip",
    "launch",
    "plan_pad",
    "plan_tile",
    "sanitize",
    "trace",
    "use_chip",
]
