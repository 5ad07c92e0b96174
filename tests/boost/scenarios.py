"""Situations in which a shortcut through torch would go wrong.

A scenario asserts what is right, or returns a dict of what it saw, which must be the same plain and boosted. One that
takes `boost` starts without the boost and calls that itself; in the plain run the call does nothing. Each runs in a
process of its own, so it need not tidy up. The boost remembers layouts, so calls are warm before anything changes.
"""

import collections
import contextlib
import copy
import ctypes
import functools
import hashlib
import inspect
import io
import operator
import os
import pickle
import re
import resource
import signal
import sys
import tempfile
import threading
import time
import warnings
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only


class Scenario(NamedTuple):
    run: Callable
    switches: bool
    slow: bool


SCENARIOS = {}


def scenario(run, name=None, slow=False):
    SCENARIOS[name or run.__name__] = Scenario(run, "boost" in inspect.signature(run).parameters, slow)
    return run


slow_scenario = functools.partial(scenario, slow=True)


# What is observed


def graph(node, depth=4):
    return node and (node.name(), [graph(each, depth - 1) for each, _ in node.next_functions if depth])


def layout(tensor):
    return tuple(tensor.shape), tensor.stride(), tensor.storage_offset()


def described(value):
    if isinstance(value, Exception):
        return re.sub(r"0x[0-9a-f]+", "", f"{type(value).__name__}: {value}".partition("\n")[0])
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(map(described, value))}]"
    if not isinstance(value, Tensor):
        return repr(value)
    facts = [type(value).__name__, value.dtype, value.device, value.layout, value.requires_grad, graph(value.grad_fn)]
    facts.append("inference" if value.is_inference() else f"version {value._version}, view {value._is_view()}")
    if value.is_nested:
        facts.append(described(value.detach().unbind()))
    elif value.layout != torch.strided:
        facts.append(described(value.detach().to_dense()))
    else:
        facts += [layout(value), value.is_conj(), value.is_neg()]
        numbers = "" if value.is_meta else repr(value.tolist())
        facts.append(numbers if len(numbers) < 80 else hashlib.sha1(numbers.encode()).hexdigest()[:12])
    return f"<{' '.join(map(str, facts))}>"


def attempt(function, *args):
    try:
        return function(*args)
    except Exception as error:
        return error.with_traceback(None)


def attempts(calls, *args):
    return {name: attempt(call, *args) for name, call in calls.items()}


def prefixed(**stages):
    return {f"{stage}: {label}": value for stage, seen in stages.items() for label, value in seen.items()}


# The common calls, one or two for each way into torch. A parameter's name says which input it gets.

DRAW = torch.Generator().manual_seed(0)
SHAPES = {"x": (4, 4), "y": (4, 4), "out": (4, 4), "row": (4,)}
VALUES = {name: torch.rand(shape, generator=DRAW) + 0.5 for name, shape in SHAPES.items()}
CALLS = {
    "x * y": lambda x, y: x * y,
    "x * 2.5": lambda x: x * 2.5,
    "x + row": lambda x, row: x + row,
    "torch.add": lambda x, y: torch.add(x, y, alpha=2),
    "aten.mul": lambda x, y: torch.ops.aten.mul.Tensor(x, y),
    "1 - x": lambda x: 1 - x,
    "x / y": lambda x, y: x / y,
    "x ** 2": lambda x: x**2,
    "x > y": lambda x, y: x > y,
    "exp": lambda x: x.exp(),
    "relu": lambda x: F.relu(x),
    "+=": lambda out, y: operator.iadd(out, y),
    "mul_": lambda out: out.mul_(2),
    "copy_": lambda out, y: out.copy_(y),
    "setitem": lambda out, row: operator.setitem(out, 1, row),
    "sum": lambda x: x.sum(),
    "mean": lambda x: x.mean(1),
    "softmax": lambda x: x.softmax(-1),
    "x @ y": lambda x, y: x @ y,
    "linear": lambda x, y, row: F.linear(x, y, row),
    "cat": lambda x, y: torch.cat([x, y]),
    "stack": lambda x, y: torch.stack([x, y]),
    "view": lambda x: x.view(2, 8),
    "reshape": lambda x: x.reshape(-1),
    "t": lambda x: x.t(),
    "x[1]": lambda x: x[1],
    "x[1:, None]": lambda x: x[1:, None],
    "detach": lambda x: x.detach(),
    "clone": lambda x: x.clone(),
    "to": lambda x: x.to(torch.float64),
    "item": lambda x: x[0, 0].item(),
    "zeros": lambda: torch.zeros(4, 4),
    "ones": lambda: torch.ones(4, 4),
    "full": lambda: torch.full((4,), 0.1),
    "empty": lambda: torch.empty(4, 4).fill_(1),
    "zeros_like": lambda x: torch.zeros_like(x),
    "tensor": lambda: torch.tensor([0.1, 2]),
}


def fresh(name="x", grad=False):
    tensor = VALUES[name].clone().requires_grad_(grad)
    return tensor.clone() if name == "out" else tensor  # A leaf could not be written.


def prepared(make=fresh, only=CALLS):
    """Each call with inputs of its own, so that a scenario can make them before it changes anything."""
    return {
        name + " with grad" * grad: (CALLS[name], [make(each, grad) for each in code.co_varnames[: code.co_argcount]])
        for name in only
        for code in [CALLS[name].__code__]
        for grad in (False, True)[: 1 + bool(code.co_argcount)]
    }


def performed(jobs, log=None):
    """For each job its result, its inputs and their gradients, and what it added to `log`."""
    seen, log = {}, [] if log is None else log
    for label, (call, inputs) in jobs.items():
        log.clear()
        result, gradients = attempt(call, *inputs), None
        if isinstance(result, Tensor) and result.requires_grad:
            gradients = attempt(lambda out=result: torch.real((out * out).sum()).backward())
            gradients = gradients or [each.grad for each in inputs if each.is_leaf]
        seen[label] = (tuple(log), result, gradients, inputs[:1])
    return seen


def warm_up(only=CALLS):
    for _ in range(2):
        performed(prepared(only=only))


