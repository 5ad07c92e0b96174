"""`pb.boost()`. Large tensors get the allocator of allocator.cpp, and small ones the hooks."""

import functools
import os

from ...dispatcher import plugins
from ...dispatcher.call.op import declared
from ...dispatcher.call.route import invalidate
from ...dispatcher.compiled import build, cache, load
from ...dispatcher.errors import errors_of
from ...dispatcher.schema.values import as_bool
from .hooks import install


def boost(on: bool = True) -> None:
    """Makes torch's own eager ops on the CPU faster for this process, with the same results.

    It builds the compiled core if need be. Where it cannot work it says so once, and the program runs as it would
    have. `boost(False)` ends it.
    """
    with errors_of("boost"):
        on = as_bool(on, "on")
    if on:
        _start()
    elif load.core is not None:
        load.core.stop_keeping_memory()
        if install.hooked:
            install.switch(on=False)


def _start() -> None:
    if load.core is None and not plugins.enabled:  # A device that began without the core must go on so.
        build.build_and_load()
        invalidate(declared)
    if load.core is None:
        _say_once(f"pyboost: going on without a boost, since it needs the compiled core, and {load.reason}")
        return
    if obstacle := _keep_memory_warm():
        _say_once(f"pyboost: going on without a boost for large tensors, since {obstacle}")
    if cache.is_tested():
        install.switch(on=True)
    else:
        tested = f"torch {' or '.join(cache.TESTED_TORCH)} with Python {' or '.join(cache.TESTED_PYTHON)}, on x86-64"
        _say_once(f"pyboost: going on without a boost for small tensors, which is tested only for {tested}")


def _keep_memory_warm() -> str | None:
    """Returns why it could not, if it could not."""
    import resource  # Not every system has it.

    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        return "it would reserve addresses, which `ulimit -v` has limited"
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return None if load.core.keep_memory_warm(memory, memory // 8) else "torch has been given another CPU allocator"


@functools.cache
def _say_once(message: str) -> None:
    load.log.warning(message)
