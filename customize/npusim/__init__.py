"""Tiling and kernels of the simulated NPU. Importing this package registers them."""

from . import mul as mul
from . import pad as pad
from . import tile as tile
