"""`pyboost devices [NAME]`."""

import argparse
import textwrap
from typing import Any

from ..dispatcher import PRIMITIVES, PyboostError, plugins
from ..dispatcher.compiled.load import status
from ..dispatcher.decompose.primitives import missing_primitives
from ..dispatcher.errors import UnknownNameError
from ..dispatcher.schema.enums import DEVICE_ALIASES
from ..dispatcher.text import suggest
from ..testing.conformance.calls import ops_of
from .output import add_json_flag, print_json, print_table, show, stdout_to_stderr


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="load and show only this device")
    add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    devices = [_describe(name, problem) for name, problem in load_plugins(args.name).items()]
    if args.json:
        print_json(devices)
    else:
        print_table(["device", "package", ">kernels", "ops"], map(_row, devices))
        if args.name:
            show(f"\n{_about_primitives(devices[0])}")
        show(f"\ncore: {status()}")
    return 0


def load_plugins(only: str | None = None) -> dict[str, str | None]:
    """Imports the plugins, which registers their kernels. Returns, for each device, why it is broken, if it is."""
    names = ["cpu", *plugins.installed()]
    if only is not None:
        only = DEVICE_ALIASES.get(only, only)
        if only not in names:
            raise UnknownNameError(f"there is no device named {only!r}{suggest(only, names)}")
    problems: dict[str, str | None] = dict.fromkeys([only] if only else names)
    for name in [name for name in problems if name != "cpu"]:
        try:
            with stdout_to_stderr():
                plugins.load(name)
        except PyboostError as error:
            if only:
                raise
            problems[name] = " ".join(str(error).split())
    return problems


def _describe(name: str, problem: str | None) -> dict[str, Any]:
    point = plugins.installed().get(name)
    return {
        "name": name,
        "package": f"{point.dist.name} {point.dist.version}" if point and point.dist else "built in",
        "entry_point": point.value if point else None,
        "error": problem,
        "kernels": [] if problem else [op.name for op in ops_of(name)],
        "missing_primitives": missing_primitives(name),
    }


def _row(device: dict[str, Any]) -> list[str]:
    ops = [name for name in device["kernels"] if name not in PRIMITIVES]
    if count := len(device["kernels"]) - len(ops):
        ops.append(f"{count} primitive{'s' * (count > 1)}")
    text = f"broken: {device['error']}" if device["error"] else ", ".join(ops)
    return [device["name"], device["package"], str(len(device["kernels"])), text]


def _about_primitives(device: dict[str, Any]) -> str:
    name, missing = device["name"], device["missing_primitives"]
    if not missing:
        return f"{name} has all {len(PRIMITIVES)} primitives."
    return textwrap.fill(f"{name} lacks {len(missing)} of the {len(PRIMITIVES)} primitives: {', '.join(missing)}.", 100)
