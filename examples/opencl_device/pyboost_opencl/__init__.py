"""An OpenCL device for PyTorch. Importing this registers its kernels."""

from . import ops as ops
from .device import OpenCL

__all__ = ["OpenCL"]
