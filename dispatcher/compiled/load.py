"""Loads the core if it has been built. Nothing is compiled here."""

import importlib.util
import logging
import os
import sys
import sysconfig
from pathlib import Path
from typing import Any

from ..schema.enums import DEVICE_BY_SPELLING, DTYPE_BY_SPELLING
from ..schema.values import Value
from ..signals import unless_interrupt
from . import cache

log = logging.getLogger("pyboost")


def obstacle() -> str | None:
    """Why this Python can have no core, if it cannot."""
    if sys.platform != "linux":
        return "the core builds only on Linux"
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        return "the core relies on the GIL, and this Python is free-threaded"
    return None


def ruled_out() -> str | None:
    return "PYBOOST_CORE=python is set" if os.environ.get("PYBOOST_CORE") == "python" else obstacle()


def open_library(path: Path) -> Any:
    spec = importlib.util.spec_from_file_location("pyboost_core", path)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.__file__ = str(path)  # pybind11 gives back the module that a build has just tried, under its old name.
    module.set_spellings(Value, DTYPE_BY_SPELLING, DEVICE_BY_SPELLING)
    return module


def from_cache() -> tuple[Any, str]:
    """The core, or else None and the reason."""
    if reason := ruled_out():
        return None, reason
    try:
        # Unless the user asks for a compiler, the latest build serves: the machine may well have no compiler at all.
        found = cache.libraries(cache.stem(any_compiler=not (os.environ.get("CXX") and cache.compiler())))
        if not found:
            return None, "none has been built for this torch, Python and compiler; run `pyboost build`"
        if not (reason := cache.fault(found[0])):
            return open_library(found[0]), ""
    except unless_interrupt(ImportError, OSError) as error:
        reason = f"it cannot be loaded ({error})"
    log.warning("pyboost: leaving out the compiled core, since %s; `pyboost build` makes a new one", reason)
    return None, f"{reason}; run `pyboost build`"


core, reason = from_cache()
"""The extension module, or None and why. Read it as `load.core`: the first `enable_device` may yet build it."""


def status() -> str:
    """Which core this process runs on and, if it is Python, why."""
    return f"Python, since {reason}" if core is None else f"compiled ({core.__file__})"
