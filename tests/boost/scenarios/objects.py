"""Python's view of torch."""

import collections
import copy
import inspect
import io
import operator
import os
import pickle
import re
import warnings

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .common import (
    attempt,
    described,
    formula,
    fresh,
    leaves,
    network,
    performed,
    prefixed,
    prepared,
    scenario,
    warm_up,
)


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
