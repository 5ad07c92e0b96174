"""What the scenarios share: how they are listed, what is observed, and the common calls."""

import contextlib
import functools
import hashlib
import inspect
import operator
import re
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn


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
