"""Users' functions that do what autograd and the tracers cannot see: the result is right, or the call is refused."""

import ctypes
import functools

import numpy as np
import pytest
import torch
from plain_kernels import through_the_cpu
from torch.utils.checkpoint import checkpoint
from tracers import OP, TRACERS, backward_through, compiled, each_tracer, forward_mode, of, total, vector

import pyboost as pb
from pyboost.dispatcher.call.op import OPS

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")

MODIFIED = "modified by an inplace operation"
REAL = {name: TRACERS[name] for name in ("make_fx", "make_fx pre-dispatch", "jit.trace")}


@pytest.fixture
def define(declare):
    def define(function, rule=False, backward=None, keys="", result=""):
        declare(OP.format("mine", result).replace("args", f"{keys}args"))
        pb.register("Mine", "cpu")(lambda op, input, k: function(input))
        if rule:
            pb.register_infer("Mine")(lambda input, k: input)
        if backward:
            pb.register_backward("Mine")(lambda grad, output, input, k: backward(grad, output, input))
        return of("Mine", 0.0)

    return define


def array(tensor):
    return tensor.detach().numpy()


def add_one(x):
    array(x)[...] += 1
    return x


def filled(x):
    array(out := torch.empty_like(x))[...] = array(x) * 2
    return out


def through_a_pointer(x):
    values = (ctypes.c_float * x.numel()).from_address(x.data_ptr())
    return torch.tensor([value * 2 for value in values])


def as_an_extension(x):
    with torch._C.DisableTorchFunction():
        return torch.from_numpy(array(x) * 2)


DOUBLINGS = {
    "from_numpy": lambda x: torch.from_numpy(array(x) * 2),
    "in part": lambda x: x + torch.from_numpy(array(x).copy()),
    "a list": lambda x: torch.tensor([value * 2 for value in x.tolist()]),
    "items": lambda x: x + x.new_tensor([value.item() for value in x]),
    "an output's memory": filled,
    "a pointer": through_a_pointer,
    "an extension": as_an_extension,
}
each_doubling = pytest.mark.parametrize("double", DOUBLINGS.values(), ids=DOUBLINGS)

WRITES = {
    "inplace": ("x: {dtype: tensor}}, returns: {y: {dtype: tensor, inplace: x}}", add_one),
    "rw_write": (
        "x: {dtype: tensor}}, args_signature: {rw_write: x}, returns: {y: {dtype: tensor}}",
        lambda x: add_one(x).clone(),
    ),
    "list": (
        "x: {dtype: 'tuple[tensor]'}}, returns: {y: {dtype: 'tuple[tensor]', inplace: x}}",
        lambda tensors: tuple(map(add_one, tensors)),
    ),
}


@pytest.fixture(params=[(how, way) for how in WRITES for way in ("runner", "torch op", "profiled")], ids=" ".join)
def write(request, declare):
    how, way = request.param
    declare(f"bump: {{args: {{{WRITES[how][0]}}}")
    pb.register("Bump", "cpu")(lambda op, x: WRITES[how][1](x))
    op = torch.ops.pyboost.Bump if way == "torch op" else pb.OpRunner("Bump")

    def write(x):
        with pb.profile() if way == "profiled" else torch.enable_grad():
            op([x] if how == "list" else x)

    return write


def test_autograd_hears_of_a_write(write, device):
    w, b = vector([1, 2], device, requires_grad=True), vector([1, 1], device)
    loss = (w * b).sum()
    write(b)
    assert b.tolist() == [2, 2]
    with pytest.raises(RuntimeError, match=MODIFIED):
        loss.backward()


def test_a_leaf_is_refused_before_it_is_written(write, device):
    leaf = vector([1, 2], device, requires_grad=True)
    for target in leaf, leaf[:1]:
        with pytest.raises(RuntimeError, match=r"^Bump: .*leaf Variable that requires grad"):
            write(target)
    assert leaf.tolist() == [1, 2]


def test_no_gradient_passes_through_an_unseen_write(write):
    write(y := vector([1, 2], requires_grad=True) * 1)
    with pytest.raises(RuntimeError, match="Bump: it has no gradient"):
        y.sum().backward()


def test_a_write_in_torch_counts_once(define, device):
    exp_ = define(torch.exp_, result=", inplace: input")
    assert backward_through(lambda x: exp_(x * 1), vector([0, 0], device)).tolist() == [1, 1]
    with torch.no_grad():
        assert exp_(vector([0], device, requires_grad=True)).item() == 1