def under(condition, log=None):
    """The common calls while `condition` holds. Afterwards nothing that was remembered under it may show."""
    warm_up()
    jobs = prepared()
    with condition:
        during = performed(jobs, log)
    return prefixed(during=during, after={label: seen[1] for label, seen in performed(prepared(), log).items()})


def on(convert, log=None):
    """The common calls on inputs that went through `convert`: all of them, then only the later ones."""
    warm_up()

    def make(name, grad):
        return convert(fresh(name, grad))

    binary = [name for name, call in CALLS.items() if call.__code__.co_argcount > 1]
    mixed = prepared(lambda name, grad: (fresh if name in ("x", "out") else make)(name, grad), binary)
    return prefixed(all=performed(prepared(make), log), mixed=performed(mixed, log))


@contextlib.contextmanager
def setting(setter, value, usual):
    setter(value)
    yield
    setter(usual)


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 4))


def formula(x, y):
    return ((x * y + 1).t()[1:].exp() @ y).view(-1).mean() + torch.ones(()) * x.sum()


def leaves():
    for _ in range(3):
        formula(fresh("x", True), fresh("y", True)).backward()
    return fresh("x", True), fresh("y", True)


# Tensors that are not plain


@scenario
def subclass():
    class Bare(Tensor):
        pass

    return on(lambda tensor: tensor.as_subclass(Bare))


