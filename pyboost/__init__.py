"""An eager operator dispatcher for PyTorch. Importing it changes nothing in torch."""

from . import _catalogue

with _catalogue.collector_paused():
    _catalogue.load()

    from ._functions.core import empty, empty_like, meshgrid, mul, pad, reshape, tile
    from ._functions.math import div, matmul, max, mean, min, mm, pow, prod, round, sum
    from ._functions.nn import group_norm, layer_norm, pixel_shuffle, silu
    from ._functions.searching import masked_select, nonzero, searchsorted, unique_consecutive
    from ._functions.tensors import clone, copy_, index_add_, new_empty, new_ones, new_zeros
    from .devices.torch_bridge import enable_device
    from .dispatcher import (
        ArgumentTypeError,
        ArgumentValueError,
        BoolImm,
        Device,
        FP32Imm,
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
    )

__all__ = [
    "ArgumentTypeError",
    "ArgumentValueError",
    "BoolImm",
    "Device",
    "FP32Imm",
    "Int64Imm",
    "OpRunner",
    "PyboostError",
    "Scalar",
    "StringImm",
    "TensorSpec",
    "Unsupported",
    "ValueTuple",
    "clone",
    "copy_",
    "div",
    "empty",
    "empty_like",
    "enable_device",
    "fallback_counts",
    "fallback_policy",
    "group_norm",
    "index_add_",
    "layer_norm",
    "load_ops",
    "masked_select",
    "matmul",
    "max",
    "mean",
    "meshgrid",
    "min",
    "mm",
    "mul",
    "new_empty",
    "new_ones",
    "new_zeros",
    "nonzero",
    "pad",
    "pixel_shuffle",
    "pow",
    "prod",
    "profile",
    "register",
    "register_backward",
    "register_infer",
    "reshape",
    "round",
    "searchsorted",
    "silu",
    "sum",
    "tile",
    "unique_consecutive",
]