@pytest.mark.parametrize("way", ["cpu", "kernel", "fallback", "torch op", "grad", "checkpoint", "compiled", "ruled"])
@pytest.mark.parametrize("function", [lambda x: x * 2, lambda x: (x[None] * 2)[0]], ids=["new", "view of new"])
def test_a_result_may_be_changed_unless_the_backward_reads_it(define, function, way, npu):
    if way == "compiled" and torch.__version__ < "2.11":
        pytest.skip("this torch breaks the graph there")
    op = define(function, way == "ruled", lambda grad, output, x: grad.to(output.dtype).view(output.shape) * 3)
    if way == "kernel":
        pb.register("Mine", "npusim")(through_the_cpu)
    x = vector([-1, 2], npu if way in ("kernel", "fallback") else "cpu")

    def changed(x):
        return (torch.ops.pyboost.Mine(x, 0.0) if way == "torch op" else op(x)).relu_()

    def gradient():
        if way == "grad":
            return torch.func.grad(total(changed))(x)
        if way == "checkpoint":
            return backward_through(lambda x: checkpoint(changed, x, use_reentrant=False), x)
        return backward_through(compiled(changed, x) if way in ("compiled", "ruled") else changed, x)

    assert gradient().tolist() == [0, 3]
    pb.register_backward("Mine")(lambda grad, output, input, k: grad * output.sum())
    x.grad = None
    if way in ("fallback", "compiled"):  # These have the values from before.
        assert gradient().tolist() == [0, 2]
    elif way != "checkpoint":  # There torch checks none of its own saved tensors either.
        with pytest.raises(Exception, match=MODIFIED):
            gradient()


def test_a_backward_may_read_what_has_not_changed_beside_what_has(declare):
    declare("pair: {args: {x: {dtype: tensor}}, returns: {a: {dtype: tensor}, b: {dtype: tensor}}}")
    pb.register("Pair", "cpu")(lambda op, x: (x.exp(), x * 2))
    pb.register_backward("Pair")(lambda grad, output, x: grad[0] * output[0] + grad[1] * 2)

    def function(x):
        a, b = pb.OpRunner("Pair")(x := x * 1)
        x.zero_()
        return a * b.add_(1)

    assert torch.autograd.gradgradcheck(function, torch.rand(2, dtype=torch.float64, requires_grad=True))


@pytest.mark.parametrize("read", [lambda y: y.numpy(), lambda y: y.tolist(), lambda y: y.data_ptr(), lambda y: y])
def test_no_way_of_reading_a_changed_result_is_allowed(define, read):
    op = define(lambda x: x * 2, backward=lambda grad, output, x: read(output))
    with pytest.raises(RuntimeError, match=f"^Mine: .*{MODIFIED}"):
        backward_through(lambda x: op(x).relu_(), vector([1]))


@pytest.mark.parametrize("way", ["cpu", "kernel", "fallback", "torch op"])
def test_a_backward_runs_under_the_autocast_of_its_forward(declare, way, npu):
    declare("product: {args: {a: {dtype: tensor}, b: {dtype: tensor}}, returns: {y: {dtype: tensor}}}")
    for device in ["cpu", "npusim"] if way == "kernel" else ["cpu"]:
        pb.register("Product", device)(lambda op, a, b: a @ b)
    pb.register_backward("Product")(lambda grad, output, a, b: (grad @ b.t(), a.t() @ grad))
    device, found = "npusim" if way in ("kernel", "fallback") else "cpu", []
    for function in torch.ops.pyboost.Product if way == "torch op" else pb.OpRunner("Product"), torch.mm:
        a = vector([[1, 2], [3, 4]], device, requires_grad=True)
        with torch.autocast(device, torch.bfloat16):
            y = function(a, a)
        found.append([y, *torch.autograd.grad(y.sum(), a)])
    torch.testing.assert_close(*found)


@each_doubling
def test_a_gradient_is_never_dropped(define, double, device):
    op, x = define(double), vector([1, 2], device, requires_grad=True)
    for y in op(x), torch.ops.pyboost.Mine(x, 0.0):
        assert y.relu_().tolist() == [2, 4]
        with pytest.raises(RuntimeError, match=r"^Mine: it has no gradient"):
            (y + x).sum().backward()


@pytest.mark.parametrize("rule", [False, True])
def test_nor_by_forward_mode_or_a_graph(define, rule):
    op, x = define(DOUBLINGS["from_numpy"], rule), vector([1, 2], requires_grad=True)
    with pytest.raises(RuntimeError, match=r"^Mine: it has no gradient"):
        forward_mode(op, x.detach())
    torch.compiler.reset()
    for trace in *REAL.values(), lambda function, x: torch.compile(function, backend="aot_eager"):
        y = trace(lambda x: op(x) + x, x)(x)
        assert y.tolist() == [3, 6]
        with pytest.raises(RuntimeError, match=r"^Mine: it has no gradient"):
            y.sum().backward()


