"""Tensors that are not plain."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from .common import attempts, formula, fresh, leaves, on, scenario, slow_scenario, warm_up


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
