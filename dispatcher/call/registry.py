"""Declares ops, and registers their customize functions, infer rules and backward functions."""

import dataclasses
import os
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import torch

from .. import profiler
from ..errors import ArgumentValueError, PyboostError, SchemaError
from ..schema.enums import DEVICE_ALIASES
from ..schema.loader import read_schemas
from ..schema.model import Cast, OpSchema
from ..schema.values import wrong_type
from .diagnose import named
from .generate import generate
from .kernel import with_kernel
from .op import ANY_DEVICE, OPS, Op, Operator, find_op
from .routing import dispatch
from .signatures import parameters_for

F = TypeVar("F", bound=Callable[..., Any])

on_register: list[Callable[[Operator], None]] = []
"""Called after a kernel is added, so that the torch bridge can route an ATen op to it."""

_every_op: list[Op] = []  # Replaced ops too: public functions still call them.
_lock = threading.RLock()


def load_ops(path: str | os.PathLike[str], replace: bool = False) -> list[str]:
    """Declares the ops of a YAML file, or of a folder of them, and returns their names.

    A name that is taken is refused unless `replace` is true. The new op then keeps the old one's functions if
    it takes and returns the same types, and otherwise starts with none. A failed load declares nothing.
    """
    if not isinstance(path, (str, os.PathLike)):
        raise wrong_type("the path of an op file", "a str or a Path", path)
    schemas = read_schemas(Path(path))
    with _lock:
        taken = {} if replace else {name: op.schema for name, op in OPS.items()}
        for schema in schemas:
            if (first := taken.setdefault(schema.name, schema)) is not schema:
                advice = "" if any(first is other for other in schemas) else "; pass replace=True to replace it"
                raise SchemaError(
                    f"{schema.file}:{schema.line}: the name {schema.name!r} is taken by the op at "
                    f"{first.file}:{first.line}{advice}"
                )
        for schema in schemas:
            _declare(schema)
    return [schema.name for schema in schemas]


def _declare(schema: OpSchema) -> None:
    op = OPS.get(schema.name)
    if op is not None and _interface(op.schema) == _interface(schema):
        op.declare(schema)
    else:
        op = OPS[schema.name] = Op(schema)
        _every_op.append(op)
    op.call = _generate_when_called(op)
    _relink(op)


def _interface(schema: OpSchema) -> object:
    """All that a customize function relies on."""
    args = [(a.type, a.optional, a.written, a.words, Cast.NUMBER in a.casts) for a in schema.args]
    return args, [result.type for result in schema.returns]


def _generate_when_called(op: Op) -> Callable[..., Any]:
    """Compiling a function costs more than all else in declaring an op, and most are never called."""

    def first_call(*args: Any, **kwargs: Any) -> Any:
        try:
            bound = op.bind(args, kwargs)
        except PyboostError as error:
            raise named(error, op.name) from None
        if torch.compiler.is_compiling():
            return dispatch(op, bound)
        op.call = generate(op)
        return op.call(*bound)

    return first_call


def register(
    op: str, device: str, dtypes: Iterable[torch.dtype] | None = None, *, rows: Iterable[object] = ()
) -> Callable[[F], F]:
    """A decorator that makes `function(op: OpRunner, *arguments)` the kernel of `op` on `device`.

    `op` is a YAML op such as "Mul", or an ATen op such as "aten::addmm". Each argument arrives as its parameter's
    annotation asks, boxed or plain. Calls with other dtypes than `dtypes` fall back to the CPU. The device "*"
    stands for all devices; such a function must work through torch ops. `rows` describe what the kernel
    supports, for `pyboost ops` to print.
    """
    target = find_op(op)
    if isinstance(device, torch.device):
        device = device.type
    if not isinstance(device, str) or not (device.isidentifier() or device == ANY_DEVICE):
        raise named(wrong_type("device", "the name of a device", device), op)
    allowed = list(dtypes) if isinstance(dtypes, Iterable) else dtypes
    if allowed is not None and not (isinstance(allowed, list) and {type(d) for d in allowed} == {torch.dtype}):
        raise named(wrong_type("dtypes", "a list of one or more torch.dtype", allowed), op)
    key = DEVICE_ALIASES.get(device, device)
    if not isinstance(target, Op) and key in ("cpu", "meta", "cuda", ANY_DEVICE):
        raise named(ArgumentValueError(f"an ATen op takes kernels for plugin devices only, not {key!r}"), op)

    def decorate(function: F) -> F:
        try:
            kernel = target.fit(function)
        except PyboostError as error:
            raise named(error, op) from None
        kernel = dataclasses.replace(kernel, dtypes=frozenset(allowed) if allowed else None, rows=tuple(rows))
        with _lock:
            target.kernels[key] = with_kernel(target.kernels.get(key, ()), kernel)
            if isinstance(target, Op):
                _relink(target)
            for notify in on_register:
                notify(target)
        return function

    return decorate


def register_infer(op: str) -> Callable[[F], F]:
    """A decorator that makes `rule(*arguments)` the infer rule of a YAML op.

    The rule gets the arguments in plain form, with a TensorSpec for each tensor. It returns a TensorSpec for
    each output, or raises if the call is wrong.
    """
    return _register_role(op, "rule", ())


def register_backward(op: str) -> Callable[[F], F]:
    """A decorator that makes `backward(grad, output, *arguments)` the gradient of a YAML op, on every device.

    It returns a gradient, or None, for each tensor argument. For an op with several outputs, `grad` and `output`
    are tuples.
    """
    return _register_role(op, "backward", ("grad", "output"))


def _register_role(name: str, role: str, leading: tuple[str, ...]) -> Callable[[F], F]:
    op = find_op(name)
    if not isinstance(op, Op):
        raise named(ArgumentValueError("an ATen op already has torch's infer rule and backward"), name)

    def decorate(function: F) -> F:
        try:
            parameters_for(function, [*leading, *op.names], str(op.schema))
        except PyboostError as error:
            raise named(error, name) from None
        with _lock:
            setattr(op, role, function)
            _relink(op)
        return function

    return decorate


def _relink(op: Op) -> None:
    """Points the generated function straight at the CPU kernel, unless something must come between them."""
    kernels = op.kernels.get("cpu") or op.kernels.get(ANY_DEVICE, ())
    best = min(kernels, key=lambda kernel: len(kernel.boxed), default=None)
    if best is not None and best.takes_plain and op.backward is None and not profiler.active:
        op.on_cpu = best.function
    else:
        op.on_cpu = lambda runner, *args: dispatch(op, args)


def _relink_all() -> None:
    with _lock:
        for op in _every_op:
            _relink(op)


profiler.on_change.append(_relink_all)
