"""Forward AD, versions and views."""

import contextlib
import operator

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import forward_ad

from .common import (
    CALLS,
    DRAW,
    attempt,
    described,
    fresh,
    graph,
    layout,
    on,
    performed,
    prefixed,
    prepared,
    scenario,
    slow_scenario,
    under,
    warm_up,
)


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