@scenario
def subclass_with_torch_function():
    class Logged(Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            log.append(function.__name__)
            return super().__torch_function__(function, types, args, kwargs)

    log = []
    return on(lambda tensor: tensor.as_subclass(Logged), log)


@scenario
def subclass_of_parameter():
    class Odd(nn.Parameter):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            log.append(function.__name__)
            with torch._C.DisableTorchFunctionSubclass():
                return function(*args, **kwargs or {})

    log = []
    return on(lambda tensor: Odd(tensor.detach(), tensor.requires_grad), log)


@scenario
def subclass_with_torch_dispatch():
    class Wrapper(Tensor):
        __torch_function__ = torch._C._disabled_torch_function_impl

        def __new__(cls, inner):
            self = Tensor._make_subclass(cls, inner)
            self.inner = inner
            return self

        @classmethod
        def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
            log.append(str(op))
            return op(*tree_map_only(Wrapper, lambda each: each.inner, args), **kwargs or {})

    log = []
    seen = on(lambda tensor: Wrapper(tensor.detach()), log)
    return {label: tree_map_only(Wrapper, lambda each: each.inner, each) for label, each in seen.items()}


@scenario
def sparse():
    return on(Tensor.to_sparse)


@scenario
def conjugated():
    on(lambda tensor: tensor * (1 + 2j))
    return on(lambda tensor: (tensor * (1 + 2j)).conj())


@scenario
def negated():
    return on(torch._neg_view)


@scenario
def nested():
    warm_up()
    x = torch.nested.nested_tensor([fresh()[:2], fresh()])
    calls = {"mul": lambda: x * x, "add": lambda: x + x, "relu": x.relu, "clone": x.clone, "x[1]": lambda: x[1]}
    return attempts(calls | {"linear": lambda: F.linear(x, fresh()), "shape": lambda: x.shape, "sum": x.sum})


@slow_scenario
def symbolic_sizes():
    from torch.fx.experimental.proxy_tensor import make_fx

    def sized(x, y):
        return formula(x, y) + torch.zeros(x.shape[0]) + x.view(x.size(0) * 2, -1)[: x.size(1) - 1].sum() * x.numel()

    inputs = [each.detach() for each in leaves()]
    return {mode: make_fx(sized, tracing_mode=mode)(*inputs).code for mode in ("real", "fake", "symbolic")}


@slow_scenario
def symbolic_numbers_beside_plain_tensors():
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    aten, shapes = torch.ops.aten, ShapeEnv()
    calls = {
        "view": lambda x, two: x.view(two, 8),
        "select": lambda x, two: aten.select.int(x, 0, two),
        "slice": lambda x, two: aten.slice.Tensor(x, 0, two),
        "narrow": lambda x, two: x.narrow(0, two, 1),
        "repeat": lambda x, two: x.repeat(two, 1),
    }
    warm_up()
    seen = attempts(calls, fresh(), shapes.create_symintnode(2 * shapes.create_unbacked_symint().node.expr, hint=2))
    return {name: type(result) for name, result in seen.items()}


@slow_scenario
def sizes_that_python_supplies():
    class Sized(Tensor):
        __torch_function__ = torch._C._disabled_torch_function_impl

        @classmethod
        def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
            return {"dim": 2, "size": (5, 3), "sym_size": (5, 3)}.get(op.overloadpacket.__name__, NotImplemented)

    warm_up()
    x = Tensor._make_subclass(Sized, fresh(), dispatch_sizes_strides_policy="sizes")
    assert x.shape == x.size() == (5, 3)


# Modes, tracers and transforms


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


# Forward AD, versions and views


def dual(tensor):
    return torch._make_dual(tensor, torch.ones_like(tensor), level=0)  # The public one first compiles TorchScript.


def with_tangents(make, numbers=False):
    """A number's tangent is a lazy zero, for which torch imports dynamo."""
    only = [name for name in CALLS if (name in ("x * 2.5", "1 - x", "mul_")) == numbers]
    warm_up()
    with forward_ad.dual_level():
        results = {label: attempt(call, *inputs) for label, (call, inputs) in prepared(make, only).items()}
        return {
            label: described(tuple(forward_ad.unpack_dual(result)) if isinstance(result, Tensor) else result)
            for label, result in results.items()
        }


@scenario
def tangent():
    return with_tangents(lambda name, grad: dual(fresh(name, grad)))


@slow_scenario
def tangent_beside_a_number():
    return with_tangents(lambda name, grad: dual(fresh(name, grad)), numbers=True)


@scenario
def tangent_that_only_the_base_has():
    def make(name, grad):
        base = fresh(name, grad).clone()
        view = base[:]
        base.copy_(dual(fresh(name)))
        return view

    return with_tangents(make)


@scenario
def inference_mode():
    return under(torch.inference_mode())


@scenario
def inference_tensors_outside_the_mode():
    return on(torch.inference_mode()(Tensor.clone))


@scenario
def inference_tensors_inside_the_mode():
    warm_up()
    with torch.inference_mode():
        return performed(prepared())


@scenario
def a_write_counts_once_and_a_new_tensor_has_none():
    for _ in range(3):
        x, y = fresh(), fresh("y")
        view = x[1]
        writes = [lambda x, y: x.add_(y), operator.imul, Tensor.copy_, lambda x, y: torch.mul(y, y, out=x)]
        writes += [lambda x, y: x.zero_(), lambda x, y: x.fill_(1), lambda x, y: operator.setitem(x, 0, 1.5)]
        for count, write in enumerate(writes, 1):
            write(x, y)
            assert x._version == view._version == x.detach()._version == count and y._version == 0
        made = [torch.zeros(4), torch.ones(4), torch.full((4,), 2), torch.zeros_like(x), x.new_ones(4), x.clone()]
        assert not any(each._version for each in [*made, x.mean(), x.mean(0), x.double()])


VIEWS = {
    "view": lambda x: x.view(-1),
    "select": lambda x: x[1],
    "slice of t": lambda x: x.t()[1:3],
    "expand": lambda x: x[None].expand(1, 4, 4),
    "transpose": lambda x: x.transpose(0, 1),
    "narrow": lambda x: x.narrow(0, 2, 2),
    "unbind": lambda x: x.unbind()[1],
    "split": lambda x: x.split(2)[1],
}


def written_through_views(condition=contextlib.nullcontext):
    def written(take, target):
        x = fresh("x", True)
        base = x * 2
        with condition():
            view = take(base)
        assert view._base is base
        (view if target == "view" else base).mul_(3)
        (view.sum() + base.square().sum()).backward()
        return view, base, x.grad

    return {f"{name}, {at}": attempt(written, take, at) for name, take in VIEWS.items() for at in ("view", "base")}


@scenario
def writes_through_views():
    written_through_views()
    return prefixed(
        usual=written_through_views(),
        no_grad=written_through_views(torch.no_grad),
        leaf={name: attempt(take(fresh("x", True)).add_, 1) for name, take in VIEWS.items()},
    )


@scenario
def a_call_that_fails_on_a_view_whose_base_has_changed():
    def failing(take):
        base = fresh("x", True) * 2
        with torch.no_grad():
            view = take(base)
        base.mul_(3)
        return attempt(torch.mm, view, torch.ones(5, 5))

    return {name: failing(take) for name, take in VIEWS.items()}


@scenario
def view_replay():
    usual = written_through_views()
    replayed = written_through_views(lambda: torch.autograd._force_original_view_tracking(True))
    assert graph(usual["select, base"][0].grad_fn) != graph(replayed["select, base"][0].grad_fn)
    return replayed


@scenario
def overlap():
    writes = {"add_": Tensor.add_, "*=": operator.imul, "copy_": Tensor.copy_, "lerp_": lambda a, b: a.lerp_(b, 0.5)}
    writes |= {"out": lambda a, b: torch.mul(b, b, out=a), "setitem": lambda a, b: operator.setitem(a, slice(None), b)}
    pairs = {
        "same": lambda a, b: (a, b),
        "shifted": lambda a, b: (a[1:], b[:-1]),
        "apart": lambda a, b: (a[:2], b[2:]),
        "transposed": lambda a, b: (a, b.t()),
        "own row": lambda a, b: (a, b[0]),
        "expanded": lambda a, b: (a[0].expand(4, 4), b),
    }
    seen = {}
    for name, write in writes.items():
        for how, pair in pairs.items():
            for _ in range(2):
                attempt(write, *pair(fresh(), fresh()))
            x = fresh()
            seen[name, how] = attempt(write, *pair(x, x)), x
    assert isinstance(seen["add_", "shifted"][0], RuntimeError)
    return seen


@scenario
def shrunk_storage():
    """Only views, since plain torch's arithmetic reads past the end."""
    seen = {}
    for size in (0, 20):
        for name, take in VIEWS.items():
            x = fresh()
            take(x), take(x)
            x.untyped_storage().resize_(size)
            seen[name, size] = attempt(lambda take=take, x=x: layout(take(x)))
    assert isinstance(seen["select", 20], RuntimeError)
    return seen


@scenario
def tensors_that_change_under_the_same_object():
    changes = {
        "t_": Tensor.t_,
        "resize_": lambda x: x.resize_(2, 4),
        "set_": lambda x: x.set_(fresh("y")[1:]),
        "data": lambda x: setattr(x, "data", fresh("y").double()),
        "requires_grad_": Tensor.requires_grad_,
    }
    seen = {}
    for name, change in changes.items():
        x = fresh()
        for _ in range(2):
            x * 2, x.sum(0), x[1]
        change(x)
        seen[name] = x * 2, x.sum(0), x[1], x.shape
    return seen


@scenario
def channels_last():
    seen, images = {}, torch.rand(2, 3, 4, 4, generator=DRAW)
    calls = {"mul": operator.mul, "scale": lambda x, y: x * 2, "tanh": lambda x, y: x.tanh(), "div": operator.truediv}
    calls |= {"sum": lambda x, y: x.sum(1, keepdim=True) * y, "cat": lambda x, y: torch.cat([x, y], 1)}
    calls |= {"like": lambda x, y: torch.ones_like(x) * y, "clone": lambda x, y: x.clone()}
    formats = torch.contiguous_format, torch.channels_last
    for turn, pair in enumerate([(first, second) for first in formats for second in formats] * 2):
        for name, call in calls.items():
            inputs = [images.clone(memory_format=each).requires_grad_() for each in pair]
            seen |= performed({(name, turn): (call, inputs)})
    return seen


@scenario
def a_tensor_is_saved_only_when_torch_saves_it():
    def overwritten(call, needs, target):
        x, y = (fresh(name, need).clone() for name, need in zip("xy", needs, strict=True))
        out = call(x, y)
        with torch.no_grad():
            (x, y, out)[target].add_(1)
        return attempt(out.sum().backward)

    calls = {name: getattr(torch, name) for name in ("mul", "add", "div", "mm", "pow", "maximum")}
    calls |= {name: lambda x, y, name=name: getattr(x, name)() * y.sum() for name in ("exp", "relu", "sqrt", "mean")}
    calls |= {"linear": F.linear, "mul_": lambda x, y: x.mul_(y), "scalar": lambda x, y: x * 2 + y / 3}
    return {
        (name, needs, target): overwritten(call, needs, target)
        for name, call in calls.items()
        for needs in [(True, True), (True, False), (False, True)]
        for target in range(3)
    }


# Settings


@scenario
def deterministic_mode_fills_empty():
    x = fresh()
    calls = [lambda: torch.empty(4, 4), lambda: torch.empty_like(x), lambda: x.new_empty(4, 4)]
    calls += [lambda: torch.empty_strided((4, 4), (4, 1)), lambda: torch.ops.aten.empty.memory_format([4, 4])]
    for call in calls * 2:
        call().zero_()
    torch._C._set_deterministic_algorithms(True)  # The public one imports Inductor.
    assert all(call().isnan().all() for call in calls)


def promotions():
    whole = torch.arange(1, 5)
    return {"div": whole / whole, "scalar": whole * 0.1, "sqrt": whole.sqrt(), "arange": torch.arange(0.0, 1, 0.3)}


@scenario
def default_dtype():
    promotions(), promotions()
    with setting(torch.set_default_dtype, torch.float64, torch.float32):
        promoted = promotions()
    assert {each.dtype for each in promoted.values()} == {torch.float64}
    return promoted | promotions() | under(setting(torch.set_default_dtype, torch.float64, torch.float32))


@scenario
def default_tensor_type():
    seen = under(setting(torch.set_default_tensor_type, torch.DoubleTensor, torch.FloatTensor))
    assert seen["during: zeros"][1].dtype == torch.float64
    return seen


@scenario
def default_device():
    seen = under(setting(torch.set_default_device, "meta", None))
    assert seen["during: zeros"][1].is_meta
    return seen


def products():
    x, y = torch.rand(2, 64, 64, generator=torch.Generator().manual_seed(0))
    (product := x.requires_grad_() @ y).sum().backward()
    return {"mm": product, "grad": x.grad, "linear": F.linear(x, y, y[0]), "bmm": x[None] @ y[None]}


@scenario
def matmul_precision():
    """It changes bits only on a processor with bfloat16."""
    products(), products()
    with setting(torch.set_float32_matmul_precision, "medium", "highest"):
        reduced = products()
    return prefixed(reduced=reduced, after=products())


@scenario
def fp32_precision():
    seen = {}
    for name, owner in {"all": torch.backends.mkldnn, "matmul": torch.backends.mkldnn.matmul}.items():
        products(), products()
        with setting(functools.partial(setattr, owner, "fp32_precision"), "bf16", "none"):
            seen[name] = products()
    return prefixed(**seen, after=products())


# Users' kernels: an op, a key, and calls that reach it, most of them through another op.

KERNELS = [
    *(
        ("mul.Tensor", key, ["x * y", "x * 2.5", "aten.mul", "exp"])
        for key in ("CPU", "AutogradCPU", "ADInplaceOrView")
    ),
    *(("add.Tensor", key, ["x + row", "torch.add"]) for key in ("CPU", "AutogradCPU", "ADInplaceOrView")),
    *(("view", key, ["view", "reshape"]) for key in ("CPU", "AutogradCPU", "ADInplaceOrView")),
    *(("add_.Tensor", key, ["+="]) for key in ("CPU", "AutogradCPU", "ADInplaceOrView")),
    *(("addmm", key, ["linear"]) for key in ("CPU", "AutogradCPU")),
    *(("mm", key, ["x @ y", "linear"]) for key in ("CPU", "AutogradCPU")),
    *(("linear", key, ["linear"]) for key in ("CPU", "AutogradCPU")),
    *(("select.int", key, ["x[1]", "setitem", "item"]) for key in ("CPU", "AutogradCPU")),
    ("as_strided", "CPU", ["t", "x[1]", "x[1:, None]"]),
    ("sum.IntList_out", "CPU", ["mean"]),
    ("div_.Tensor", "CPU", ["mean"]),
    ("empty.memory_format", "CPU", ["zeros", "ones", "full", "empty", "tensor"]),
    ("zero_", "CPU", ["zeros", "zeros_like"]),
    ("fill_.Scalar", "CPU", ["ones", "full", "sum"]),
    ("copy_", "CPU", ["clone", "to", "copy_", "setitem"]),
    ("clamp_min", "CPU", ["relu"]),
    ("_local_scalar_dense", "CPU", ["item"]),
]


def with_users_kernels(kernels, register_then):
    """Each kernel notes its name, and does what was done before. `register_then` runs once they are in place."""

    def register(op, key):
        def kernel(keys, *args, **kwargs):
            log.append(f"{op} on {key}")
            # A number that torch had wrapped comes unwrapped.
            wrap = [isinstance(arg.type, torch.TensorType) for arg in overload._schema.arguments]
            args = [torch.as_tensor(arg) if tensor else arg for arg, tensor in zip(args, wrap, strict=False)]
            if earlier is None:
                return overload.redispatch(keys & torch._C._after_ADInplaceOrView_keyset, *args, **kwargs)
            return earlier.call_boxed(keys, *args, **kwargs)

        name, _, suffix = op.partition(".")
        overload = getattr(getattr(torch.ops.aten, name), suffix or "default")
        falls_through = key == "ADInplaceOrView" and op in ("mul.Tensor", "add.Tensor")
        earlier = None if falls_through else torch.library.get_kernel(overload, key)
        library.impl(op, kernel, key, with_keyset=True)

    library, log = torch.library.Library("aten", "IMPL"), []
    only = dict.fromkeys(name for *_, names in kernels for name in names)
    warm_up(only)
    jobs = [prepared(only=only) for _ in range(2)]
    for op, key, _ in kernels:
        register(op, key)
    register_then()
    first, second = (performed(each, log) for each in jobs)
    assert any(seen[0] for seen in second.values()), "no call reached the kernel"
    library._destroy()
    return prefixed(first=first, second=second, removed=performed(prepared(only=only), log))


def add_kernel_scenarios():
    def add(name, kernels, before, slow=False):
        if before:
            scenario(lambda boost: with_users_kernels(kernels, boost), f"kernel_before_the_boost-{name}", slow)
        else:
            scenario(lambda: with_users_kernels(kernels, lambda: None), f"kernel_after_the_boost-{name}")

    for kernel in KERNELS:
        add("-".join(kernel[:2]), [kernel], before=False)
        add("-".join(kernel[:2]), [kernel], before=True, slow=True)  # Each needs a boost of its own.
    for key in ("CPU", "AutogradCPU", "ADInplaceOrView"):
        add(f"all-{key}", [kernel for kernel in KERNELS if kernel[1] == key and kernel[0] != "linear"], before=True)


add_kernel_scenarios()


@scenario
def kernels_outlive_the_boost(boost):
    x, library = fresh(), torch.library.Library("aten", "IMPL")
    usual = x * x
    boost()
    warm_up()
    library.impl("mul.Tensor", lambda a, b: torch.full_like(a, 7), "CPU")
    for switch in (True, False, True):
        boost(switch)
        assert (x * x).eq(7).all()
    library._destroy()
    for switch in (True, False):
        boost(switch)
        assert torch.equal(x * x, usual)


@scenario
def the_warning_about_overriding_is_left_for_the_user(boost):
    """torch gives it once in a process."""

    def noise(function):
        with tempfile.TemporaryFile("w+") as errors, warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            os.dup2(errors.fileno(), 2)
            function()
            errors.seek(0)
            return errors.read() + "".join(str(each.message) for each in caught)

    assert "Overriding" not in noise(boost)
    library = torch.library.Library("aten", "IMPL")
    return {"warned": "Overriding" in noise(lambda: library.impl("erfinv", lambda x: x, "CPU"))}


@slow_scenario
def a_device_that_is_enabled_later():
    import pyboost as pb

    warm_up()
    npu = pb.enable_device("npusim")
    there = performed(prepared(lambda name, grad: fresh(name).to(npu).requires_grad_(grad and name != "out")))
    return prefixed(there=tree_map_only(Tensor, Tensor.cpu, there), here=performed(prepared()))


# Backward


@scenario
def anomaly_mode():
    x, y = leaves()
    with torch.autograd.detect_anomaly():
        loss = ((x - x).sqrt() * 0 + y).sum()
        assert "traceback_" in loss.grad_fn.metadata
        error = attempt(loss.backward)
    assert "returned nan" in str(error)
    early = ((x - x).sqrt() * 0).sum()
    with torch.autograd.detect_anomaly():
        return {"error": error, "recorded earlier": attempt(early.backward)}


@scenario
def saved_tensor_hooks():
    def pack(tensor):
        log.append(tuple(tensor.shape))
        return tensor.detach().bfloat16()

    def hooks():
        return torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor.float())

    log, (x, y) = [], leaves()
    with hooks():
        loss = formula(x, y)
    product = x * y
    product.grad_fn._raw_saved_self.register_hooks(pack, lambda tensor: tensor.float())
    (loss + product.sum()).backward()
    return {"backward outside": (tuple(log), x.grad, y.grad)} | under(hooks(), log)


