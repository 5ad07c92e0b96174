"""`@pytest.mark.ranks`, as the pytest process that the user started sees it.

The test keeps its place in the run, so marks, reports and other plugins work as ever. Only its fixtures and its
body move: each rank is a pytest session of its own (worker.py), which runs the tests it is told to.
"""

from functools import partial

import pytest

from . import account, announcement, measurement
from .console import Console
from .mark import Mark, read_mark, read_timeout
from .protocol import Order, Verdict, identify
from .reuse import Pools

_POOLS = pytest.StashKey[Pools]()


def delegate(item: pytest.Item, default_timeout: object) -> None:
    """Make an item set up nothing here, and run on the ranks."""
    if _POOLS not in item.config.stash:
        item.config.stash[_POOLS] = Pools(item.session)
        item.config.pluginmanager.register(announcement)
    teardown = partial(item.config.stash[_POOLS].drop_unneeded, item)
    vars(item).update(setup=lambda: None, teardown=teardown, runtest=partial(_run, item, default_timeout))
    vars(item).setdefault("funcargs", {})


def _run(item: pytest.Item, default_timeout: object) -> None:
    mark, console = read_mark(item), Console(item)
    verdict = _run_once(item, mark, mark.timeout or read_timeout(default_timeout), console)
    announcement.announce(item, verdict, console.was_read)


def _run_once(item: pytest.Item, mark: Mark, timeout: float, console: Console) -> Verdict:
    pools = item.config.stash[_POOLS]
    pool = pools.take(item, mark.n, mark.fresh)
    order = Order(identify(item), mark.init, measurement.settings(item.config), shares_input=console.is_live)
    try:
        verdict = pool.run(order, timeout, mark.may_die, console)
    except BaseException:  # Ctrl-C, or the alarm of pytest-timeout.
        stacks = account.of_stacks(pool.stacks(), (), in_full=announcement.is_in_full(item))
        item.add_report_section("call", "stacks of the ranks", stacks)
        console.close(pool.ranks)
        pool.kill()
        raise
    console.close(pool.ranks)
    if not verdict.reusable:
        pool.kill()
    elif mark.fresh:
        pool.stop()
    else:
        pools.put_back(pool)
    return verdict
