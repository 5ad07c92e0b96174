"""Writes the C++ of each overload in ops_yaml/aten, from that line and from torch's own schemas and derivatives."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torchgen
import yaml
from torchgen.api import autograd
from torchgen.api.types import DispatcherSignature
from torchgen.context import native_function_manager
from torchgen.gen import parse_native_yaml
from torchgen.model import DispatchKey, NativeFunction, SchemaKind, Variant

from . import cache

_PACKAGED = Path(torchgen.__file__).parent / "packaged"
_NATIVE = [str(_PACKAGED / "ATen" / "native" / name) for name in ("native_functions.yaml", "tags.yaml")]

_PORTABLE = ("views", "creation", "large")
"""The groups whose kernels lean on nothing that a release of torch could change without a compile error."""

_RECORDING = re.compile(
    r"\[\[maybe_unused\]\] auto _any_requires_grad|c10::intrusive_ptr<\w+> grad_fn|if \((_any_requires_grad|grad_fn)\)"
    r"|check_no_requires_grad|auto \w+_ = .*materialize"
)


class Declaration(NamedTuple):
    function: NativeFunction
    group: str
    kernel: str | None
    calls: list[str]

    @property
    def struct(self) -> str:
        return str(self.function.func.name.unambiguous_name())

    @property
    def is_composite(self) -> bool:
        return bool(self.function.has_composite_implicit_autograd_kernel)

    @property
    def name(self) -> str:
        return f"aten::{self.function.func.name}"


def write(folder: Path) -> list[Path]:
    """Writes generated/aten.h, and returns the sources that it wrote beside that."""
    parsed = parse_native_yaml(*_NATIVE)
    functions = {str(function.func.name): function for function in parsed.native_functions}
    declarations = _declarations(functions)
    histories = _histories(parsed.native_functions, declarations) if cache.is_tested() else {}
    direct = [each for each in declarations if each.kernel]

    def structured_kernel(function: NativeFunction) -> str:
        kernel = parsed.backend_indices[DispatchKey.CPU].get_kernel(functions[str(function.structured_delegate)])
        return f"at::native::structured_{kernel.kernel}"

    header = ["#pragma once", '#include "dispatcher/compiled/direct.h"', *_includes(direct, "ops")]
    header += ["namespace pyboost::aten {", *(_struct(each, histories.get(each.name)) for each in direct), "}"]

    kernels = [*dict.fromkeys(f'#include "customize/cpu/{each.group}.h"' for each in direct)]
    kernels += _includes([each for each in direct if each.kernel == "pointwise"], "native")
    kernels += _includes([each for each in direct if each.kernel == "cpu"], "cpu_dispatch")
    kernels += [_kernel(each, structured_kernel) for each in direct]

    records: list[str] = []
    table = ['#include "dispatcher/compiled/overload.h"', *_includes(declarations, "ops")]
    rows = [_row(each) for each in declarations]
    if cache.is_tested():
        records += ['#include "dispatcher/compiled/record.h"']
        records += [_record(each, histories[each.name]) for each in direct if histories.get(each.name)]
        table += ['#include "devices/cpu/hooks/slots.h"']
        rows += [f"Slots::add<aten::{each.struct}>()," for each in direct if not each.is_composite]
    table += ["namespace pyboost {", "const bool declared[] = {", *rows, "};", "}"]

    (folder := folder / "generated").mkdir(exist_ok=True)
    (folder / "aten.h").write_text("\n".join(header))
    sources = {folder / "kernels.cpp": kernels, folder / "records.cpp": records, folder / "table.cpp": table}
    for path, lines in sources.items():
        path.write_text("\n".join(['#include "generated/aten.h"', *lines, ""]))
    return list(sources)


def _declarations(functions: dict[str, NativeFunction]) -> list[Declaration]:
    """Of two lines for one overload, the later file's counts, if this release may use its kernel."""
    found: dict[str, Declaration] = {}
    for path in cache.declarations():
        for name, line in yaml.safe_load(path.read_bytes()).items():
            kernel, *calls = line if isinstance(line, list) else [line]
            if cache.is_tested() or path.stem in _PORTABLE:
                found[name] = Declaration(functions[name], path.stem, kernel, calls)
            elif name in functions:
                found.setdefault(name, Declaration(functions[name], path.stem, None, []))
    return list(found.values())


