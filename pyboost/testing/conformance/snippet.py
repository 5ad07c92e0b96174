"""Writes a failing case as a program."""

import math
import re
import sys
from typing import Any

import torch
from torch import Tensor

from ...dispatcher import plugins
from ...dispatcher.call.op import Args, Op
from ...dispatcher.schema.values import Value
from .calls import ops_of, tensor_arguments
from .declarations import tolerance_for
from .layouts import element_bytes
from .shrink import counting

_MOST_TO_LIST = 12
_RESERVED = ("torch", "pb", "inf", "nan", "complex", "from", "lambda", "self")


def snippet(op: Op, device: str, args: Args) -> str:
    names, assignments = _tensors(op, args)
    positional = len(args) - len(op.keywords)
    listed = [_source(value, names) for value in args[:positional]] + [
        f"{name}={_source(value, names)}"
        for name, value, default in list(zip(op.names, args, op.defaults, strict=True))[positional:]
        if isinstance(value, Tensor) or value != default
    ]
    imports, how = _imports(op, device)
    body = [*assignments, f"assert_matches_cpu({', '.join([how, _source(op.name, names), *listed])})"]
    tools = "assert_matches_cpu"
    if tolerance := tolerance_for(op, device, args):
        tools += ", declare_tolerance"
        body.insert(0, f'declare_tolerance("{op.name}", "{device}", rtol={tolerance.rtol}, atol={tolerance.atol})')
    text = "\n".join(body)
    header = [
        *["from math import inf, nan"] * bool(re.search(r"\b(inf|nan)\b", text)),
        "import torch",
        *["import pyboost as pb"] * ("pb." in text),
        *imports,
        f"from pyboost.testing import {tools}",
    ]
    return "\n".join([*header, "", text])


def _imports(op: Op, device: str) -> tuple[list[str], str]:
    """The lines that bring in a device or a kernel that no entry point does, and how to name the device."""
    kind = type(plugins.enabled[device])
    loaded = ("pyboost", "__main__", kind.__module__.partition(".")[0])
    kernels = op.kernels.get(device) or [kernel for each in ops_of(device) for kernel in each.kernels[device]]
    modules = {getattr(kernel.function, "__module__", None) or "__main__" for kernel in kernels}
    lines = [f"import {name}" for name in sorted(modules) if name.partition(".")[0] not in loaded]
    lines = [line for line in lines if line.removeprefix("import ") in sys.modules]
    if device in plugins.installed() or kind.__module__ == "__main__" or "<locals>" in kind.__qualname__:
        return lines, f'"{device}"'
    return [*lines, f"from {kind.__module__} import {kind.__qualname__}"], kind.__qualname__


def _tensors(op: Op, args: Args) -> tuple[dict[Tensor, str], list[str]]:
    """A variable for each tensor, and the lines that assign them."""
    names: dict[Tensor, str] = {}
    for label, tensor in tensor_arguments(op, args):
        name = re.sub(r"\W+", "_", label).rstrip("_")
        names.setdefault(tensor, name + "_" * (name in _RESERVED))

    lines = []
    for tensor, name in names.items():
        storage = tensor.untyped_storage()
        sharing = [other for other in names if other.untyped_storage() is storage]
        whole = storage.nbytes() == tensor.nbytes and tensor.stride() == torch.empty(tensor.shape).stride()
        if whole and len(sharing) == 1 and not tensor.storage_offset():
            source = _literal(tensor.detach())
        else:
            source = _literal(torch.empty(0, dtype=tensor.dtype).set_(storage))
            if len(sharing) > 1:
                memory = f"{names[sharing[0]]}_memory"
                lines += [f"{memory} = {source}"] * (tensor is sharing[0])
                source = memory
            source += f".view({tensor.dtype})" * (tensor.dtype != sharing[0].dtype)
            offset = f", {tensor.storage_offset()}" * bool(tensor.storage_offset())
            source += f".as_strided({tuple(tensor.shape)}, {tensor.stride()}{offset})"
        lines.append(f"{name} = {source}{'.conj()' * tensor.is_conj()}{'.requires_grad_()' * tensor.requires_grad}")
    return names, lines


def _literal(tensor: Tensor) -> str:
    count, dtype = tensor.numel(), tensor.dtype
    if count == 0:
        return f"torch.empty({tuple(tensor.shape)}, dtype={dtype})"
    if count > _MOST_TO_LIST and _same_bits(tensor.flatten(), counting(count, dtype)):
        return f"(torch.arange({count}) % 97 + 1).to({dtype})" + f".reshape{tuple(tensor.shape)}" * (tensor.dim() > 1)
    for digits in range(3, 18):
        values = _rounded(tensor.tolist(), digits)
        if _same_bits(torch.tensor(values, dtype=dtype), tensor):
            break
    return f"torch.tensor({_source(values, {})}{f', dtype={dtype}' * (dtype != torch.float32)})"


def _same_bits(a: Tensor, b: Tensor) -> bool:
    return bool(((element_bytes(a) == element_bytes(b)).all(-1) | ((a != a) & (b != b))).all())


def _rounded(value: Any, digits: int) -> Any:
    if isinstance(value, list):
        return [_rounded(item, digits) for item in value]
    if isinstance(value, complex):
        return complex(_rounded(value.real, digits), _rounded(value.imag, digits))
    return float(f"{value:.{digits}g}") if isinstance(value, float) else value


def _source(value: Any, names: dict[Tensor, str]) -> str:
    if isinstance(value, Tensor):
        return names[value]
    if isinstance(value, (tuple, list)):
        items = ", ".join(_source(item, names) for item in value)
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    if isinstance(value, Value):
        return f"pb.{type(value).__name__}({_source(value.value, names)})"
    if isinstance(value, complex) and not math.isfinite(abs(value)):
        return f"complex({value.real}, {value.imag})"
    if isinstance(value, torch.device):
        return 'torch.device("cpu")'
    if isinstance(value, torch.Generator):
        return "torch.Generator()"
    return f'"{value}"' if isinstance(value, str) and re.fullmatch(r"[\w:.]*", value) else repr(value)
