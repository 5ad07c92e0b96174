"""An eager operator dispatcher for PyTorch. Importing it defines `torch.ops.pyboost`, and changes no more in torch."""

# First, since with PYBOOST_BOOST=1 it imports parts of this package, which must not be half imported then.
import torch as _torch  # noqa: F401

from . import _catalogue

with _catalogue.collector_paused():
    _built_in = _catalogue.load()

    from . import _functions, dispatcher
    from .devices.cpu.boost import boost as boost
    from .devices.torch_bridge import enable_device as enable_device
    from .dispatcher import *  # noqa: F403

    _public = _functions.public_functions(_built_in)

# Type checkers find these functions in __init__.pyi, which `make generate` writes.
globals().update(_public)

__all__ = sorted([*dispatcher.__all__, "boost", "enable_device", *_public])