@scenario
def a_tensor_is_packed_before_the_kernel_reads_it():
    x, y = leaves()
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: tensor.data.add_(1), lambda tensor: tensor):
        return {"product": x * y}


def unpacking_that_hooks_its_node():
    """As libraries that offload activations do."""

    def unpack(tensor):
        torch._C._current_autograd_node().register_hook(lambda grads, _: tuple(2 * grad for grad in grads))
        return tensor

    return Tensor.detach, unpack


@scenario
def default_hooks_that_know_their_node():
    x, y = leaves()
    with torch.device("cpu"), torch.autograd.graph.saved_tensors_hooks(*unpacking_that_hooks_its_node()):
        product = x * y
    product.sum().backward()
    return {"gradients": (x.grad, y.grad)}


@scenario
def one_tensors_hooks_that_know_their_node():
    x, y = leaves()
    (product := x * y).grad_fn._raw_saved_self.register_hooks(*unpacking_that_hooks_its_node())
    product.sum().backward()
    return {"gradients": (x.grad, y.grad)}


@scenario
def backward_hooks():
    def noting(result=lambda *args: None):
        return lambda *args: (log.append(described(args)), result(*args))[1]

    def accumulator(x):
        return torch.autograd.graph.get_gradient_edge(x).node

    hooks = {
        "leaf": lambda x, mid: x.register_hook(noting(lambda grad: grad * 2)),
        "tensor": lambda x, mid: mid.register_hook(noting(lambda grad: grad * 2)),
        "before node": lambda x, mid: mid.grad_fn.register_prehook(noting(lambda grads: (grads[0] * 2,))),
        "after node": lambda x, mid: mid.grad_fn.register_hook(noting(lambda grads, _: (grads[0] * 2, grads[1]))),
        "accumulated": lambda x, mid: x.register_post_accumulate_grad_hook(noting()),
        "accumulator": lambda x, mid: accumulator(x).register_hook(noting()),
        "retained": lambda x, mid: mid.retain_grad(),
        "several": lambda x, mid: torch.autograd.graph.register_multi_grad_hook([x, mid], noting()),
        "raising": lambda x, mid: mid.register_hook(lambda grad: 1 / 0),
        "callback": lambda x, mid: mid.register_hook(
            lambda grad: torch.autograd.Variable._execution_engine.queue_callback(noting())
        ),
    }
    seen = {}
    for name, register in hooks.items():
        for how in ("backward", "grad"):
            log, (x, y) = [], leaves()
            loss = formula(mid := x * y, y)
            register(x, mid)
            result = attempt(loss.backward) if how == "backward" else attempt(torch.autograd.grad, loss, x)
            seen[name, how] = result, log, x.grad, y.grad, mid.grad
    return seen


