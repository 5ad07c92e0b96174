"""The simulated NPU. Importing this module registers its kernels."""

from .customize import npusim as _kernels  # noqa: F401
from .devices.npusim import NpuSim

__all__ = ["NpuSim"]
