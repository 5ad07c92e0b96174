"""pyboost's exceptions. Each is also the builtin that a caller would expect."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from functools import partial

import torch

# What a terminal acts on, but for line feeds and tabs; what reorders the text around it; and what cannot be encoded.
_CONTROLS = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"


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


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about a mistyped word: its near matches, or else the choices if they are few."""
    import difflib  # Only failures need it, and import time counts.

    by_folded = {name.casefold(): name for name in known}
    if near := difflib.get_close_matches(word.casefold(), by_folded):
        return f"; did you mean {' or '.join(repr(by_folded[name]) for name in near)}?"
    if 0 < len(by_folded) <= 12:
        return f"; expected one of {', '.join(map(repr, by_folded.values()))}"
    return ""


def printable(text: str) -> str:
    """`text` with its control characters spelt out, as in a Python literal."""
    return re.sub(_CONTROLS, lambda match: repr(match[0])[1:-1], text)


def shortened(message: str) -> str:
    """Cuts the middle out of any word, list of numbers or line that only a user's value can have made so long."""
    for too_long, kept in (r"(?<!\S)\S{300,}", 100), (r"(?<![-\d(), ])[-\d(), ]{300,}", 60), (r"(?m)^.{2000,}", 350):
        message = re.sub(too_long, partial(_ends, kept), message)
    return message


def _ends(kept: int, match: re.Match[str]) -> str:
    return f"{match[0][:kept]}...{match[0][-kept:]}"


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
