"""pyboost's exceptions. Each is also the builtin that a caller would expect."""

import contextlib
from collections.abc import Iterator

import torch

from .text import printable, shortened


class PyboostError(Exception):
    """The base of every error that pyboost raises. `op` is the op that it came from, if any."""

    op: str | None = None

    def __str__(self) -> str:
        message = str(self.args[0]) if self.args else ""
        return printable(shortened(f"{self.op}: {message}" if self.op else message))


class ArgumentTypeError(PyboostError, TypeError):
    """An argument has the wrong type, or a tensor the wrong dtype."""


class ArgumentValueError(PyboostError, ValueError, RuntimeError):
    """An argument has the wrong value or shape. torch raises RuntimeError for these, so this is one too."""


class ArgumentIndexError(ArgumentValueError, IndexError):
    """An axis or an index is out of range."""


class ArgumentOverflowError(ArgumentValueError, OverflowError):
    """A number does not fit the type that must hold it."""


class UnknownNameError(ArgumentValueError, KeyError):
    """No op, device or enum word has this name."""


class SchemaError(PyboostError, ValueError):
    """An op file cannot be used."""


class OpFileNotFoundError(SchemaError, FileNotFoundError):
    """There is no op file at this path."""


class ExecutionError(PyboostError, RuntimeError):
    """A call was well formed, but running it failed."""


class DeviceError(PyboostError, RuntimeError):
    """A device cannot be loaded, enabled or used in this way."""


class Unsupported(PyboostError, NotImplementedError):
    """Nothing can serve this call.

    A device's customize function raises it, before it writes anything, to hand the call to the CPU.
    """


class FallbackError(PyboostError, NotImplementedError):
    """A call needs the CPU fallback, and the policy forbids that."""


class OutOfMemoryError(PyboostError, torch.OutOfMemoryError, MemoryError):
    """An output is too large to allocate."""


def named(error: PyboostError, op: str) -> PyboostError:
    if error.op is None:
        error.op = op
    return error


@contextlib.contextmanager
def errors_of(op: str) -> Iterator[None]:
    """Names `op` in each of our errors that leaves the block. It is for code that is not run on every call."""
    try:
        yield
    except PyboostError as error:
        named(error, op)
        raise


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def has_shape(tensor: torch.Tensor) -> bool:
    return not (tensor.is_nested or torch.nn.parameter.is_lazy(tensor))


def describe(value: object, depth: int = 3) -> str:
    """A short account of a value for a message. It never prints a tensor's data."""
    if isinstance(value, torch.Tensor):
        if not has_shape(value):
            return f"{'a nested' if value.is_nested else 'an uninitialised'} {dtype_name(value.dtype)} tensor"
        layout = "" if value.layout is torch.strided else f"{str(value.layout).removeprefix('torch.')} "
        return f"a {layout}{dtype_name(value.dtype)} tensor of shape {tuple(value.shape)}"
    if isinstance(value, (tuple, list)):
        shown = value[:12] if depth else ()
        items = [describe(item, depth - 1) for item in shown] + ["..."] * (len(value) > len(shown))
        text = ", ".join(items)
        return f"[{text}]" if isinstance(value, list) else f"({text}{',' * (len(value) == 1)})"
    if isinstance(value, int) and value.bit_length() > 256:
        return f"an int of {value.bit_length()} bits"
    text = " ".join(repr(value).split())
    return text if len(text) <= 80 else f"{text[:77]}..."
