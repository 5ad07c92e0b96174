"""The pytest entry point: `@pytest.mark.ranks(2)` runs a test on real ranks.

It is a top-level module so that a run without the mark imports neither pyboost nor torch. It must load in any pytest.
"""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable
from functools import partial

import pytest

_declare_timeout: Callable[..., None]


def pytest_addoption(parser: pytest.Parser) -> None:
    global _declare_timeout
    _declare_timeout = partial(
        parser.addini, "ranks_timeout", "seconds after which a test marked `ranks` counts as hung"
    )
    _declare_timeout(default="60")
    group = parser.getgroup("ranks", "tests on real ranks")
    group.addoption("--ranks-shake", action="store_true", help="shake the tests marked `ranks`, under several seeds")
    group.addoption(
        "--ranks-seed",
        dest="ranks_seeds",
        action="extend",
        type=_seeds,
        metavar="SEED",
        help="shake them under this seed, or under each of a range such as 0-19",
    )


def _seeds(text: str) -> range:
    match = re.fullmatch(r"(\d+)(?:-(\d+))?", text)
    if not (match and (seeds := range(int(match[1]), int(match[2] or match[1]) + 1))):
        raise argparse.ArgumentTypeError(f"expected a seed such as 3 or a range such as 0-19, not {text!r}")
    return seeds


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "ranks(n, timeout=None, init=True, fresh=False, may_die=(), shake=None): run the test on n real ranks",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("ranks") and not item.config.pluginmanager.has_plugin("pyboost-rank"):
        if getattr(pytest, "version_tuple", (0,)) < (8,):
            pytest.fail(f"@pytest.mark.ranks needs pytest 8 or later, not {pytest.__version__}", pytrace=False)
        from pyboost.testing.ranks import delegate

        delegate(item, _default_timeout(item.config))


def _default_timeout(config: pytest.Config) -> object:
    try:
        return config.getini("ranks_timeout")
    except (TypeError, pytest.UsageError):  # Under [tool.pytest] a value keeps its TOML type.
        _declare_timeout(type="float")
        return config.getini("ranks_timeout")
