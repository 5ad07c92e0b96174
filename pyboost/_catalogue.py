"""Loads the built-in ops."""

import contextlib
import functools
import gc
import importlib
import os
import pkgutil
from collections.abc import Iterator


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


def load() -> list[str]:
    """Declares the built-in ops, registers their rules and portable functions, and returns their names."""
    from .dispatcher.call.registry import BUILT_IN_FILES, load_ops, mark_built_in
    from .dispatcher.decompose.decomposition import rule_loaders

    ops = load_ops(BUILT_IN_FILES, replace=True)  # An import that Ctrl-C cut short starts again.
    import_all("pyboost.customize.cpu")
    rule_loaders.append(functools.cache(functools.partial(import_all, "pyboost.customize.decompositions")))
    importlib.import_module("pyboost.customize.comm")
    if os.environ.get("PYBOOST_TRITON") == "1":  # They have yet to run on a GPU, so they are nobody's default.
        importlib.import_module("pyboost.customize.cuda.ops")
    mark_built_in()
    return ops


def import_all(package: str) -> None:
    """Imports every module under a package, so that a new file of kernels or samples needs no entry in a list."""
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
        importlib.import_module(module.name)
