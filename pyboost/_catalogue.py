"""Loads the built-in ops: the seven core ones now, and the rest when any of them is first needed."""

import contextlib
import gc
import importlib
import pkgutil
from collections.abc import Iterator
from pathlib import Path

_CORE = ("empty", "empty_like", "meshgrid", "mul", "new_empty", "new_ones", "new_zeros", "pad", "reshape", "tile")
_CORE_MODULES = ("creation", "mul", "pad", "tile", "views")
FUNCTION_MODULES = ("._math", "._nn", "._searching", "._tensors")
_FILES = Path(__file__).parent / "ops_yaml"


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Importing makes no garbage, yet would set off a full collection of torch's heap, which takes longer than it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def load_core() -> None:
    from .dispatcher.call.op import OPS

    _declare([_FILES / f"{name}.yaml" for name in _CORE])
    for name in _CORE_MODULES:
        importlib.import_module(f".customize.cpu.{name}", __package__)
    OPS.defer(_load_rest)


def load_all() -> None:
    """Call this before importing any part of the rest, or two threads could each wait for the other's lock."""
    from .dispatcher.call.op import OPS

    OPS.complete()


def import_all(package: str) -> None:
    """Imports every module under a package, so that a new file of kernels or samples needs no entry in a list."""
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
        importlib.import_module(module.name)


def _load_rest() -> None:
    with collector_paused():
        _declare([file for file in sorted(_FILES.glob("*.yaml")) if file.stem not in _CORE])
        import_all("pyboost.customize.cpu")
        # The public functions bind to their ops now, before a user's file can replace any.
        for name in (".customize.comm", ".customize.aten_twins", *FUNCTION_MODULES):
            importlib.import_module(name, __package__)


def _declare(files: list[Path]) -> None:
    from .dispatcher import load_ops

    for file in files:
        load_ops(file, replace=True)  # A load that Ctrl-C cut short starts again.
