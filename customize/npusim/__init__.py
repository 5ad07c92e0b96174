"""Tiling and kernels of the simulated NPU."""
