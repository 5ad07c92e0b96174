"""The torch entry point: it names the backend "pyboost", and acts on PYBOOST_CHECK_GLOO, _WATCH and _BOOST.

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
WATCH = "PYBOOST_WATCH"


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
        if is_switched_on() or is_watching():
            _stand_in(c10d.distributed_c10d, "_new_process_group_helper", _new_group)
        if is_watching():
            _stand_in(c10d.distributed_c10d, "_update_default_pg", _new_world)
        elif (setting := os.environ.get(WATCH)) not in (None, "", "0"):
            print(f"pyboost: {WATCH} must be 0, 1 or abort, not {setting!r}", file=sys.stderr)
    except Exception as error:  # Whatever a release of torch has changed, it must still import.
        if is_switched_on() or is_watching():
            variable = SWITCH if is_switched_on() else WATCH
            print(f"pyboost: {variable} has no effect with this torch: {error!r}", file=sys.stderr)


def is_switched_on() -> bool:
    return os.environ.get(SWITCH) == "1"


def is_watching() -> bool:
    return os.environ.get(WATCH) in ("1", "abort")


def _stand_in(module: Any, name: str, function: Callable[..., Any]) -> None:
    if getattr(original := getattr(module, name), "func", None) is not function:
        setattr(module, name, functools.partial(function, original))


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

    # Unless only the members take part, torch numbers the group. Otherwise it names it by a hash.
    if ranks and (name := str(options.get("group_name") or rest[1])).isdigit():
        _announce_new_group(name, ranks)
    config = c10d.distributed_c10d.BackendConfig(backend) if is_switched_on() else None
    kinds = set(config.get_device_backend_map().values()) if config else set()
    if kinds != {"gloo"}:
        if kinds - {NAME, "fake"} and not is_watching():
            reason = "it mixes backends" if "gloo" in kinds else "it is not gloo's"
            advice = f"{WATCH}=1 watches such a group"
            warnings.warn(f"{SWITCH}=1 leaves the group unchecked, as {reason}: {config}. {advice}", stacklevel=2)
        return make(size, rank, ranks, backend, *rest, **options)
    group, store = make(size, rank, ranks, NAME, *rest, **{**options, "backend_options": SWITCH})
    if isinstance(group, c10d.ProcessGroup):  # Scripts branch on get_backend(), so it must not change.
        world = c10d.distributed_c10d._world
        world.pg_map[group], world.pg_backend_config[group] = (backend, store), str(config)
    return group, store


def _announce_new_group(name: str, ranks: Any) -> None:
    if is_switched_on() or is_watching():
        from pyboost.devices.distributed import lifecycle
        from pyboost.devices.distributed.watch import watcher

        if not lifecycle.announce_new_group(name, ranks):
            watcher.on_new_group(ranks)


def _new_world(update: Callable[[Any], None], group: Any) -> None:
    """Stands in for the function with which torch sets its default group, and at the end sets it to None."""
    import torch.distributed as c10d

    from pyboost.devices.distributed.watch import watcher

    update(group)
    watcher.stop()
    if is_watching() and isinstance(group, c10d.ProcessGroup) and group.size() > 1:
        backend, store = c10d.distributed_c10d._world.pg_map[group]
        if "fake" not in [part.rpartition(":")[2] for part in backend.split(",")]:
            watcher.start(store, group.rank(), group.size(), aborts=os.environ[WATCH] == "abort")
