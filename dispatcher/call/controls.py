"""The blocks that change routes for as long as they are open: a profile, a fallback policy, an interceptor."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from .. import profiler
from ..locks import fork_safe_lock
from . import steps
from .op import Op, declared
from .policy import Policy, make_rule, rules, warned
from .route import invalidate

T = TypeVar("T")

_lock = fork_safe_lock()


@contextlib.contextmanager
def profile(*, keep_events: bool = True) -> Iterator[profiler.Profile]:
    """Records every pyboost call, and every torch op on the enabled device, from all threads.

    Each call is also a range, `pyboost::<op>`, in a running `torch.profiler` trace. For a long run, pass
    `keep_events=False` to keep only the totals.
    """
    with _holding(profiler.active, profiler.Profile(keep_events), declared) as collected:
        yield collected


@contextlib.contextmanager
def fallback_policy(policy: Policy, ops: Iterable[str] | str | None = None) -> Iterator[None]:
    """Sets what happens when `ops` (by default, all) would run on the CPU instead of the enabled device.

    "allow" runs them there, "warn" also warns once per op, "error" raises, and "force" skips even the kernels
    that exist. An op is named as in the profile; "aten::add" stands for all its overloads. The innermost block
    wins. It holds for all threads.
    """
    with _holding(rules, make_rule(policy, ops)):
        warned.clear()
        yield


def intercepting(interceptor: Callable[..., Any]) -> contextlib.AbstractContextManager[object]:
    """Has `interceptor(op, kernel, args, run)` called instead of each of the plugin's kernels, which `run()` starts."""
    return _holding(steps.interceptors, interceptor)


@contextlib.contextmanager
def _holding(stack: list[T], item: T, on_cpu: Iterable[Op] = ()) -> Iterator[T]:
    with _lock:
        stack.append(item)
        invalidate(on_cpu)
    try:
        yield item
    finally:
        with _lock:
            # The blocks of different threads may end in any order.
            del stack[max(index for index, other in enumerate(stack) if other is item)]
            invalidate(on_cpu)
