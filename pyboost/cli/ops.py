"""`pyboost ops [NAME]`."""

import argparse
import sys
from typing import Any

from ..dispatcher import OpRunner
from ..dispatcher.call.aten import find_op
from ..dispatcher.call.op import ANY_DEVICE, Op
from ..dispatcher.call.registry import takes_a_kernel
from ..dispatcher.decompose import decomposition, forms
from ..dispatcher.errors import dtype_name
from ..testing.conformance.calls import all_ops
from .devices import load_plugins
from .output import add_json_flag, print_json, print_table, show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="an op, such as Pad or aten::addmm")
    add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    problems = load_plugins()
    devices = [name for name, problem in problems.items() if problem is None]
    described = [_describe(op, devices) for op in (all_ops() if args.name is None else [find_op(args.name)])]
    for problem in filter(None, problems.values()):
        show(f"pyboost: warning: {problem}", file=sys.stderr)
    if args.json:
        print_json(described if args.name is None else described[0])
    elif args.name is None:
        print_table(["op", *devices], ([op["name"], *op["devices"].values()] for op in described))
    else:
        _print_op(described[0])
    return 0


def _describe(op: Op, devices: list[str]) -> dict[str, Any]:
    kernels = {name: _kernels(op, name) for name in devices}
    return {
        "name": op.name,
        "signature": str(OpRunner(op.name).schema),
        "doc": op.schema.doc,
        "differences": op.schema.differences,
        "declared": f"{op.schema.file}:{op.schema.line}" if op.schema.file else "",
        "aten": sorted(other.name for other, _ in op.equivalents if op.overload is None and other.overload),
        "devices": {name: _route(op, name, kernels[name]) for name in devices},
        "kernels": [kernel for name in devices for kernel in kernels[name]],
    }


def _kernels(op: Op, device: str) -> list[dict[str, Any]]:
    """The op's own, or else those of its equivalents. torch's own CPU kernels are not listed."""
    if device == "cpu":
        return _own_kernels(op, device) if op.overload is None else []
    others = [other for other, mapping in op.equivalents if mapping]
    return _own_kernels(op, device) or [kernel for other in others for kernel in _own_kernels(other, device)]


def _own_kernels(op: Op, device: str) -> list[dict[str, Any]]:
    """The kernels that serve `op` on `device`: its own, or else those that serve every device."""
    return [
        {
            "device": device,
            "function": _name_of(kernel.function),
            "dtypes": sorted(map(dtype_name, kernel.dtypes)) if kernel.dtypes else None,
            "rows": [str(row) for row in kernel.rows],
            "portable": device not in op.kernels,
        }
        for kernel in op.kernels.get(device) or op.kernels.get(ANY_DEVICE, ())
    ]


def _name_of(function: Any) -> str:
    function = getattr(function, "func", function)
    return f"{function.__module__}.{getattr(function, '__name__', type(function).__name__)}"


def _route(op: Op, device: str, kernels: list[dict[str, Any]]) -> str:
    if kernels:
        return "portable" if kernels[0]["portable"] else "kernel"
    if "cpu" not in op.kernels:
        return "none"
    if device == "cpu":
        return "kernel"
    if op.schema.view or not takes_a_kernel(op):
        return "portable"
    if any(_kernels(source, device) for source in forms.sources(op)):
        return "derived"
    return "decomposed" if decomposition.applies(op, device) else "fallback"


def _print_op(op: dict[str, Any]) -> None:
    show(op["signature"])
    facts = {**op, "aten": ", ".join(op["aten"])}
    titles = {"doc": "does", "differences": "differs", "aten": "also serves", "declared": "declared at"}
    rows = [(title, facts[key]) for key, title in titles.items() if facts[key]]
    for device, route in op["devices"].items():
        lines = []
        for kernel in (kernel for kernel in op["kernels"] if kernel["device"] == device):
            dtypes = f", for {', '.join(kernel['dtypes'])}" if kernel["dtypes"] else ""
            lines += [f"{route}: {kernel['function']}{dtypes}", *(f"  {row}" for row in kernel["rows"])]
        rows.append((f"on {device}", "\n".join(lines) or route))
    print_table(["fact", "value"], rows, header=False)
