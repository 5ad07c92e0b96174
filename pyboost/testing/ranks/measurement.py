"""Coverage on the ranks. Each writes data files beside those of pytest-cov, which combines them all."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any

import pytest

_OPTIONS = ("branch", "source", "source_pkgs", "include", "omit")


def settings(config: pytest.Config) -> dict[str, Any] | None:
    """How pytest-cov is measuring the current test, if it is."""
    if not config.getoption("cov_source", None) or (running := sys.modules["coverage"].Coverage.current()) is None:
        return None
    files = {"data_file": os.path.abspath(running.config.data_file), "config_file": running.config.config_file or False}
    return files | {name: running.get_option(f"run:{name}") or None for name in _OPTIONS}


@contextlib.contextmanager
def measured(settings: dict[str, Any] | None) -> Iterator[None]:
    if settings is None:
        yield
        return
    import coverage

    running = coverage.Coverage(data_suffix=True, **settings)
    # One test on one rank is no whole run, so these would mislead.
    running.set_option("run:disable_warnings", ["no-data-collected", "module-not-imported", "module-not-measured"])
    running.start()
    try:
        yield
    finally:
        running.stop()
        running.save()
