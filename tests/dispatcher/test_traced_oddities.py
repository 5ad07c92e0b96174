"""Tracers and transforms on ops that are views, have no gradient or no rule, or write what they do not return."""

import numpy as np
import pytest
import torch
from plain_kernels import routes, through_the_cpu
from tracers import DERIVATIVES, OP, TRACERS, backward_through, compiled, each_tracer, of, vector

import pyboost as pb

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")


def in_numpy(op, input, k):
    return torch.from_numpy(input.detach().numpy() * np.float32(k))


@pytest.fixture
def reversal(declare):
    """A view whose gradient is reversed."""
    declare(OP.format("reversal", "").replace("args", "view: true, args"))
    pb.register("Reversal", "cpu")(lambda op, input, k: input.view_as(input))
    pb.register_infer("Reversal")(lambda input, k: input)
    pb.register_backward("Reversal")(lambda grad, output, input, k: grad * k)
    return of("Reversal", -2.0)


@each_tracer
def test_a_graph_keeps_the_backward_of_a_view(reversal, trace):
    if trace is compiled and torch.__version__ < "2.11":
        pytest.skip("this torch breaks the graph there")
    assert backward_through(trace(lambda x: reversal(x) * 1, vector([1, 2])), vector([3, 4])).tolist() == [-2, -2]


@pytest.mark.parametrize("trace", [*TRACERS.values(), lambda f, x: torch.vmap(f)], ids=[*TRACERS, "vmap"])
def test_where_no_gradient_is_needed_a_write_passes_through_such_a_view(reversal, trace):
    def write(x):
        reversal(y := x.clone()).add_(1)
        return y

    with torch.set_grad_enabled(trace is compiled):  # It alone compiles again when a gradient is needed.
        assert trace(write, vector([1, 2]))(vector([3, 4])).tolist() == [4, 5]


@pytest.mark.parametrize("name", [name for name in DERIVATIVES if "compiled" not in name])
def test_transforms_keep_the_backward_of_an_op_that_returns_its_input(declare, reversal, name):
    declare(OP.format("same", ""))
    pb.register("Same", "cpu")(lambda op, input, k: input)
    pb.register_backward("Same")(lambda grad, output, input, k: grad * k)
    wants_a_view = name in ("forward mode", "linearize")  # There torch refuses a view whose tangent is none.
    for function in [of("Same", -2.0)] if wants_a_view else [of("Same", -2.0), reversal]:
        assert DERIVATIVES[name](function, torch.rand(2, 3)).tolist() == [[-2] * 3] * 2


@each_tracer
def test_an_op_said_to_have_no_gradient_is_as_in_an_eager_call(declare, trace):
    for name, function in [("Square", lambda op, input, k: input * input), ("Cut", in_numpy)]:
        declare(OP.format(name, "").replace("args", "non-differentiable: true, args"))
        pb.register(name, "cpu")(function)
        pb.register_infer(name)(lambda input, k: input)
    square, cut = of("Square", 0.0), of("Cut", 2.0)

    def both(x):
        return square(x) + cut(x)

    graph = trace(both, vector([1, 2], requires_grad=True))
    assert graph(vector([3, 4])).tolist() == [15, 24]
    assert backward_through(graph, vector([3, 4])).tolist() == backward_through(both, vector([3, 4])).tolist() == [6, 8]


@each_tracer
def test_a_users_function_for_an_op_with_an_equivalent_is_one_node(trace):
    pb.register("SiLU", "cpu")(lambda op, input: in_numpy(op, input, 2))
    assert trace(of("SiLU"), vector([1, 2]))(vector([3, 4])).tolist() == [6, 8]


@pytest.mark.parametrize("rule", [lambda input, k: input, lambda input, k: pb.TensorSpec((1,), torch.float32)])
def test_a_wrong_rule_is_an_error_once_a_tracer_has_relied_on_it(declare, rule):
    declare(OP.format("scale", ""))
    pb.register("Scale", "cpu")(lambda op, input, k: input * k)
    pb.register_infer("Scale")(rule)
    scale, x = of("Scale", 0.5), torch.tensor([1, 2])
    assert TRACERS["make_fx"](scale, x)(x).tolist() == [0.5, 1]
    with pytest.raises(pb.PyboostError, match=r"Scale: it gave a float32 tensor of shape \(2,\), but its infer rule"):
        compiled(scale, x)(x)


def test_a_function_in_numpy_with_no_rule_serves_a_plugin(declare, opaque):
    declare(OP.format("double", ""))
    pb.register("Double", "cpu")(in_numpy)
    double, x = of("Double", 2.0), vector([1, 2], opaque)
    assert torch.vmap(lambda a: double(a) + double(x))(x[:, None]).tolist() == [[4, 6], [6, 8]]
    pb.register("Double", "npusim")(through_the_cpu)
    torch.compiler.reset()
    graph = torch.compile(lambda a: double(a + 1) + 1, backend="aot_eager")
    assert graph(x).tolist() == [5, 7] and ("Double", "kernel") in routes(lambda: graph(x))


def test_an_op_with_a_backward_may_write_what_it_does_not_return(declare, device):
    arguments = "args: {count: {dtype: tensor}, x: {dtype: tensor}}, args_signature: {rw_write: count}"
    declare(f"counted: {{{arguments}, returns: {{y: {{dtype: tensor}}}}}}")
    pb.register("Counted", "cpu")(lambda op, count, x: (count.data.add_(1), x * x)[1])
    pb.register_backward("Counted")(lambda grad, output, count, x: (None, grad * 3))
    count, x = vector([0], device), vector([1, 2], device, requires_grad=True)
    stale = (count * x).sum()
    assert backward_through(lambda x: pb.OpRunner("Counted")(count, x), x).tolist() == [3, 3] and count.item() == 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()


@pytest.mark.parametrize("call", [("ScatterMul", [0, 2]), ("ScatterNdAdd", [[0], [2]])], ids=lambda call: call[0])
def test_functionalize_takes_the_ops_that_check_their_indices(call, device):
    def scatter(x):
        return pb.OpRunner(call[0])(x.clone(), torch.tensor(call[1], device=device), x[:2])

    x = vector([1, 2, 3], device)
    assert torch.func.functionalize(scatter)(x).tolist() == scatter(x).tolist()
