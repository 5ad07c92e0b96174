"""Declares ops, and registers their customize functions, infer rules and backward functions."""

import dataclasses
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import torch

from .. import plugins
from ..decompose.primitives import DTYPES
from ..device import bridge_of
from ..errors import ArgumentValueError, SchemaError, dtype_name, errors_of, named
from ..locks import fork_safe_lock
from ..schema.enums import DEVICE_ALIASES
from ..schema.loader import read_schemas
from ..schema.model import Cast, OpSchema
from ..schema.values import as_dtypes, as_items, is_set, wrong_type
from ..tracing import library
from . import equivalents
from .aten import find_op, is_composite
from .generate import generate
from .kernel import with_kernel
from .op import ANY_DEVICE, OPS, Op, declared
from .route import invalidate
from .signatures import fit, parameters_for

F = TypeVar("F", bound=Callable[..., Any])

# They lie beside the dispatcher in every install. In a checkout without symlinks, that is not in pyboost/.
BUILT_IN_FILES = Path(__file__).parents[2] / "ops_yaml"

_MEMORY_OPS = frozenset(
    f"aten::{name}"
    for name in ("empty", "empty_strided", "resize_", "set_", "_copy_from", "_to_copy", "_local_scalar_dense")
)

_lock = fork_safe_lock()


def load_ops(path: str | os.PathLike[str], replace: bool = False) -> list[str]:
    """Declares the ops of a YAML file, or of a folder of them, and returns their names.

    A name that is taken is refused unless `replace` is true. The new op then keeps the old one's functions if
    it takes and returns the same types, and otherwise starts with none. A failed load declares nothing.
    """
    replace = is_set(replace, "replace", "load_ops")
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
            equivalents.check_declared(schema)
        _changed([_declare(schema) for schema in schemas])
    return [schema.name for schema in schemas]


def _declare(schema: OpSchema) -> Op:
    op = OPS.get(schema.name)
    if op is not None and Path(op.schema.file).parent != BUILT_IN_FILES:
        equivalents.unpair(op)
    if op is not None and _interface(op.schema) == _interface(schema):
        op.declare(schema)
    else:
        op = OPS[schema.name] = Op(schema)
        declared.append(op)
    op.call = generate(op)
    equivalents.pair_as_declared(op)
    library.define(op)
    return op


def _interface(schema: OpSchema) -> object:
    """All that a customize function relies on."""
    args = [(a.type, a.optional, a.written, a.words, Cast.NUMBER in a.casts) for a in schema.args]
    return args, [result.type for result in schema.returns]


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
    with errors_of(op):
        key = ANY_DEVICE if isinstance(device, str) and device == ANY_DEVICE else device_name(device)
        allowed, listed = as_dtypes(dtypes), as_items(rows, "rows", "a list")
        if target.overload is not None and key in ("cpu", "meta", "cuda", ANY_DEVICE):
            raise ArgumentValueError(f"an ATen op takes kernels for plugin devices only, not {key!r}")
        if target.name in DTYPES and allowed and allowed.isdisjoint(DTYPES[target.name]):
            usable = ", ".join(map(dtype_name, DTYPES[target.name]))
            raise ArgumentValueError(f"this kernel would never be called: give it one of {usable}, or leave it out")

    def decorate(function: F) -> F:
        with errors_of(op):
            if target.name.startswith("c10d::"):
                raise ArgumentValueError("it takes no kernel: give torch.distributed a backend for the device instead")
            if not takes_a_kernel(target):
                raise ArgumentValueError("it takes no kernel: pyboost serves it from the device's memory")
            kernel = dataclasses.replace(fit(target, function, key), dtypes=allowed, rows=listed)
        with _lock:
            target.kernels[key] = with_kernel(target.kernels.get(key, ()), kernel)
            _changed([target])
        return function

    return decorate


def mark_built_in() -> None:
    """Says that every function and equivalent so far is pyboost's own."""
    for op in OPS.values():
        op.built_in_pairs = len(op.equivalents)
        for device, kernels in op.kernels.items():
            op.kernels[device] = tuple(dataclasses.replace(kernel, built_in=True) for kernel in kernels)
    invalidate(OPS.values())


def device_name(device: object) -> str:
    """The name under which a device's kernels are kept."""
    name = device.type if isinstance(device, torch.device) else device
    if not isinstance(name, str) or not name.isidentifier():
        raise wrong_type("device", "the name of a device", device)
    return DEVICE_ALIASES.get(name, name)


def takes_a_kernel(op: Op) -> bool:
    return op.overload is None or not (op.schema.view or op.name.partition(".")[0] in _MEMORY_OPS)


def register_infer(op: str) -> Callable[[F], F]:
    """A decorator that makes `rule(*arguments)` the infer rule of a YAML op.

    The rule gets the arguments in plain form, with a TensorSpec for each tensor. It returns a TensorSpec for
    each output, or raises if the call is wrong.
    """
    return _register_role(op, "rule", ())


def register_backward(op: str) -> Callable[[F], F]:
    """A decorator that makes `backward(grad, output, *arguments)` the gradient of a YAML op, on every device.

    It returns a gradient, or None, for each tensor argument. For an op with several outputs, `grad` and `output`
    are tuples. An ATen op that torch composes of others, such as `aten::linear`, takes one too, for its kernel.
    """
    return _register_role(op, "backward", ("grad", "output"))


def _register_role(name: str, role: str, leading: tuple[str, ...]) -> Callable[[F], F]:
    op = find_op(name)
    if op.overload is not None and not (role == "backward" and is_composite(op)):
        raise named(ArgumentValueError("an ATen op already has torch's infer rule and backward"), name)

    def decorate(function: F) -> F:
        with errors_of(name):
            positional = op.names[: len(op.names) - len(op.keywords)]
            parameters_for(function, [*leading, *positional], str(op.schema), op.keywords)
        with _lock:
            setattr(op, role, function)
            _changed([op])
        return function

    return decorate


def _changed(ops: list[Op]) -> None:
    invalidate(ops)
    for device in plugins.enabled.values():
        for op in ops:
            bridge_of(device).claim(op)
