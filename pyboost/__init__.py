"""An eager operator dispatcher for PyTorch. Importing it defines `torch.ops.pyboost`, and changes no more in torch."""

from . import _catalogue

with _catalogue.collector_paused():
    _built_in = _catalogue.load()

    from . import _functions
    from .devices.torch_bridge import enable_device
    from .dispatcher import (
        PRIMITIVES,
        ArgumentTypeError,
        ArgumentValueError,
        BoolImm,
        Device,
        FP32Imm,
        HostDevice,
        Int64Imm,
        OpRunner,
        PyboostError,
        Scalar,
        StringImm,
        TensorSpec,
        Unsupported,
        ValueTuple,
        fallback_counts,
        fallback_policy,
        load_ops,
        profile,
        register,
        register_backward,
        register_infer,
        unless_interrupt,
    )

    _public = _functions.public_functions(_built_in)

# Type checkers find these functions in __init__.pyi, which `make generate` writes.
globals().update(_public)

__all__ = [
    "PRIMITIVES",
    "ArgumentTypeError",
    "ArgumentValueError",
    "BoolImm",
    "Device",
    "FP32Imm",
    "HostDevice",
    "Int64Imm",
    "OpRunner",
    "PyboostError",
    "Scalar",
    "StringImm",
    "TensorSpec",
    "Unsupported",
    "ValueTuple",
    "enable_device",
    "fallback_counts",
    "fallback_policy",
    "load_ops",
    "profile",
    "register",
    "register_backward",
    "register_infer",
    "unless_interrupt",
]
__all__ = sorted([*__all__, *_public])
