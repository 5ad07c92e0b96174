"""The entry point of the `pyboost` command. It spares the commands that need no torch the seconds of importing it."""

import importlib.util
import sys

_WITHOUT_TORCH = ("-h", "--help", "--version", "new-device")


def main() -> int:
    command, *rest = sys.argv[1:] or ["--help"]
    if command in _WITHOUT_TORCH or (command == "run" and not any(word.startswith("--device") for word in rest)):
        # Importing a module runs its package first, and these two import torch. Left empty, they still hold modules.
        for package in ("pyboost", "pyboost.dispatcher"):
            spec = importlib.util.find_spec(package)
            assert spec is not None
            sys.modules[package] = importlib.util.module_from_spec(spec)
    from pyboost import cli

    return cli.main()
