"""The simulated NPU."""

from .device import NpuSim

__all__ = ["NpuSim"]