class Doubling(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: filled(x))
    backward = staticmethod(lambda ctx, grad: grad * 2)


def test_a_function_may_call_ops_that_leave_torch(declare, define, device):
    for name, keys in ("Inner", ""), ("Mask", "non-differentiable: true, "):
        declare(OP.format(name, "").replace("args", f"{keys}args"))
        pb.register(name, "cpu")(lambda op, input, k: DOUBLINGS["from_numpy"](input))
    pb.register_backward("Inner")(lambda grad, output, input, k: grad * 2)
    op = define(lambda x: of("Inner", 0.0)(x) * of("Mask", 0.0)(x))
    assert backward_through(op, vector([1, 2], device)).tolist() == [4, 8]


TABLE = vector([3, 4])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x > 1).float(),
        lambda x: x.detach() * 2,
        lambda x: x / x.max().item(),
        lambda x: x[torch.from_numpy(np.argsort(-array(x)))] * TABLE,
        lambda x: x + (torch.from_numpy(np.round(array(x))) - x).detach(),
        lambda x: x * torch.from_numpy(array(torch.ones(2)) * 2),
        Doubling.apply,
        lambda x: Doubling.apply(x) + 1,
    ],
    ids=["step", "stop", "scale", "order", "straight through", "constant", "Function", "Function and more"],
)
def test_a_gradient_that_torch_has_is_kept(define, function, device):
    op = define(function)
    expected = backward_through(lambda x: function(x) * x, vector([0.6, 2]))
    assert backward_through(lambda x: op(x) * x, vector([0.6, 2], device)).tolist() == expected.tolist()


def test_only_the_output_from_outside_torch_has_no_gradient(declare):
    declare("pair: {args: {x: {dtype: tensor}, w: {dtype: tensor}}, returns: {a: {dtype: tensor}, b: {dtype: tensor}}}")
    pb.register("Pair", "cpu")(lambda op, x, w: (x * 2, x * torch.from_numpy(array(w) * 2)))
    x, w = vector([1], requires_grad=True), vector([3], requires_grad=True)
    a, b = pb.OpRunner("Pair")(x, w)
    assert torch.autograd.grad(a, x)[0].item() == 2
    assert torch.autograd.grad(pb.OpRunner("Pair")(x, w.detach())[1], x)[0].item() == 6
    with pytest.raises(RuntimeError, match="Pair: it has no gradient"):
        b.backward()


@pytest.mark.parametrize("trace", REAL.values(), ids=REAL)
@pytest.mark.parametrize("autocast", [False, True], ids=["no rule", "a rule under autocast"])
@pytest.mark.parametrize(
    "double", [*DOUBLINGS.values(), lambda x: x * 2 if x[0] > 2 else x + 1], ids=[*DOUBLINGS, "if"]
)
def test_a_graph_does_not_keep_what_it_could_not_see(define, double, autocast, trace):
    op = define(double, rule=autocast)
    with torch.autocast("cpu", enabled=autocast):
        assert trace(op, vector([1, 1]))(vector([5, 6])).tolist() == [10, 12]


@pytest.mark.parametrize("trace", REAL.values(), ids=REAL)
def test_nor_a_write_that_it_could_not_see(define, trace):
    op = define(add_one, result=", inplace: input")
    trace(op, vector([1]))(x := vector([5]))
    assert x.item() == 6
    pb.register("Mine", "cpu")(lambda op, input, k: add_one(input.mul_(2)))
    with pytest.raises(pb.Unsupported, match=r"^Mine: a tracer cannot follow"):
        trace(op, vector([1]))


@pytest.mark.parametrize("trace", REAL.values(), ids=REAL)
def test_where_it_cannot_be_a_node_it_is_refused(declare, trace):
    declare("odd: {args: {x: {dtype: tensor}, anything: {dtype: tuple}}, returns: {y: {dtype: tensor}}}")
    pb.register("Odd", "cpu")(lambda op, x, anything: torch.from_numpy(array(x) * 2))
    with pytest.raises(pb.Unsupported, match=r"^Odd: .*its function computes outside torch"):
        trace(of("Odd", ()), vector([1]))


@each_tracer
def test_a_function_in_torch_is_still_followed(define, trace):
    graph = trace(define(lambda x: (x * 2).t()), torch.ones(2, 3))
    assert "pyboost.Mine" not in str(getattr(graph, "graph", "")).replace("::", ".")
    assert graph(torch.ones(2, 3)).stride() == (1, 3)


