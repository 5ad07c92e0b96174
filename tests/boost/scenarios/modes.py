"""Modes, tracers and transforms."""

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from .common import (
    VALUES,
    attempt,
    formula,
    fresh,
    leaves,
    network,
    performed,
    prefixed,
    prepared,
    scenario,
    slow_scenario,
    under,
    warm_up,
)


@scenario
def function_mode():
    class Logging(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            log.append(function.__name__)
            return function(*args, **kwargs or {})

    log = []
    return under(Logging(), log)


@scenario
def dispatch_mode():
    class Logging(TorchDispatchMode):
        @classmethod
        def _should_skip_dynamo(cls):
            return False  # Or the first call would import it.

        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            log.append(str(op))
            return op(*args, **kwargs or {})

    log = []
    return under(Logging(), log)


@scenario
def autocast():
    seen = under(torch.autocast("cpu"))
    assert seen["during: linear"][1].dtype == torch.bfloat16
    return seen


@scenario
def no_grad():
    return under(torch.no_grad())


@scenario
def jit_trace():
    if not hasattr(torch.jit, "trace"):
        return None
    model, (x, y) = network(), leaves()
    model(x)
    traced = {"function": torch.jit.trace(formula, (x, y), check_trace=False)}
    traced["module"] = torch.jit.trace(model, x, check_trace=False)
    nodes = {name: [(n.kind(), n.scopeName()) for n in each.inlined_graph.nodes()] for name, each in traced.items()}
    return nodes | {"values": (traced["function"](y, x), traced["module"](y))}


@scenario
def fx_trace():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.scale = network(), nn.Parameter(fresh("row"))

        def forward(self, x):
            return torch.add(self.body(x), self.scale * 2).view(-1)[1:]

    model = Model()
    before = [model(fresh()) for _ in range(3)]
    traced = torch.fx.symbolic_trace(model)  # It replaces Module.__call__ and __getattr__, then puts them back.
    return {"code": traced.code, "values": [before, traced(fresh()), model(fresh())]}


@scenario
def vmap():
    warm_up()
    return {
        label: attempt(torch.vmap(call), *(torch.stack([each, each * 2]) for each in inputs))
        for label, (call, inputs) in prepared().items()
        if inputs
    }


@slow_scenario
def func_transforms():
    x, y = (each.detach() for each in leaves())
    return {
        "grad": torch.func.grad(formula)(x, y),
        "vmap of grad": torch.vmap(torch.func.grad(formula), (0, None))(torch.stack([x, y]), y),
        "hessian": torch.func.hessian(formula)(x, y),
        "functionalize": torch.func.functionalize(lambda x: x.clone().t()[1].mul_(2) + 1)(x),
    }


def compiled_graphs():
    def backend(module, examples):
        graphs.append(module.code)
        return module

    graphs, model, (x, y) = [], network(), leaves()
    model(x)
    seen = {"eager": torch.compile(formula, backend="eager", fullgraph=True)(x, y)}
    seen["module"] = torch.compile(lambda x: torch.add(model(x), 1)[0], backend=backend, fullgraph=True)(x)
    return seen | {"graphs": graphs}


@slow_scenario
def dynamo():
    return compiled_graphs()


@slow_scenario
def dynamo_that_ran_before_the_boost(boost):
    before = compiled_graphs()
    boost()
    torch.compiler.reset()
    return prefixed(before=before, after=compiled_graphs())


@scenario
def profiler():
    model = network()
    model(fresh())
    warm_up()
    jobs = prepared()
    with torch.autograd.profiler.profile() as profile, torch.profiler.record_function("mine"):
        performed({label: job for label, job in jobs.items() if "grad" not in label or "linear" in label})
        model(VALUES["x"])
    names = [event.name() for event in sorted(profile.kineto_results.events(), key=lambda each: each.start_ns())]
    assert {"mine", "aten::mul", "aten::addmm", "aten::as_strided", "AddmmBackward0"} <= set(names)
    return {name: names.count(name) for name in names}


@scenario
def profiler_that_starts_or_ends_inside_a_range():
    for _ in range(3):
        with torch.profiler.record_function("idle"):
            pass
    profile, late = torch.autograd.profiler.profile(), torch.profiler.record_function("late")
    with torch.profiler.record_function("early"):
        profile.__enter__()
    with late:
        profile.__exit__(None, None, None)
    return {"names": sorted(event.name() for event in profile.kineto_results.events())}


@slow_scenario
def optimisers_under_hooks_and_the_profiler():
    model, log = network(), []
    optimizer = torch.optim.Adam(model.parameters())

    def step():
        optimizer.zero_grad()
        model(fresh()).sum().backward()
        optimizer.step()

    step(), step()
    optimizer.register_step_post_hook(lambda *_: log.append("stepped"))
    with torch.profiler.profile() as profile:
        step()
    assert log == ["stepped"]
    return {event.key: event.count for event in profile.key_averages()} | dict(model.named_parameters())
