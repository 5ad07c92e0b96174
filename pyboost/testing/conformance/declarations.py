"""What a plugin tells the checks: tolerances and skips."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch

from ...dispatcher.call.aten import find_op
from ...dispatcher.call.kernel import call_dtypes
from ...dispatcher.call.op import Args, Op
from ...dispatcher.call.registry import device_name
from ...dispatcher.errors import ArgumentValueError, errors_of, named
from ...dispatcher.schema.values import as_dtypes, wrong_type


class Tolerance(NamedTuple):
    rtol: float
    atol: float


class _Scope(NamedTuple):
    op: str
    device: str
    dtypes: frozenset[torch.dtype] | None
    when: Callable[..., object] | None = None

    def covers(self, op: Op, device: str, args: Args) -> bool:
        return (
            (self.op, self.device) == (op.name, device)
            and (self.dtypes is None or not self.dtypes.isdisjoint(call_dtypes(op.names, args, ())))
            and (self.when is None or bool(self.when(*args)))
        )


_tolerances: list[tuple[_Scope, Tolerance]] = []
_skips: list[tuple[_Scope, str]] = []


def declare_tolerance(
    op: str, device: str, *, rtol: float, atol: float, dtypes: Iterable[torch.dtype] | None = None
) -> None:
    """Lets each floating-point result of `op` on `device` be off by `atol + rtol * abs(expected)`, and no more.

    With `dtypes`, it holds only for calls that have one of them. The latest declaration wins.
    """
    scope = _scope(op, device, dtypes)
    for name, value in ("rtol", rtol), ("atol", atol):
        if not isinstance(value, (int, float)) or not 0 <= value < math.inf:
            raise named(ArgumentValueError(f"{name} must be a finite number, 0 or more, but is {value!r}"), op)
    _tolerances.append((scope, Tolerance(rtol, atol)))


def declare_skip(
    op: str,
    device: str,
    reason: str,
    *,
    dtypes: Iterable[torch.dtype] | None = None,
    when: Callable[..., object] | None = None,
) -> None:
    """Leaves calls of `op` on `device` uncompared: all, or those with one of `dtypes` for which `when(*args)` holds.

    Reports show the reason.
    """
    scope = _scope(op, device, dtypes)
    if not isinstance(reason, str) or not reason.strip():
        raise named(wrong_type("reason", "a few words on why", reason), op)
    if when is not None and not callable(when):
        raise named(wrong_type("when", "a function of the op's arguments", when), op)
    _skips.append((scope._replace(when=when), reason))


def tolerance_for(op: Op, device: str, args: Args) -> Tolerance | None:
    return next((tolerance for scope, tolerance in _tolerances[::-1] if scope.covers(op, device, args)), None)


def skip_for(op: Op, device: str, args: Args | None = None) -> str | None:
    """Why this call is skipped, if it is. Without `args`: why every call is."""
    if args is None:
        return next((reason for scope, reason in _skips if scope == (op.name, device, None, None)), None)
    return next((reason for scope, reason in _skips if scope.covers(op, device, args)), None)


def _scope(op: str, device: str, dtypes: Iterable[torch.dtype] | None) -> _Scope:
    name = find_op(op).name
    with errors_of(name):
        return _Scope(name, device_name(device), as_dtypes(dtypes))
