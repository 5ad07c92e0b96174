"""Loads the core if it has been built. Nothing is compiled here."""

import importlib.util
import os
from pathlib import Path
from typing import Any

from ..schema.enums import DEVICE_BY_SPELLING, DTYPE_BY_SPELLING
from ..schema.values import Value
from . import cache


def open_library(path: Path) -> Any:
    spec = importlib.util.spec_from_file_location("pyboost_core", path)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.set_spellings(Value, DTYPE_BY_SPELLING, DEVICE_BY_SPELLING)
    return module


def _load() -> tuple[Any, str]:
    if os.environ.get("PYBOOST_CORE") == "python":
        return None, "PYBOOST_CORE=python is set"
    try:
        if (path := cache.library()).exists():
            return open_library(path), ""
        if any(path.parent.glob("core-*.so")):
            return None, "the compiled one was built for another torch, Python or pyboost; run `pyboost build`"
    except (ImportError, OSError) as error:
        return None, f"the compiled one cannot be loaded ({error}); run `pyboost build`"
    return None, "the compiled one has not been built; run `pyboost build`"


core, _reason = _load()
"""The extension module, or None."""


def status() -> str:
    """Which core this process runs on and, if it is Python, why."""
    return f"Python, since {_reason}" if core is None else f"compiled ({core.__file__})"