@each_tracer
@pytest.mark.parametrize("rule", [False, True])
def test_a_write_to_a_view_with_a_backward_reaches_its_base(define, rule, trace, device):
    if trace is compiled and torch.__version__ < "2.11":
        pytest.skip("this torch breaks the graph there")
    head = define(lambda x: x[:2], rule, lambda grad, output, x: torch.cat([grad * 7, grad * 0]), "view: true, ")

    def zeroed(x):
        head(y := x.clone()).zero_()
        return y

    x = torch.ones(4, device=device)
    assert trace(zeroed, x)(x).tolist() == [0, 0, 1, 1]
    if trace is TRACERS["make_fx"]:
        assert trace(torch.func.functionalize(zeroed), x)(x).tolist() == [0, 0, 1, 1]
        assert trace(torch.vmap(zeroed), x[None])(x[None]).tolist() == [[0, 0, 1, 1]]
    assert backward_through(trace(lambda x: head(x) * 1, x), x).tolist() == [7, 7, 0, 0]


@pytest.mark.parametrize("trace", [*TRACERS.values(), lambda f, x: torch.vmap(f)], ids=[*TRACERS, "vmap"])
@pytest.mark.parametrize("rule", [False, True])
def test_an_undeclared_view_is_kept_or_refused(define, rule, trace):
    op = define(lambda x: x[:], rule, lambda grad, output, x: grad)

    def zeroed(x):
        op(y := x.clone()).zero_()
        return y

    if trace is compiled and not rule:
        assert trace(zeroed, None)(torch.ones(2, 2)).tolist() == [[0, 0]] * 2
    else:
        with pytest.raises(Exception, match=r"its result shares an argument\\?'s memory"):
            trace(zeroed, torch.ones(2, 2))(torch.ones(2, 2))


@each_tracer
def test_a_parameter_that_the_function_closes_over_gets_its_gradient(define, trace):
    weight, x = torch.nn.Parameter(vector([2, 3])), vector([4, 5])
    op = define(lambda x: x * weight, rule=True)
    if trace is compiled:
        with pytest.raises(pb.Unsupported, match=r"^Mine: .*needs a gradient and is no argument"):
            trace(op, x)(x)
        with torch.no_grad():
            assert trace(op, x)(x).tolist() == [8, 15]
        pb.register("Mine", "cpu")(lambda op, input, k: input * weight.data)
        assert trace(op, x)(x).tolist() == [8, 15]
    else:
        trace(op, x)(x).sum().backward()
        assert weight.grad.tolist() == [4, 5]


def test_and_so_it_does_in_a_traced_backward(define):
    weight, x = torch.nn.Parameter(vector([2, 3])), vector([4, 5])
    op = define(lambda x: x * weight, rule=True)
    graph = TRACERS["make_fx"](lambda x: torch.autograd.grad((op(x) + weight).sum(), weight)[0], x)
    assert graph(x * 2).tolist() == [9, 11]


@each_tracer
def test_a_node_without_a_rule_has_the_eager_strides(define, trace):
    if trace is compiled and torch.__version__ < "2.11":
        pytest.skip("this torch breaks the graph there")
    op, x = define(lambda x: x * 2, backward=lambda grad, output, x: grad), torch.rand(2, 3)
    assert torch.equal(trace(lambda x: op(x.t()).t().view(6), x)(x), x.view(6) * 2)


def test_a_transform_does_not_part_arguments_that_share_memory(declare):
    declare("twice: {args: {a: {dtype: tensor}, b: {dtype: tensor}}, returns: {y: {dtype: tensor, inplace: a}}}")
    pb.register("Twice", "cpu")(lambda op, a, b: a.add_(1).add_(b.clone()))
    pb.register_backward("Twice")(lambda grad, output, a, b: (grad, grad))
    op = pb.OpRunner("Twice")
    assert torch.vmap(lambda x: op(x[0], x[1]))(torch.ones(1, 2, 1)).item() == 3
    with pytest.raises(pb.Unsupported, match=r"^Twice: torch.func would part b"):
        torch.vmap(lambda x: op(x, x[:]))(torch.ones(1, 2))


def test_in_a_fallback_a_function_may_read_around_its_argument(define, plugin):
    before = define(lambda x: x.as_strided((2,), (1,), 0).clone())
    assert before(vector([1, 2, 3], plugin)[2:]).tolist() == [1, 2]


def test_a_wrapper_of_a_built_in_function_is_not_trusted_as_one():
    @pb.register("SiLU", "cpu")
    @functools.wraps(OPS["SiLU"].kernels["cpu"][0].function)
    def silu(op, input):
        return torch.from_numpy(input.detach().numpy() * 2)

    x = torch.ones(2, requires_grad=True)
    with pytest.raises(pb.PyboostError, match="SiLU: it has no gradient"):
        (pb.silu(x) + x).sum().backward()
