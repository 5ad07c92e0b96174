"""Shape and dtype rules. They need no data, and they are where a wrong call gets its message."""

from . import arithmetic as arithmetic
from . import blocks as blocks
from . import copies as copies
from . import creation as creation
from . import indexing as indexing
from . import layouts as layouts
from . import movement as movement
from . import normalization as normalization
from . import products as products
from . import queries as queries
from . import reductions as reductions
from . import selection as selection
from . import views as views
from .shapes import broadcast_shape, concat_offsets, gather_permutation

__all__ = ["broadcast_shape", "concat_offsets", "gather_permutation"]
