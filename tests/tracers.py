"""The ways in which torch traces a function or takes its derivative."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import pyboost as pb

OP = "{0}: {{args: {{input: {{dtype: tensor}}, k: {{dtype: float}}}}, returns: {{output: {{dtype: tensor{1}}}}}}}"


class Wrapped(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def compiled(function, example):
    torch.compiler.reset()
    return torch.compile(function, backend="aot_eager", fullgraph=True)


TRACERS = {
    "make_fx": lambda f, x: make_fx(f)(x),
    "make_fx symbolic": lambda f, x: make_fx(f, tracing_mode="symbolic")(x),
    "make_fx pre-dispatch": lambda f, x: make_fx(f, pre_dispatch=True)(x),
    "jit.trace": lambda f, x: torch.jit.trace(f, x, check_trace=False),
    "export": lambda f, x: torch.export.export(Wrapped(f), (x,)).module(),
    "strict export": lambda f, x: torch.export.export(Wrapped(f), (x,), strict=True).module(),
    "compile": compiled,
}
each_tracer = pytest.mark.parametrize("trace", TRACERS.values(), ids=TRACERS)


def of(name, *rest):
    op = pb.OpRunner(name)
    return lambda x: op(x, *rest)


def vector(values, device="cpu", **options):
    return torch.tensor(values, dtype=torch.float32, device=device, **options)


def total(function):
    return lambda x: function(x).sum()


def backward_through(function, x):
    function(x.requires_grad_()).sum().backward()
    return x.grad


def forward_mode(function, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, torch.ones_like(x)))).tangent


DERIVATIVES = {
    "backward of vmap": lambda f, x: backward_through(torch.vmap(f), x),
    "grad": lambda f, x: torch.func.grad(total(f))(x),
    "vmap of grad": lambda f, x: torch.vmap(torch.func.grad(total(f)), 1, 1)(x),
    "grad of vmap": lambda f, x: torch.func.grad(total(torch.vmap(f)))(x),
    "jacrev": lambda f, x: torch.func.jacrev(f)(x).sum((0, 1)),
    "jacfwd": lambda f, x: torch.func.jacfwd(f)(x).sum((0, 1)),
    "jvp": lambda f, x: torch.func.jvp(f, (x,), (torch.ones_like(x),))[1],
    "forward mode": forward_mode,
    "functionalize": lambda f, x: backward_through(torch.func.functionalize(f), x),
    "linearize": lambda f, x: torch.func.linearize(f, x)[1](torch.ones_like(x)),
    "compiled vmap": lambda f, x: backward_through(compiled(torch.vmap(f), x), x),
}
