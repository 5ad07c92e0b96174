"""Works out a good error after a call has failed, so that calls that succeed need not pay for one."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from .. import errors
from ..errors import PyboostError, describe, has_shape, named
from ..schema.spec import TensorSpec
from ..schema.values import unbox
from ..signals import is_interrupt, unless_interrupt
from ..tensors import check_storage, tensors_in
from .op import Op

# Only these exact classes are translated. A kernel's own exception class reaches the caller as it is.
_TRANSLATIONS: dict[type[BaseException], type[PyboostError]] = {
    TypeError: errors.ArgumentTypeError,
    ValueError: errors.ArgumentValueError,
    IndexError: errors.ArgumentIndexError,
    OverflowError: errors.ArgumentOverflowError,
    NotImplementedError: errors.Unsupported,
    RuntimeError: errors.ExecutionError,
    MemoryError: errors.OutOfMemoryError,
    torch.OutOfMemoryError: errors.OutOfMemoryError,
}
_TOO_LARGE = ("can't allocate memory", "not enough memory", "size calculation overflowed", "multiplication overflow")


def translate(error: Exception, op: str, context: str = "") -> None:
    """Raises `error` as the PyboostError of its kind. Returns if the caller should re-raise it as it is."""
    if isinstance(error, PyboostError):
        named(error, op)
    elif (kind := _TRANSLATIONS.get(type(error))) and not is_interrupt(error):
        raise named(kind(f"{_first_line(error)}{context}"), op) from error


def diagnose(op: Op, args: Sequence[Any], error: Exception) -> None:
    """Raises the best account of why a call failed. Returns if the caller should re-raise `error` as it is."""
    # torch.compile cannot follow this. It runs a failing call again eagerly, or else reports the error itself.
    if torch.compiler.is_dynamo_compiling() or is_interrupt(error):
        return
    call = ", ".join(f"{name}={describe(value)}" for name, value in zip(op.names, args, strict=True))
    if not isinstance(error, PyboostError):
        _refuse_shapeless(op, args, error)
    if isinstance(error, errors.OutOfMemoryError):
        if error.op is None:
            error.args = (f"{error} (called with {call})",)
    elif isinstance(error, errors.FallbackError):
        _infer_or_refuse(op, args)  # A call that no device could serve is the caller's mistake, not a missing kernel.
    elif type(error) in _TRANSLATIONS:
        inferred = _infer_or_refuse(op, args)
        specs = [s for s in (inferred if isinstance(inferred, tuple) else [inferred]) if isinstance(s, TensorSpec)]
        beyond_64_bits = any(_nbytes(spec) >= 2**63 for spec in specs)
        if specs and (beyond_64_bits or any(words in str(error) for words in _TOO_LARGE)):
            raise named(too_large(max(specs, key=_nbytes), f" (called with {call})"), op.name) from None
    elif isinstance(error, (AssertionError, ImportError)) and op.device_slots:
        # This is how torch says that it was built without the device.
        raise named(errors.DeviceError(f"{_first_line(error)} (called with {call})"), op.name) from error
    elif isinstance(error, AssertionError) and any(tensor.is_meta for tensor in tensors_in(args)):
        _infer_or_refuse(op, args)  # This is how some of torch's meta kernels refuse a call.
    translate(error, op.name, f" (called with {call})")


def too_large(spec: TensorSpec, context: str = "") -> errors.OutOfMemoryError:
    size = f"{nbytes:,}" if (nbytes := _nbytes(spec)) < 2**256 else f"2**{nbytes.bit_length() - 1} or more"
    return errors.OutOfMemoryError(
        f"the output is too large to allocate: {errors.dtype_name(spec.dtype)} of shape {spec.shape} "
        f"needs {size} bytes{context}"
    )


def _refuse_shapeless(op: Op, args: Sequence[Any], error: Exception) -> None:
    """torch has kernels for a few ops on such tensors, and meets the rest with errors about its own internals."""
    for name, value in zip(op.names, map(unbox, args), strict=True):
        for item in value if isinstance(value, (tuple, list)) else [value]:
            if isinstance(item, torch.Tensor) and not has_shape(item):
                message = f"{name} is {describe(value)}, which this call cannot take"
                raise named(errors.ArgumentTypeError(message), op.name) from error


def _infer_or_refuse(op: Op, args: Sequence[Any]) -> Any:
    try:
        for name, value in zip(op.names, args, strict=True):
            for tensor in tensors_in([unbox(value)]):
                check_storage(tensor, name)
        return op.infer(*args)
    except errors.Unsupported:
        return None
    except PyboostError as refusal:
        raise named(refusal, op.name) from None
    except unless_interrupt(Exception):
        return None  # A faulty rule must not hide the first error.


def _nbytes(spec: TensorSpec) -> int:
    # torch computes strides even for an empty tensor, so its other extents must fit too.
    return math.prod(max(extent, 1) for extent in spec.shape) * spec.dtype.itemsize


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
