"""Decides which of the core's overloads go under which of torch's functions."""

import functools
from collections import defaultdict
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType
from typing import Any

import torch

from ....dispatcher import torch_private
from ....dispatcher.compiled import load
from . import signatures
from .signatures import Signature

_OPERATORS = {
    "add": "add radd",
    "add_": "iadd",
    "sub": "sub",
    "sub_": "isub",
    "mul": "mul rmul",
    "mul_": "imul",
    "div": "truediv div",
    "div_": "idiv",
    "remainder": "mod",
    "matmul": "matmul",
    **{name: name for name in ("eq", "ne", "lt", "le", "gt", "ge")},
}
"""The operators that torch binds to the same code as a method."""

_OTHERS = {
    "Tensor.item": "item",
    "Tensor.__bool__": "truth",
    "Tensor.size": "extent shape",
    "Tensor.__len__": "length",
    "Tensor.contiguous": "contiguous",
    "Tensor.to": "to_dtype to_device to_other",
    "Tensor.float": "to_float",
    "Tensor.double": "to_double",
    "Tensor.long": "to_long",
    "Tensor.bool": "to_bool",
    "Tensor.detach": "detach aten::detach",
    "Tensor.copy_": "copy_from",
    "Tensor.__invert__": "invert",
    "Tensor.__pow__": "aten::pow.Tensor_Tensor aten::pow.Tensor_Scalar",
    "Tensor.__rsub__": "aten::rsub.Scalar",
    "torch.is_complex": "is_complex",
    "torch.is_floating_point": "is_floating_point",
    "_C._set_grad_enabled": "set_grad_enabled",
    "_C._get_tracing_state": "tracing_state",
    "torch.tensor": "tensor_of_number",
    "torch.arange": "aten::arange aten::arange.start aten::arange.start_step",
    "Module.__getattr__": "module_attribute",
    "record_function.__enter__": "enter_range",
    "record_function.__exit__": "exit_range",
    "engine.run_backward": "run_backward",
    "autograd._push_saved_tensors_default_hooks": "",
    "SavedTensor.register_hooks": "",
}
"""Functions that torch writes by hand, and what stands in for each. The calls of the last two are only counted."""

_IN_PYTHON = ("__len__", "__pow__", "__rsub__")

hooked: list[str] = []
"""The names of the functions that have hooks, in the core's order."""


def switch(on: bool) -> None:
    if on:
        _add_hooks()
    load.core.switch_hooks(on)


def count_all_calls() -> None:
    """Hooks the built-in functions that have no overloads too, so that the report can name them."""
    for owner in ("torch", "nn", "linalg", "special", "fft", "Tensor"):
        for name in dir(torch_private.BINDINGS[owner]):
            if not name.startswith("_"):
                _hook(f"{owner}.{name}", [])
    switch(on=True)


@functools.cache
def _add_hooks() -> None:
    declared: dict[str, str] = load.core.declared()
    by_function: dict[str, list[Signature]] = defaultdict(list)
    for overload, owners in declared.items():
        if overload.startswith("aten::"):
            name = overload.removeprefix("aten::").partition(".")[0]
            for owner in owners.split():
                by_function[f"{owner}.{name}"].append(signatures.of_overload(overload, as_method=owner == "Tensor"))
    for method, operators in _OPERATORS.items():
        by_function |= {f"Tensor.__{name}__": by_function[f"Tensor.{method}"] for name in operators.split()}
    for function, names in _OTHERS.items():
        by_function[function] = [
            signatures.of_overload(name, as_method=False)
            if name.startswith("aten::")
            else signatures.of_own_function(name, declared[name])
            for name in names.split()
        ]

    with_getattr = type("WithGetattr", (), {"__getattr__": None})
    load.core.prepare_modules(_find("Module.__getattr__"), with_getattr, torch_private.idle_range())
    for function, overloads in by_function.items():
        # As in torch's parser, a tensor is tried before a number. Otherwise no call fits two of them.
        _hook(function, sorted(overloads, key=lambda each: "Scalar" in each.name))


def _hook(function: str, overloads: list[Signature]) -> None:
    if function not in hooked and (target := _find(function)) is not None:
        load.core.add_hook(function, target, overloads)
        hooked.append(function)


def _find(function: str) -> Any:
    """torch's own function of that name, or None if someone has put theirs in its place."""
    owner, name = function.split(".")
    found = getattr(torch.Tensor if name in _IN_PYTHON else torch_private.BINDINGS[owner], name, None)
    found = getattr(found, "__func__", found)  # pybind11 wraps its methods.
    if isinstance(found, FunctionType):  # functools.wraps copies a function's module, but not its globals.
        return found if found.__globals__["__name__"] in torch_private.HOOKED_MODULES else None
    return found if isinstance(found, BuiltinFunctionType | MethodDescriptorType) else None