@scenario
def custom_functions():
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, in_place):
            if in_place:
                ctx.mark_dirty(x.mul_(2))
            return x if in_place else x * 2

        @staticmethod
        def backward(ctx, grad):
            log.append((torch.is_grad_enabled(), torch._C._current_autograd_node().name()))
            return grad * 3, None

    log, (x, y) = [], leaves()
    formula(Double.apply(x, False), Double.apply(y * 1, True)).backward()
    alias = Double.apply((x * 1)[1], True)
    return {"seen": (x.grad, y.grad, alias, torch.autograd.grad(alias.sum(), x, create_graph=True), log)}


@scenario
def nested_backward():
    class Recomputed(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return formula(x, y)

        @staticmethod
        def backward(ctx, grad):
            x = ctx.saved_tensors[0].detach().requires_grad_()
            with torch.enable_grad():
                (formula(x, y) * grad).backward()
            return x.grad

    x, y = leaves()
    inner, mid = formula(x, y), x * y
    mid.register_hook(lambda grad: grad + torch.autograd.grad(inner, y)[0])
    (Recomputed.apply(mid) * 2).backward()
    return {"gradients": (x.grad, y.grad)}


@slow_scenario
def checkpointing():
    from torch.utils.checkpoint import checkpoint

    seen = {}
    for reentrant in (False, True):
        x, y = leaves()
        checkpoint(lambda x, y: formula(F.dropout(x), y), x * 2, y, use_reentrant=reentrant).backward()
        seen[reentrant] = x.grad, y.grad
    return seen


@slow_scenario
def compiled_autograd():
    from torch._dynamo import compiled_autograd

    graphs, (x, y) = [], leaves()
    loss = formula(x, y)
    with compiled_autograd._enable(lambda module: graphs.append(module) or module):
        loss.backward()
    assert len(graphs) == 1
    return {"gradients": (x.grad, y.grad)}


@scenario
def options_and_errors_of_backward():
    grad = torch.autograd.grad
    calls = {
        "twice": lambda loss, x, y: (loss.backward(), loss.backward()),
        "retained": lambda loss, x, y: (loss.backward(retain_graph=True), loss.backward()),
        "inputs": lambda loss, x, y: loss.backward(inputs=[y]),
        "with a graph": lambda loss, x, y: loss.backward(create_graph=True),
        "second order": lambda loss, x, y: grad(grad(loss, x, create_graph=True)[0].sum(), y),
        "unused": lambda loss, x, y: grad(loss, [x, fresh("x", True)]),
        "allowed unused": lambda loss, x, y: grad(loss, [x, fresh("x", True)], allow_unused=True),
        "the same twice": lambda loss, x, y: grad([loss, loss], [x, x, loss]),
        "no scalar": lambda loss, x, y: (x * y).backward(),
        "frozen later": lambda loss, x, y: (x.requires_grad_(False), loss.backward()),
    }
    seen = {}
    for name, call in calls.items():
        x, y = leaves()
        seen[name] = attempt(call, formula(x, y), x, y), x.grad, y.grad
    return seen


# Threads, memory and forks


def in_threads(function, count=4):
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(function, range(count)))


