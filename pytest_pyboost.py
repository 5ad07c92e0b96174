"""The pytest entry point: `@pytest.mark.ranks(2)` runs a test on real ranks, started by torchrun.

It is a top-level module so that a run without the mark imports neither pyboost nor torch.
"""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("ranks_timeout", "seconds after which a test marked `ranks` counts as hung", default="60")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "ranks(n, timeout=None, init=True, fresh=False, may_die=()): run the test on n ranks under torchrun",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("ranks") and not item.config.pluginmanager.has_plugin("pyboost-rank"):
        from pyboost.testing.ranks import delegate

        delegate(item)
