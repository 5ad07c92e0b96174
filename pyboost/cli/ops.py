"""`pyboost ops [NAME]`."""

import argparse
import sys
from typing import Any

from ..dispatcher import PyboostError
from ..dispatcher.call import twins
from ..dispatcher.call.op import Op, find_op
from ..testing.conformance.calls import AnyOp, all_ops
from .inventory import kernels_of, load_plugins
from .output import add_json_flag, print_json, print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="an op, such as Pad or aten::addmm")
    add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    problems = load_plugins()
    devices = [name for name, problem in problems.items() if problem is None]
    described = [_describe(op, devices) for op in (all_ops() if args.name is None else [find_op(args.name)])]
    for problem in filter(None, problems.values()):
        print(f"pyboost: warning: {problem}", file=sys.stderr)
    if args.json:
        print_json(described if args.name is None else described[0])
    elif args.name is None:
        print_table(["op", *devices], ([op["name"], *op["devices"].values()] for op in described))
    else:
        _print_op(described[0])
    return 0


def _describe(op: AnyOp, devices: list[str]) -> dict[str, Any]:
    is_yaml = isinstance(op, Op)
    twin = twins.BY_ATEN_NAME.get(op.name)
    kernels = {name: kernels_of(op, name) or (kernels_of(twin.op, name) if twin else []) for name in devices}
    if not is_yaml:
        kernels["cpu"] = []
    return {
        "name": op.name,
        "signature": str(op.schema),
        "doc": " ".join(op.schema.doc.split()) if is_yaml else "",
        "differences": " ".join(op.schema.differences.split()) if is_yaml else "",
        "declared": f"{op.schema.file}:{op.schema.line}" if is_yaml else "",
        "aten": sorted(name for name, each in twins.BY_ATEN_NAME.items() if each.op is op),
        "devices": {name: _route(op, name, kernels[name]) for name in devices},
        "kernels": [kernel for name in devices for kernel in kernels[name]],
    }


def _route(op: AnyOp, device: str, kernels: list[dict[str, Any]]) -> str:
    if kernels:
        return "portable" if kernels[0]["portable"] else "kernel"
    if not isinstance(op, Op):
        return "kernel" if device == "cpu" else "fallback" if _takes_a_kernel(op) else "portable"
    if "cpu" not in op.kernels:
        return "none"
    return "portable" if op.schema.view else "fallback"


def _takes_a_kernel(op: AnyOp) -> bool:
    """Views and allocations take none: they are served from the device's memory."""
    try:
        op.fit(lambda *args, **kwargs: None)
    except PyboostError:
        return False
    return True


def _print_op(op: dict[str, Any]) -> None:
    print(op["signature"])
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
