"""Tiling and kernels of the simulated NPU. Importing this package registers them."""

from . import conversion as conversion
from . import indexing as indexing
from . import mul as mul
from . import normalization as normalization
from . import pad as pad
from . import products as products
from . import space_batch as space_batch
from . import state as state
from . import tile as tile
from . import trans_data as trans_data
