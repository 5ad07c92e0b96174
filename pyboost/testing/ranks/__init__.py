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
    mark = read_mark(item)
    run = partial(_run_once, item, mark, mark.timeout or read_timeout(default_timeout))
    fresh, is_repeat, orders = mark.fresh, False, list[str]()
    for seed in mark.seeds(item.config):
        verdict, console = run(seed, fresh)
        # A test may spoil its own next run, as by writing to a parameter or a global, and must not fail for that.
        # So unless it still passes unshaken on these ranks, this seed and the rest get new ones.
        is_suspect = is_repeat and not (verdict.has_passed or console.was_read)
        if is_suspect and not (verdict.reusable and run(None, False)[0].has_passed):
            verdict, console = run(seed, fresh := True)
        orders += account.of_orders(verdict.reports)
        if not verdict.has_passed:
            break
        is_repeat = verdict.reusable and not fresh
    console.add_to_report(verdict.reports)
    announcement.announce(item, verdict, list(dict.fromkeys(orders)), console.was_read)


def _run_once(item: pytest.Item, mark: Mark, timeout: float, seed: int | None, fresh: bool) -> tuple[Verdict, Console]:
    pools, console = item.config.stash[_POOLS], Console(item)
    pool = pools.take(item, mark.n, fresh)
    order = Order(identify(item), mark.init, measurement.settings(item.config), console.is_live, seed)
    if seed is not None:
        timeout = 2 * timeout + 2 * mark.n  # For the copies, and for the delays of each rank in turn.
    try:
        verdict = pool.run(order, timeout, mark.may_die, console)
    except BaseException:  # Ctrl-C, or the alarm of pytest-timeout.
        stacks = account.of_stacks(pool.stacks(), (), in_full=announcement.is_in_full(item))
        shaken = "" if seed is None else f"\n\n{account.of_seed(seed, {})}"
        item.add_report_section("call", "stacks of the ranks", stacks + shaken)
        console.close(pool.ranks)
        console.add_to_report({})
        pool.kill()
        raise
    console.close(pool.ranks)
    if not verdict.reusable:
        pool.kill()
    elif fresh:
        pool.stop()
    else:
        pools.put_back(pool)
    return verdict, console