@scenario
def threads_with_the_same_layouts():
    def work(number):
        x = torch.full((100, 100), float(number))
        return all((x * x + x).sum(0).eq(100 * (number * number + number)).all() for _ in range(100))

    assert all(in_threads(work))


@scenario
def threads_with_the_same_layouts_and_no_gil():
    def work(number):
        x = torch.full((2,), float(number), requires_grad=True)
        loss = functools.reduce(operator.mul, [torch.ones(2)] * 500, x).dot(x)
        return all(torch.equal(torch.autograd.grad(loss, x, retain_graph=True)[0], 2 * x) for _ in range(100))

    assert all(in_threads(work))


@scenario
def a_mode_holds_in_its_own_thread_only():
    x, y = leaves()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(formula, x, y).result()
        with torch.no_grad(), torch.autocast("cpu"):
            return {"here": formula(x, y), "there": pool.submit(formula, x, y).result()}


@scenario
def concurrent_backward():
    def work(_):
        for _ in range(50):
            (weight * 2 + 1).sum().backward()
            shared.backward(retain_graph=True)

    weight = torch.ones(50, 50, requires_grad=True)
    shared = (weight * weight).sum()
    in_threads(work)
    assert weight.grad.eq(4 * 50 * 4).all()


@scenario
def another_thread_sees_every_edge_during_grad():
    x, y = leaves()
    nodes, value, done = [], x, threading.Event()
    for _ in range(100):
        value = value * y
        nodes.append(value.grad_fn)
    loss = value.sum()

    def work(number):
        try:
            while number == 0 and not done.is_set():
                assert all(edge is not None for node in nodes for edge, _ in node.next_functions)
            for _ in range(30 * number):
                torch.autograd.grad(loss, x, retain_graph=True)
        finally:
            done.set()

    in_threads(work, 2)


@scenario
def another_thread_sees_every_edge_while_a_node_runs():
    """A kernel in Python gives the other thread its turn at the worst moment."""

    def kernel(keys, *args):
        edges.append(pool.submit(lambda: graph(loss.grad_fn)).result())
        return earlier.call_boxed(keys, *args)

    edges, (x, y), pool = [], leaves(), ThreadPoolExecutor(1)
    loss = torch.hypot(x, y).sum()
    library, earlier = torch.library.Library("aten", "IMPL"), torch.library.get_kernel("aten::div.Tensor", "CPU")
    library.impl("div.Tensor", kernel, "CPU", with_keyset=True)
    torch.autograd.grad(loss, x)
    assert edges == [graph(loss.grad_fn)]


