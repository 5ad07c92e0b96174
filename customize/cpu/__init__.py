"""Customize functions on ATen. They are portable, so they also serve torch's other devices.

They try the kernel first: when it fails, the dispatcher asks the op's infer rule for the reason. A function
checks only what torch would silently accept.
"""

from . import adagrad as adagrad
from . import arithmetic as arithmetic
from . import copies as copies
from . import creation as creation
from . import empty as empty
from . import indexing as indexing
from . import meshgrid as meshgrid
from . import mul as mul
from . import normalization as normalization
from . import pad as pad
from . import products as products
from . import rearrange as rearrange
from . import reductions as reductions
from . import reshape as reshape
from . import selection as selection
from . import sequence_len as sequence_len
from . import tile as tile