def _histories(functions: list[NativeFunction], declarations: list[Declaration]) -> dict[str, list[str]]:
    """The statements with which torch's autograd kernel records each op: none if it has no derivative."""
    from torchgen.packaged.autograd.gen_variable_type import emit_body
    from torchgen.packaged.autograd.load_derivatives import load_derivatives

    derivatives, _ = load_derivatives(str(_PACKAGED / "autograd" / "derivatives.yaml"), *_NATIVE)
    matched = {each.func.func.name: each for each in autograd.match_differentiability_info(functions, derivatives)}
    histories = {}
    for each in declarations:
        if each.kernel and not each.is_composite and each.function.func.kind() is SchemaKind.functional:
            body = emit_body(matched[each.function.func.name], "Default")
            statements = [statement for statement in body if _RECORDING.match(statement)]
            histories[each.name] = statements if any("grad_fn" in statement for statement in statements) else []
    return histories


def _includes(declarations: list[Declaration], kind: str) -> list[str]:
    return sorted({f"#include <ATen/ops/{each.function.root_name}_{kind}.h>" for each in declarations})


def _signature(function: NativeFunction) -> tuple[str, str, str]:
    """Its return type, its parameters and their names."""
    with native_function_manager(function):
        signature = DispatcherSignature.from_schema(function.func)
        result, arguments = signature.returns_type().cpp_type(), signature.arguments()
    parameters = ", ".join(f"[[maybe_unused]] {each.defn()}" for each in arguments)
    return result, parameters, ", ".join(each.name for each in arguments)


def _constant(parameters: str) -> str:
    return parameters.replace("]] at::Tensor &", "]] const at::Tensor &")


def _struct(declaration: Declaration, history: list[str] | None) -> str:
    function = declaration.function
    result, parameters, _ = _signature(function)
    in_place = function.func.kind() is SchemaKind.inplace
    effect, attempt = ("kInPlace", "bool") if in_place else ("kView" if function.is_view_op else "kNewTensor", "Tensor")
    if declaration.is_composite:
        effect = "kComposite"
    inner = ", ".join(f'"aten::{name}"' for name in declaration.calls)
    return f"""struct {declaration.struct} {{
  using Aten = at::_ops::{declaration.struct};
  static constexpr Effect effect = Effect::{effect};
  static constexpr bool is_differentiable = {int(history != [])}, can_record = {int(bool(history))};
  static inline Overrides overrides{{{{"{declaration.name}"}}, {{{inner}}}}};
  static {attempt} kernel({_constant(parameters)});
  static void record(const Tensor& result, {_constant(parameters)});
  static {attempt} attempt(Layers layers, {_constant(parameters)});
  static {result} call({parameters});
}};"""


def _kernel(declaration: Declaration, structured_kernel: Callable[[NativeFunction], str]) -> str:
    function, struct, kernel = declaration.function, declaration.struct, str(declaration.kernel)
    result, parameters, names = _signature(function)
    in_place = function.func.kind() is SchemaKind.inplace
    if kernel == "pointwise":
        kernel = f"pointwise{'_' * in_place}<{structured_kernel(function)}>"
    elif kernel == "cpu":
        kernel = f"are_small({names}) ? at::cpu::{function.func.name.name}({names}) : Tensor()"
    attempt, constant = "bool" if in_place else "Tensor", _constant(parameters)
    return f"""namespace pyboost {{
{attempt} aten::{struct}::kernel({constant}) {{ return {kernel if "(" in kernel else f"pyboost::{kernel}({names})"}; }}
{attempt} aten::{struct}::attempt(Layers layers, {constant}) {{ return direct<{struct}>(layers, {names}); }}
{result} aten::{struct}::call({parameters}) {{ return direct_or_dispatched<{struct}>({names}); }}
}}"""


def _record(declaration: Declaration, statements: list[str]) -> str:
    _, parameters, _ = _signature(declaration.function)
    head = f"void pyboost::aten::{declaration.struct}::record(const Tensor& result, {parameters})"
    # A name in brackets keeps C++ from looking for torch's function of that name as well.
    body = re.sub(r"\b(collect_next_edges|flatten_tensor_args)\(", r"(\1)(", "\n".join(statements))
    return f"{head} {{\n{body}\n}}"


def _row(declaration: Declaration) -> str:
    from torchgen.packaged.autograd.gen_python_functions import should_generate_py_binding

    function = declaration.function
    places = [function.python_module or "torch"] if Variant.function in function.variants else []
    places += ["Tensor"] if Variant.method in function.variants else []
    python = " ".join(places) if should_generate_py_binding(function) else ""
    call = f"aten::{declaration.struct}::call"
    if not declaration.kernel:
        call = f"without_kernel<at::_ops::{declaration.struct}::call>()"
    return f'Declared::add("{declaration.name}", {call}, "{python}"),'
