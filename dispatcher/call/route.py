"""Works out how an op is served on a device, keeps the answer, and sends calls that way.

A call of a YAML op comes to `launch` from `dispatch.py`, and one of an ATen op from the torch bridge.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch

from .. import indices, plugins, profiler
from ..compiled.entries import entry_for, reader_for
from ..decompose import decomposition, forms
from ..device import defines
from ..errors import Unsupported
from ..locks import fork_safe_lock
from ..profiler import watched
from ..tracing import autograd
from . import launches, policy, steps
from .aten import ATEN_OPS
from .op import PLAIN, Args, Boxed, Op, Route, Step, declared
from .runner import bound_runner

_lock = fork_safe_lock()

epoch = object()
"""It is replaced when the routes are dropped, so that what was made from them can tell."""


def launch(op: Op, place: torch.device, args: Args, boxed: Boxed = PLAIN) -> Any:
    if torch.is_autocast_enabled("cpu") and place.type in plugins.enabled:
        with torch.autocast("cpu", enabled=False):  # It would reach what a rule, a kernel or the host computes there.
            return launch(op, place, args, boxed)
    route = op.routes.get(place) or resolve(op, place)
    refusals = []
    for step in route.steps:
        try:
            return step.run(args, boxed)
        except Unsupported as refusal:
            refusals.append(refusal.with_traceback(None))  # Its frames would keep the tensors alive.
    return route.otherwise(args, refusals)


def route_of(op: Op, place: torch.device) -> Route:
    return op.routes.get(place) or resolve(op, place)


def resolve(op: Op, place: torch.device) -> Route:
    routes = op.routes  # If another thread invalidates meanwhile, this route goes with the old table.
    if place.type not in plugins.enabled:
        routes[place] = _on_torch_device(op, place)
    elif (place := indices.place_of(place)) not in routes:
        route = _on_plugin(op, place)
        found = tuple([Step(kind, indices.selecting(place, run)) for kind, run in route.steps])
        routes[place] = Route(found, indices.selecting(place, route.otherwise), counted_as=route.counted_as)
    return routes[place]


def invalidate(changed: Iterable[Op] = ()) -> None:
    """Drops every route. Call it after any change that `resolve` would see, with the ops that it affects on the CPU."""
    global epoch
    with _lock:
        epoch = object()
        for op in (*declared, *ATEN_OPS.values()):
            op.routes = {}
        for op in changed:
            op.entry, op.reader = entry_for(op, partial(_direct_function, op)), op.reader or reader_for(op)


def _direct_function(op: Op, device: str) -> object:
    direct = _on_torch_device(op, torch.device(device)).direct
    return direct and direct.func


def _on_torch_device(op: Op, place: torch.device) -> Route:
    kernels = steps.portable_kernels(op, place)
    built_in = all(kernel.built_in for kernel in kernels)
    found = []
    if place.type == "meta" and op.rule and "meta" not in op.kernels and not (built_in or op.schema.view):
        found.append(Step("rule", watched(op.name, place.type, partial(steps.run_rule, op, place))))
    if kernels:
        found.append(Step("portable", watched(op.name, place.type, partial(steps.run_portable, op, place, kernels))))

    refuse = partial(steps.refuse, op, place)
    best = [kernel for kernel in kernels if kernel.device == kernels[0].device]
    is_watched = op.backward or op.is_overridden or profiler.active or (op.written_slots and not built_in)
    if len(best) != 1 or not best[0].takes_plain or len(found) > 1 or is_watched:
        return Route(tuple(found), refuse)
    direct = partial(best[0].function, bound_runner(op, place))
    return Route(tuple(found), refuse, direct, best[0].built_in and not best[0].reads_values, best[0].built_in)


def _on_plugin(op: Op, place: torch.device) -> Route:
    # torch has recorded a call of its own op already. The gradient of any other is ours to supply.
    tracked = op.overload is None
    others = [(other, call) for other, call in op.equivalents if call and place.type in other.kernels]
    has_own, has_host = place.type in op.kernels, "cpu" in op.kernels
    # A fallback is counted under the op whose kernel turned it down, and any within a cast as a copy.
    name = op.name if has_own or tracked or not others else others[0][0].name
    name = policy.COPY if op.name == "aten::_to_copy" else name
    rule = policy.policy_for(name, [op.name, *(other.name for other, _ in op.equivalents)])

    found = [Step("kernel", launches.kernel_step(op, place))] if has_own else []
    for other, call in others:
        found.append(Step("equivalent", partial(steps.run_equivalent, other, call, launches.kernel_step(other, place))))
    found += [Step("derived", forms.derived(op, o, run)) for o in forms.sources(op) for run in _kernels_of(o, place)]
    if found and has_host and rule == "force":
        found = [Step(found[0].kind, steps.skip)]
    elif tracked and op.schema.differentiable:
        backward = autograd.backward_of(op, partial(steps.rerun_on_host, op, place))
        found = [Step(kind, partial(autograd.track, op, backward, run)) for kind, run in found]
    if kernels := steps.portable_kernels(op, place, or_cpu=op.schema.view and tracked):
        found.append(Step("portable", watched(op.name, place.type, partial(steps.run_portable, op, place, kernels))))
    elif rule != "force" and decomposition.applies(op, place.type):
        found.append(Step("decomposition", decomposition.step(op, place, launch)))
    if not has_host:
        return Route(tuple(found), partial(steps.refuse, op, place))
    host = watched(name, place.type, steps.host_step(op, place, name, rule))
    is_plain = rule == "allow" and not profiler.active and all(step.kind == "decomposition" for step in found)
    if found and not defines(indices.device_at(place), "host_view"):
        is_plain = False  # The core cannot serve opaque memory, and would only delay the rule.
    return Route(tuple(found), host, counted_as=name if is_plain else None)


def _kernels_of(op: Op, place: torch.device) -> list[Callable[..., Any]]:
    return [step.run for step in route_of(op, place).steps if step.kind in ("kernel", "equivalent", "derived")]
