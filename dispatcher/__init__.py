"""Schemas, argument conversion, the registry and the call path. These names are public in `pyboost`."""

from .arrays.device import ArrayDevice
from .call.controls import fallback_policy, profile
from .call.policy import fallback_counts
from .call.registry import load_ops, register, register_backward, register_infer
from .call.runner import OpRunner
from .decompose.primitives import PRIMITIVES
from .device import Device
from .errors import ArgumentTypeError, ArgumentValueError, PyboostError, Unsupported
from .host_device import HostDevice
from .schema.spec import TensorSpec
from .schema.values import BoolImm, FP32Imm, Int64Imm, Scalar, StringImm, ValueTuple
from .signals import unless_interrupt

__all__ = [
    "PRIMITIVES",
    "ArgumentTypeError",
    "ArgumentValueError",
    "ArrayDevice",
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
    "fallback_counts",
    "fallback_policy",
    "load_ops",
    "profile",
    "register",
    "register_backward",
    "register_infer",
    "unless_interrupt",
]
