"""An eager operator dispatcher for PyTorch. Importing it defines `torch.ops.pyboost`, and changes no more in torch."""

from . import _catalogue

with _catalogue.collector_paused():
    _built_in = _catalogue.load()

    from . import _functions, dispatcher
    from .devices.torch_bridge import enable_device as enable_device
    from .dispatcher import *  # noqa: F403

    _public = _functions.public_functions(_built_in)

# Type checkers find these functions in __init__.pyi, which `make generate` writes.
globals().update(_public)

__all__ = sorted([*dispatcher.__all__, "enable_device", *_public])
