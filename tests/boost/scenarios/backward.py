"""The backward pass."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .common import attempt, described, formula, fresh, leaves, scenario, slow_scenario, under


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
