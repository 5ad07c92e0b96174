"""Rewrites all that follows from the op files and the docstrings: two pages, and the stub pyboost/__init__.pyi."""

import ast
import inspect
import re
import textwrap
from pathlib import Path

import api_page

import pyboost as pb
import pyboost.npusim  # Importing it registers its kernels.
from pyboost._functions import WRITTEN
from pyboost.dispatcher.call.op import ANY_DEVICE, OPS
from pyboost.dispatcher.schema.loader import read_schemas

ROOT = Path(__file__).parent.parent
PAGE, STUB = ROOT / "docs" / "ops.md", ROOT / "pyboost" / "__init__.pyi"
MARKER = "<!-- generate.py writes all that follows. -->\n"
STUB_HEAD = """\
# `make generate` writes this file from __init__.py and the op files.

from collections.abc import Sequence

import torch
from torch import Tensor
"""


def devices(name: str) -> str:
    kernels = OPS[name].kernels
    return "all" if ANY_DEVICE in kernels else ", ".join(device for device in ("cpu", "npusim") if device in kernels)


def summary(name: str) -> str:
    public = OPS[name].schema.public
    function = f"`pb.{public}`" if public else ""
    rows = sum(len(kernel.rows) for kernel in OPS[name].kernels.get("npusim", ()))
    aten = ", ".join(f"`{other.name.removeprefix('aten::')}`" for other, _ in OPS[name].equivalents)
    return f"| [{name}](#{name.lower()}) | {function} | {aten} | {devices(name)} | {rows or ''} |"


def entry(schema) -> str:
    written = [f"`{argument.name}`" for argument in schema.args if argument.written]
    paragraphs = [schema.doc + (f" Writes to {' and '.join(written)}." if written else "")]
    if schema.differences:
        paragraphs.append(f"**Differences.** {schema.differences}")
    unbreakable = re.sub(r"(?<!,) ", "\0", str(schema))  # A line may end only after a comma.
    signature = textwrap.fill(unbreakable, 110, subsequent_indent="    ", break_on_hyphens=False).replace("\0", " ")
    prose = (textwrap.fill(paragraph, 120, break_on_hyphens=False) for paragraph in paragraphs)
    return "\n\n".join([f"### {schema.name}", f"```\n{signature}\n```", *prose])


def page() -> str:
    """The whole page, with the text before the marker kept as it is."""
    schemas = sorted(read_schemas(ROOT / "ops_yaml"), key=lambda schema: schema.name.lower())
    header = ["| Op | Function | ATen equivalent | Kernels | npusim rows |", "|---|---|---|---|---|"]
    blocks = ["## All ops", "\n".join(header + [summary(schema.name) for schema in schemas])]
    for title, is_comm in (("## Compute ops", False), ("## Communication ops", True)):
        blocks += [title, *(entry(schema) for schema in schemas if schema.is_comm_op == is_comm)]
    introduction = PAGE.read_text(encoding="utf-8").partition(MARKER)[0]
    return introduction + MARKER + "\n" + "\n\n".join(blocks) + "\n"


def declaration(function) -> str:
    signature = inspect.signature(function)
    parameters = [f"    {parameter(each)}," for each in signature.parameters.values()]
    doc = function.__doc__.replace("\\", "\\\\").replace('"', '\\"')
    end = f") -> {annotation(signature.return_annotation)}:"
    return "\n".join([f"def {function.__name__}(", *parameters, end, textwrap.indent(f'"""{doc}"""', "    ")])


def annotation(hint) -> str:
    """The hint in terms of the names that the stub imports."""
    return re.sub(r"collections\.abc\.|pyboost\.[\w.]+\.|torch\.(?=Tensor)", "", inspect.formatannotation(hint))


def parameter(given: inspect.Parameter) -> str:
    text = f"{given.name}: {annotation(given.annotation)}"
    if given.default is given.empty:
        return text
    try:
        ast.literal_eval(repr(given.default))
    except (ValueError, SyntaxError):
        return f"{text} = ..."  # A stub shows only the defaults that are literals.
    return f"{text} = {given.default!r}"


def stub() -> str:
    """An import of each name that is written somewhere, then a declaration of each generated function."""
    modules = {name: function.__module__.removeprefix("pyboost") for name, function in WRITTEN.items()}
    modules |= {"boost": ".devices.cpu.boost", "enable_device": ".devices.torch_bridge"}
    imports = ["from .dispatcher import *", *sorted(f"from {module} import {name}" for name, module in modules.items())]
    modules |= dict.fromkeys(pb.dispatcher.__all__)
    declarations = [declaration(getattr(pb, name)) for name in pb.__all__ if name not in modules]
    names = ["__all__ = [", *(f'    "{name}",' for name in pb.__all__), "]"]
    return "\n\n".join([STUB_HEAD + "\n" + "\n".join(imports), "\n".join(names), *declarations]) + "\n"


FILES = {PAGE: page, STUB: stub, ROOT / "docs" / "api.md": api_page.page}

if __name__ == "__main__":
    for path, render in FILES.items():
        path.write_text(render(), encoding="utf-8")