@scenario
def long_calls_release_the_gil():
    def tick():
        while True:
            ticks.append(None)
            time.sleep(1e-4)

    def lets_others_run(call):
        deadline = time.monotonic() + 2
        while time.monotonic() < deadline:
            before, _result, after = len(ticks), call(), len(ticks)  # Freeing the result would release it too.
            if after > before:
                return True
            del _result
        return False

    square, column, size = torch.ones(400, 400), torch.ones(1500, 1), 1 << 21
    loss = (square.clone().requires_grad_() @ square).sum()
    calls = {
        "zeros": lambda: torch.zeros(size),
        "ones": lambda: torch.ones(size),
        "full": lambda: torch.full((size,), 2.0),
        "arange": lambda: torch.arange(size),
        "new_zeros": lambda: column.new_zeros(size),
        "matmul": lambda: square @ square,
        "linear": lambda: F.linear(square, square),
        # These have small inputs and a large output.
        "outer product": lambda row=column.T: column @ row,
        "broadcast": lambda row=column.T: column * row,
        "repeat": lambda: column.repeat(1, 1500),
        "backward": lambda: loss.backward(retain_graph=True),
    }
    ticks = []
    for call in calls.values():
        call()
    sys.setswitchinterval(100)  # Now the other thread runs only when this one lets it.
    threading.Thread(target=tick, daemon=True).start()
    assert not (holding := [name for name, call in calls.items() if not lets_others_run(call)]), holding


def assert_flat(work):
    """The first round may fill any cache."""

    def resident():
        with open("/proc/self/statm") as sizes:
            return int(sizes.read().split()[1]) * resource.getpagesize()

    work(0)
    before = resident()
    work(1)
    growth = resident() - before
    sanitised = hasattr(ctypes.CDLL(None), "__asan_init")  # It holds freed memory back.
    assert growth < 2 << 20 or sanitised, f"{growth >> 10} KiB more"


@scenario
def memory_is_flat_over_threads():
    def compute():
        for size in range(1, 17):
            x = torch.ones(size, 64)
            (x * x + 1).sum(0)
        formula(fresh("x", True), fresh("y")).backward()

    def work(turn):
        for _ in range(150 if turn else 10):
            (thread := threading.Thread(target=compute)).start()
            thread.join()

    assert_flat(work)


@scenario
def memory_is_flat_over_shapes():
    base = torch.ones(1 << 17)

    def work(turn):
        for index in range(6000 * turn, 6000 * (turn + 1)):
            x = base.as_strided((2 + index % 5, 2 + index % 7), (index + 8, 1), 0)
            (x * x).sum(0), x.exp()

    assert_flat(work)


@scenario
def no_input_or_output_is_kept_alive():
    warm_up()
    jobs = prepared()
    results = [call(*inputs) for call, inputs in jobs.values()]
    tensors = [*results, *(each for _, inputs in jobs.values() for each in inputs)]
    storages = [weakref.ref(each.untyped_storage()) for each in tensors if isinstance(each, Tensor)]
    del jobs, results, tensors
    assert not any(each() is not None for each in storages)


@scenario
def fork_while_another_thread_computes():
    def compute():
        x, y = leaves()
        formula(x, y).backward()
        return described([x.grad, y.grad])

    def churn():
        while True:
            for size in range(1, 100):
                (torch.ones(size) * 2).sum()

    expected = compute()
    threading.Thread(target=churn, daemon=True).start()
    sys.setswitchinterval(1e-5)
    for _ in range(3):
        if not (child := os.fork()):
            signal.alarm(20)
            os._exit(attempt(compute) != expected)
        assert os.waitpid(child, 0)[1] == 0 and compute() == expected


# Python's view of torch


@scenario
def functions_stay_the_same_objects(boost):
    def functions():
        return [
            torch.add,
            torch.zeros,
            torch.cat,
            F.linear,
            Tensor.add,
            Tensor.view,
            Tensor.__mul__,
            Tensor.__getitem__,
        ]

    def facts(function):
        names = [getattr(function, name, None) for name in ("__name__", "__qualname__", "__module__", "__doc__")]
        pickled = attempt(lambda: pickle.loads(pickle.dumps(function)) is function)
        return described([hash(function), type(function), names, attempt(inspect.signature, function), pickled])

    x, before = fresh(), functions()
    table, bound = {function: facts(function) for function in before}, x.add
    bound_hash = hash(bound)
    for switch in (True, False):
        boost(switch)
        warm_up()
        assert all(map(operator.is_, functions(), before))
        assert all(table[function] == facts(function) for function in functions())
        assert hash(bound) == bound_hash and torch.equal(bound(x), x * 2)


@scenario
def reflected_operators_of_a_subclass():
    """Tried first, Tensor.__rtruediv__ would multiply by a reciprocal, which rounds differently."""

    class Bare(Tensor):
        pass

    class Reflecting(Tensor):
        def __rmul__(self, other):
            return "reflected"

    class Foreign:
        def __radd__(self, other):
            return "foreign"

    warm_up()
    x, y = fresh(), fresh("y")
    assert not torch.equal(x / y, y.reciprocal() * x)
    seen = {"parameter": x / nn.Parameter(y), "bare": x / y.as_subclass(Bare), "number": 3 / y}
    return seen | {"own": x * y.as_subclass(Reflecting), "foreign": x + Foreign(), "eq": operator.eq(x, None)}


@scenario
def checks_that_the_bindings_make():
    x, whole = fresh(), torch.arange(4)
    for _ in range(2):
        ~whole, ~(x > 1), whole & whole, whole * 2, whole.add(1, alpha=2), x.view(16), x.sum(1), x[0], x[::2]
    sources = """~x; x & x; -(x > 1); (x > 1) - (x > 1); x + "1"; x * None; whole * 2**70; whole.add(1, alpha=0.5)
        whole.add(1, alpha=True); whole.clone().mul_(0.5); x.view(16.0); x.view(True, 16); x.view(); x.view(-1, -1)
        x.sum(True); x.sum(2); x.sum(1, 1); x.sum(1, dim=1); x.sum(axis=1); x.sum((1, 1)); x[4]; x[0, 0, 0]; x[True]
        x[1.0]; x[::-1]; x[::0]; x[2**70]; x[:2**70]; x[..., ...]; x[0, 0][0]; x[0, 0][:]; bool(x); x.item()
        len(x[0, 0]); x.size(2); torch.zeros(-1); torch.zeros(2, dtype=int); torch.zeros(2, colour=1); torch.cat([])
        torch.zeros(2, dtype=torch.int32, requires_grad=True); torch.add(x); torch.add(1, 2); torch.cat(x)
        torch.add(x, 2, x); torch.tensor([1, [2]]); Tensor.add(1, x); x.exp(1); x.softmax(); x @ 2"""
    scope = {"x": x, "whole": whole, "torch": torch, "Tensor": Tensor}
    return {source.strip(): attempt(eval, source.strip(), scope) for source in re.split("[;\n]", sources)}


