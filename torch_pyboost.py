"""The torch entry point: it names the backend "pyboost", and acts on PYBOOST_CHECK_GLOO=1 and PYBOOST_BOOST.

`register` runs inside every `import torch`. So this is a top-level module, which imports pyboost only when it is
needed, and torch only inside its functions. It may be loaded before pytest is, hence PYTEST_DONT_REWRITE.
"""

import functools
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any

NAME = "pyboost"
SWITCH = "PYBOOST_CHECK_GLOO"


def register() -> None:
    register_backend()
    if (setting := os.environ.get("PYBOOST_BOOST")) in ("1", "report"):
        try:
            from pyboost.devices.cpu.boost import boost
            from pyboost.devices.cpu.hooks import report

            boost()
            if setting == "report":
                report.print_at_exit()
        except Exception as error:  # torch must still import.
            print(f"pyboost: PYBOOST_BOOST has no effect with this torch: {error!r}", file=sys.stderr)


def register_backend() -> None:
    try:
        import torch.distributed as c10d

        if not c10d.is_available():
            return
        if NAME not in c10d.Backend.backend_list:
            _add_to_backends(c10d.Backend)
        if is_switched_on():
            helpers: Any = c10d.distributed_c10d
            if getattr(helpers._new_process_group_helper, "func", None) is not _new_group:
                helpers._new_process_group_helper = functools.partial(_new_group, helpers._new_process_group_helper)
    except Exception as error:  # Whatever a release of torch has changed, it must still import.
        if is_switched_on():
            print(f"pyboost: {SWITCH} has no effect with this torch: {error!r}", file=sys.stderr)


def is_switched_on() -> bool:
    return os.environ.get(SWITCH) == "1"


class _Plugins(dict[str, Any]):
    """If torch sees any plugin among the keys, a group such as "cpu:gloo" is left with no default backend."""

    def keys(self) -> Any:
        return {name: plugin for name, plugin in self.items() if name != NAME.upper()}.keys()


def _add_to_backends(backends: Any) -> None:
    backends._plugins = _Plugins(backends._plugins)
    backends.register_backend(NAME, _create, extended_api=True, devices=["cpu"])


def _create(options: Any, pg_options: object) -> Any:
    from pyboost.devices.distributed.backend import create

    return create(options, in_place_of_gloo=pg_options is SWITCH)


def _new_group(
    make: Callable[..., Any], size: int, rank: int, ranks: Any, backend: Any, *rest: Any, **options: Any
) -> Any:
    """Stands in for the function through which torch makes every group."""
    import torch.distributed as c10d

    config = c10d.distributed_c10d.BackendConfig(backend) if is_switched_on() else None
    kinds = set(config.get_device_backend_map().values()) if config else set()
    if kinds != {"gloo"}:
        if "gloo" in kinds:
            warnings.warn(f"{SWITCH}=1 leaves the group unchecked, as it mixes backends: {config}", stacklevel=2)
        return make(size, rank, ranks, backend, *rest, **options)
    group, store = make(size, rank, ranks, NAME, *rest, **{**options, "backend_options": SWITCH})
    if isinstance(group, c10d.ProcessGroup):  # Scripts branch on get_backend(), so it must not change.
        world = c10d.distributed_c10d._world
        world.pg_map[group], world.pg_backend_config[group] = (backend, store), str(config)
    return group, store
