"""Tiling and kernels of the simulated NPU. `pyboost.npusim` imports every module here, which registers them."""