def patch(owner, name, log):
    """Returns what undoes it."""

    def patched(*args, **kwargs):
        log.append(name)
        return original(*args, **kwargs)

    original, inherited = getattr(owner, name), name not in vars(owner)
    setattr(owner, name, patched)
    return lambda: delattr(owner, name) if inherited else setattr(owner, name, original)


def with_patches(first, then, last):
    def observe():
        return performed(prepared() | {"module": (model, [fresh()])}, log)

    model, log = network(), []
    first()
    observe(), observe()
    methods = [
        "__mul__",
        "__add__",
        "__iadd__",
        "__rsub__",
        "__pow__",
        "__getitem__",
        "__setitem__",
        "view",
        "backward",
    ]
    targets = [(Tensor, name) for name in methods] + [(torch, "relu"), (F, "linear"), (torch.autograd, "backward")]
    targets += [(nn.Module, "__getattr__"), (nn.Module, "_call_impl"), (nn.Module, "__call__"), (nn.Linear, "forward")]
    undo = [patch(owner, name, log) for owner, name in targets]
    then()
    patched = observe()
    assert {"__getattr__", "_call_impl", "__call__", "forward", "linear"} <= set(patched["module"][0])
    last()
    still = {label: seen[0] for label, seen in observe().items()}
    for each in undo:
        each()
    return prefixed(patched=patched, unboosted=still, undone=observe())


@scenario
def patches_made_before_the_boost(boost):
    return with_patches(lambda: None, boost, lambda: boost(False))


@scenario
def patches_made_after_the_boost(boost):
    return with_patches(boost, lambda: None, lambda: boost(False))


@scenario
def attributes_of_modules():
    class Fallback(nn.Linear):
        def __getattr__(self, name):
            return "fallback" if name in ("other", "bias") else super().__getattr__(name)

    class Broken(nn.Linear):
        @property
        def other(self):
            return self.missing

    def read(module):
        return [attempt(getattr, module, name) for name in ("weight", "bias", "other")]

    changes = {
        "none": lambda module: None,
        "replaced": lambda module: setattr(module, "weight", nn.Parameter(fresh())),
        "deleted": lambda module: delattr(module, "bias"),
        "shadowed": lambda module: vars(module).update(weight=1),
        "buffer": lambda module: module.register_buffer("other", fresh()),
        "child": lambda module: module.add_module("other", nn.ReLU()),
        "in two tables": lambda module: module._buffers.update(weight=fresh()),
        "another table": lambda module: vars(module).update(_parameters=collections.UserDict(weight=2)),
        "no tables": lambda module: vars(module).clear(),
        "own __getattr__": lambda module: setattr(module, "__class__", Fallback),
        "property": lambda module: setattr(module, "__class__", Broken),
        "parametrised": lambda module: nn.utils.parametrize.register_parametrization(module, "weight", nn.Tanh()),
    }
    seen = {}
    for name, change in changes.items():
        module = network()[0]
        read(module), read(module)
        change(module)
        seen[name] = read(module)
    return seen


@scenario
def hooks_of_modules():
    everywhere = nn.modules.module
    hooks = {
        "before": lambda model: model[0].register_forward_pre_hook(lambda _, args: args[0] * 2),
        "after": lambda model: model[0].register_forward_hook(lambda _, args, out: out * 2),
        "backward": lambda model: model[2].register_full_backward_hook(lambda _, grads, __: (grads[0] * 2,)),
        "before all": lambda model: everywhere.register_module_forward_pre_hook(lambda _, args: args[0] * 2),
        "after all": lambda model: everywhere.register_module_forward_hook(lambda _, args, out: out * 2),
    }
    seen, model = {}, network()
    for name, register in hooks.items():
        model(fresh()), model(fresh())
        with register(model):
            seen |= performed({name: (model, [fresh("x", True)])})
    return seen


@scenario
def copies_and_pickles():
    model, file = network(), io.BytesIO()
    base = model(fresh()).detach()
    torch.save([base, base[1:], model.state_dict()], file)
    file.seek(0)
    whole, part, state = torch.load(file)
    copies = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    return {"shared": (part.zero_(), whole), "models": [each(fresh()) for each in copies], **state}


@scenario
def where_a_warning_points():
    class Warns(nn.Module):
        def forward(self, x):
            for level in range(1, 6):
                warnings.warn("from Python", stacklevel=level)
            return torch.add(x, x, out=torch.ones(1))  # torch warns that it resizes.

    model = Warns()
    model(fresh()), model(fresh())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model(fresh())
    assert len(caught) == 6
    return {index: (os.path.basename(each.filename), each.lineno) for index, each in enumerate(caught)}


@scenario
def ending_the_boost_gives_torch_back(boost):
    def state():
        owners = [Tensor, torch._C.TensorBase, nn.Module, torch.profiler.record_function, torch.autograd, F]
        tables = [torch._C._dispatch_dump(f"aten::{op}") for op in ("mul.Tensor", "add_.Tensor", "view", "addmm")]
        return [dict(vars(owner)) for owner in owners], tables

    (x, y), before = leaves(), state()
    boost(), boost()
    warm_up()
    recorded, view = formula(x, y), (x * y)[1]
    boost(False)
    assert state() == before
    (recorded + view.mul_(2).sum()).backward()  # What was recorded under the boost outlives it.
    off = performed(prepared())
    boost()
    return prefixed(off=off, on_again=performed(prepared())) | {"gradients": (x.grad, y.grad)}
