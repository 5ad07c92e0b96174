"""torch's tracers and transforms give the eager result, with the device's kernel and the registered backward."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from plain_kernels import routes, through_the_cpu
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode
from tracers import DERIVATIVES, OP, TRACERS, Wrapped, backward_through, compiled, each_tracer, of, total, vector

import pyboost as pb

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")


@pytest.fixture
def rounded(declare):
    """Its torch ops would give a gradient of 0."""
    declare(OP.format("rounded", ""))
    pb.register("Rounded", "cpu")(lambda op, input, k: input.round() * k)
    pb.register("Rounded", "npusim")(through_the_cpu)
    pb.register_infer("Rounded")(lambda input, k: input)
    pb.register_backward("Rounded")(lambda grad, output, input, k: grad * k)
    return of("Rounded", 2.0)


@pytest.fixture
def in_numpy(declare):
    declare(OP.format("in_numpy", ""))
    pb.register("InNumpy", "cpu")(lambda op, input, k: torch.from_numpy(np.cumsum(input.numpy()) * np.float32(k)))

    @pb.register_infer("InNumpy")
    def infer(input, k):
        if input.rank != 1:
            raise pb.ArgumentValueError("input must be a vector")
        return input

    return of("InNumpy", 2.0)


@pytest.fixture
def scale_(declare):
    declare(OP.format("scale_in_place", ", inplace: input"))

    def scale(op, input, k):
        op.device.host_tensor(input).detach().numpy()[...] *= k
        return input

    for device in "cpu", "npusim":
        pb.register("ScaleInPlace", device)(scale)
    pb.register_infer("ScaleInPlace")(lambda input, k: input)
    pb.register_backward("ScaleInPlace")(lambda grad, output, input, k: grad * k)
    return of("ScaleInPlace", 2.0)


BUILT_IN = {
    "Pad": lambda a: pb.pad(a, ((1, 1),)),
    "Mul": lambda a: pb.mul(a, a),
    "Tile": lambda a: pb.tile(a, (2,)),
    "DynamicBroadcastTo": of("DynamicBroadcastTo", (2, 3)),
}


@each_tracer
@pytest.mark.parametrize("name", BUILT_IN)
def test_a_graph_of_a_built_in_op_runs_its_kernel(name, trace, npu):
    graph, y = trace(BUILT_IN[name], vector([1, 2, 3], npu)), vector([4, 5, 6], npu)
    assert graph(y).tolist() == BUILT_IN[name](y.cpu()).tolist()
    assert (name, "kernel") in routes(lambda: graph(y))


@each_tracer
def test_a_graph_does_not_keep_the_values_that_a_built_in_op_read(trace):

    def grouped(ends):
        rows = (ends * 0 + 1)[:1, None].float()  # so that all the tensors come from the input
        given = (rows * torch.arange(8.0).reshape(4, 2),), (rows * torch.arange(12.0).reshape(2, 2, 3),)
        return pb.OpRunner("GroupedMatmul")(*given, group_list=ends, split_item=3, group_type=0)[0]

    assert torch.equal(trace(grouped, torch.tensor([1, 4]))(torch.tensor([3, 4])), grouped(torch.tensor([3, 4])))


@pytest.mark.parametrize("trace", [TRACERS["make_fx"], TRACERS["jit.trace"]])
@pytest.mark.parametrize(
    "call",
    [lambda a: pb.pad(a, ((1, 1), (2, 2))), lambda a: pb.tile(a, (2, 1)), lambda a: pb.mul(a, a.double())],
    ids=["Pad", "Tile", "Mul"],
)
def test_a_graph_of_a_large_call_holds_for_other_strides(call, trace):
    x, column_major = torch.rand(1100, 1000), torch.rand(1000, 1100).t()
    assert torch.equal(trace(call, x)(column_major), call(column_major))


@pytest.mark.parametrize("constant", [lambda w: pb.pad(w, ((1, 1), (2, 2))), lambda w: pb.tile(w, (2, 1))])
def test_linearize_beside_a_large_call(constant):
    w, tangent = torch.rand(1100, 1000), torch.rand(5)
    _, derivative = torch.func.linearize(lambda a: a * constant(w)[3, :5], torch.ones(5))
    assert torch.equal(derivative(tangent), constant(w)[3, :5] * tangent)


@pytest.mark.parametrize("name", ["Mul", "SiLUGrad"])
def test_linearize_beside_a_kernel(name, opaque):
    pb.register(name, "npusim")(through_the_cpu)
    op, y, tangent = pb.OpRunner(name), vector([4, 5, 6], opaque), vector([1, 2, 3], opaque)
    _, derivative = torch.func.linearize(lambda a: a * op(y, y), torch.ones_like(y))
    assert derivative(tangent).tolist() == (op(y.cpu(), y.cpu()) * tangent.cpu()).tolist()


@each_tracer
@pytest.mark.parametrize("example_needs_grad", [False, True])
def test_a_graph_keeps_the_kernel_and_the_backward(rounded, trace, example_needs_grad, device):
    graph = trace(rounded, vector([1, 2, 3], device, requires_grad=example_needs_grad))
    y = vector([4.2, 5.2, 6.7], device, requires_grad=True)
    graph(y).sum().backward()
    assert graph(y).tolist() == [8, 10, 14] and y.grad.tolist() == [2, 2, 2]
    with pb.profile() as profile:
        graph(y)
    assert ("Rounded", device, "kernel") in [(event.op, event.device, event.route) for event in profile.events]


@each_tracer
@pytest.mark.parametrize("has_rule", [False, True])
def test_a_graph_keeps_a_kernel_that_has_no_backward(declare, trace, has_rule, npu):
    declare(OP.format("power", ""))
    pb.register("Power", "cpu")(lambda op, input, k: input**k)
    pb.register("Power", "npusim")(through_the_cpu)
    if has_rule:
        pb.register_infer("Power")(lambda input, k: input)
    graph = trace(of("Power", 2.0), vector([1, 2], npu, requires_grad=True))
    y = vector([3, 4], npu, requires_grad=True)
    graph(y).sum().backward()
    assert y.grad.tolist() == [6, 8] and ("Power", "kernel") in routes(lambda: graph(y))


@each_tracer
def test_a_graph_keeps_the_backward_of_an_op_without_a_rule(declare, trace):
    if trace is compiled and torch.__version__ < "2.11":
        pytest.skip("this torch breaks the graph there")
    declare(OP.format("snap", ""))
    pb.register("Snap", "cpu")(lambda op, input, k: input.round())
    pb.register_backward("Snap")(lambda grad, output, input, k: grad * k)
    y = vector([3, 4], requires_grad=True)
    trace(of("Snap", 2.0), vector([1, 2]))(y).sum().backward()
    assert y.grad.tolist() == [2, 2]


@each_tracer
def test_a_function_in_numpy_is_one_node(in_numpy, trace):
    graph = trace(in_numpy, vector([1, 2, 3]))
    assert graph(vector([4, 5, 6])).tolist() == [8, 18, 30]
    if isinstance(graph, torch.fx.GraphModule):
        calls = [node.target for node in graph.graph.nodes if node.op == "call_function"]
        assert calls == [torch.ops.pyboost.InNumpy.default]


@each_tracer
def test_a_graph_keeps_a_write(scale_, trace, device):
    graph, y = trace(lambda x: scale_(x) + 1, vector([1, 2], device)), vector([3, 4], device)
    assert graph(y).tolist() == [7, 9] and y.tolist() == [6, 8]
    graph, y = trace(lambda x: scale_(x * 1), vector([1, 2], device)), vector([3, 4], device, requires_grad=True)
    graph(y).sum().backward()
    assert y.grad.tolist() == [2, 2]


@each_tracer
def test_a_traced_op_follows_autocast(declare, trace):
    declare(OP.format("gram", ""))
    pb.register("Gram", "cpu")(lambda op, input, k: input @ input)
    pb.register_infer("Gram")(lambda input, k: input)
    with torch.autocast("cpu", torch.bfloat16):
        gram, x = of("Gram", 1.0), torch.full((2, 2), 1.01)
        assert torch.equal(trace(lambda x: gram(x).float(), x)(x), gram(x).float())


@pytest.mark.parametrize("has_rule", [False, True])
def test_an_op_with_only_a_kernel_runs_in_compiled_code(declare, has_rule, npu):
    declare(OP.format("lone", ""))
    pb.register("Lone", "npusim")(lambda op, input, k: torch.from_numpy(input.cpu().numpy() * np.float32(k)).to(npu))
    if has_rule:
        pb.register_infer("Lone")(lambda input, k: input)
    lone = of("Lone", 2.0)
    torch.compiler.reset()
    assert (
        torch.compile(lambda x: lone(x + 1) + 1, backend="aot_eager", fullgraph=has_rule)(vector([1], npu)).item() == 5
    )


@pytest.mark.sweep
def test_the_default_compiler_and_a_saved_export_keep_a_node(rounded, tmp_path):
    x = torch.rand(3, 4).t().requires_grad_()
    torch.export.save(torch.export.export(Wrapped(rounded), (x,)), tmp_path / "model.pt2")
    for graph in (
        torch.compile(lambda x: rounded(x), fullgraph=True),
        torch.export.load(tmp_path / "model.pt2").module(),
    ):
        assert torch.equal(graph(x), x.round() * 2) and torch.autograd.grad(graph(x).sum(), x)[0].unique() == 2


def test_export_keeps_the_sizes_of_a_node_dynamic(rounded):
    sizes = {0: torch.export.Dim("rows"), 1: torch.export.Dim("columns")}
    exported = torch.export.export(Wrapped(rounded), (torch.ones(3, 4),), dynamic_shapes=[sizes])
    assert exported.module()(torch.ones(9, 2)).tolist() == [[2, 2]] * 9


@pytest.mark.parametrize("derivative", DERIVATIVES.values(), ids=DERIVATIVES)
@pytest.mark.parametrize("way", ["runner", "torch op", "in place"])
def test_transforms_use_the_kernel_and_the_backward(rounded, scale_, derivative, way, device):
    function = {
        "runner": rounded,
        "torch op": lambda x: torch.ops.pyboost.Rounded(x, 2.0),
        "in place": lambda x: scale_(x * 1),
    }[way]
    if way == "in place" and derivative is DERIVATIVES["functionalize"]:  # torch has no derivative for its copy
        assert torch.func.functionalize(function)(vector([1, 2], device)).tolist() == [2, 4]
        return
    assert derivative(function, torch.rand(2, 3).to(device)).tolist() == [[2, 2, 2]] * 2
    with pb.profile() as profile:
        derivative(function, torch.rand(2, 3).to(device))
    assert {event.device for event in profile.events if event.op in ("Rounded", "ScaleInPlace")} == {device}


@pytest.mark.parametrize("outer", [torch.func.jacfwd, torch.func.jacrev])
@pytest.mark.parametrize("inner", [torch.func.jacfwd, torch.func.jacrev])
def test_second_derivatives(declare, outer, inner):
    declare(OP.format("power", ""))
    pb.register("Power", "cpu")(lambda op, input, k: input.detach() ** k)
    pb.register_backward("Power")(lambda grad, output, input, k: grad * k * output / input)
    assert outer(inner(total(of("Power", 3.0))))(vector([1, 2])).tolist() == [[6, 0], [0, 12]]


@pytest.mark.parametrize("has_backward", [False, True])
def test_vmap_keeps_its_rules_for_random_numbers_and_empty_batches(declare, has_backward):
    declare(OP.format("noise", ""))
    pb.register("Noise", "cpu")(lambda op, input, k: input + torch.rand(2))
    pb.register_infer("Noise")(lambda input, k: input)
    if has_backward:
        pb.register_backward("Noise")(lambda grad, output, input, k: grad)
    noise, x = of("Noise", 1.0), torch.zeros(3, 2)
    assert [len(torch.vmap(noise, randomness=how)(x).unique(dim=0)) for how in ("same", "different")] == [1, 3]
    assert torch.vmap(noise, randomness="different")(x[:0]).shape == (0, 2)
    with pytest.raises(RuntimeError, match="random"):
        torch.vmap(noise)(x)


@pytest.mark.parametrize("noisy", [False, True])
def test_vmap_neither_takes_back_nor_blames_the_draws_of_another_thread(declare, noisy):
    def function(op, input, k):
        drawn.append(other_thread.submit(lambda: torch.rand(1, dtype=torch.float64).item()).result())
        return input + (torch.rand(2) if noisy else k)

    declare(OP.format("shifted", ""))
    pb.register("Shifted", "cpu")(function)
    pb.register_backward("Shifted")(lambda grad, output, input, k: grad)
    shifted, x, drawn = of("Shifted", 1.0), torch.zeros(3, 2), []
    with ThreadPoolExecutor(1) as other_thread:
        assert len(torch.vmap(shifted, randomness="same")(x).unique(dim=0)) == 1
        with pytest.raises(RuntimeError, match="random") if noisy else contextlib.nullcontext():
            torch.vmap(shifted)(x)
    assert len(set(drawn)) == len(drawn) >= 6


@pytest.mark.parametrize("mode", [lambda: FlopCounterMode(display=False), forward_ad.dual_level])
def test_a_mode_that_only_watches_changes_no_route(declare, in_numpy, mode, npu):
    declare(OP.format("dropped", ""))
    pb.register("Dropped", "cpu")(lambda op, input, k: torch.dropout(input, k, True))
    pb.register_infer("Dropped")(lambda input, k: input)
    x, on_device = torch.ones(32, requires_grad=True), vector([1, 2], npu)
    with mode():
        assert routes(lambda: in_numpy(on_device)) == [("InNumpy", "fallback")]
        (y := of("Dropped", 0.5)(x)).sum().backward()
    assert torch.equal(x.grad, y)


@pytest.mark.parametrize("how", [torch.vmap, lambda f: compiled(f, None)])
def test_a_function_that_writes_keeps_its_shared_arguments(declare, how):
    declare("twice: {args: {a: {dtype: tensor}, b: {dtype: tensor}}, returns: {y: {dtype: tensor, inplace: a}}}")
    pb.register("Twice", "cpu")(lambda op, a, b: a.add_(1).add_(b.clone()))
    pb.register_infer("Twice")(lambda a, b: a)
    op = pb.OpRunner("Twice")
    assert how(lambda x: op(x, x.view(x.shape)))(torch.ones(1, 2)).tolist() == [[4, 4]]


def test_a_backward_is_kept_beside_a_number_or_else_refused(declare):
    declare("counted: {args: {x: {dtype: tensor}}, returns: {y: {dtype: tensor}, n: {dtype: int}}}")
    pb.register("Counted", "cpu")(lambda op, x: (x.round(), 1))
    pb.register_backward("Counted")(lambda grad, output, x: grad[0] * 2)
    op = pb.OpRunner("Counted")

    def first(x):
        return op(x)[0]

    for function in make_fx(first)(torch.ones(1, 2)), torch.vmap(first):
        assert backward_through(function, torch.ones(1, 2)).tolist() == [[2, 2]]
    with pytest.raises(pb.Unsupported, match=r"^Counted: .*would lose its backward"):
        torch.jit.trace(first, torch.ones(2))


def test_a_jit_graph_outlives_its_op(declare):
    declare(OP.format("outlived", ""))
    pb.register("Outlived", "cpu")(lambda op, input, k: input * k)
    pb.register_infer("Outlived")(lambda input, k: input)
    graph = torch.jit.trace(of("Outlived", 2.0), torch.ones(1))
    declare("outlived: {args: {x: {dtype: tensor}}, returns: {y: {dtype: tensor}}}", replace=True)
    assert graph(torch.ones(1)).item() == 2


@pytest.mark.parametrize(("name", "default"), [("Ellipsis", "1.0"), ("tiny", "1.0e-310")])
def test_an_op_loads_whatever_torchs_parser_thinks_of_it(declare, name, default):
    declare(f"odd: {{args: {{{name}: {{dtype: float, default: {default}}}}}, returns: {{y: {{dtype: float}}}}}}")
    pb.register("Odd", "cpu")(lambda op, value: value)
    assert pb.OpRunner("Odd")() == float(default)


def test_vmap_calls_a_function_in_numpy_for_each_member(in_numpy):
    assert torch.vmap(in_numpy, 1)(torch.ones(3, 2)).tolist() == [[2, 4, 6]] * 2


def test_on_meta_the_rule_answers(in_numpy):
    result = in_numpy(torch.empty(5, dtype=torch.half, device="meta"))
    assert (result.shape, result.dtype, result.device.type) == ((5,), torch.half, "meta")
    with pytest.raises(pb.ArgumentValueError, match=r"^InNumpy: input must be a vector"):
        in_numpy(torch.empty(5, 2, device="meta"))


def test_opcheck_passes_on_users_ops(rounded, in_numpy, scale_):
    torch.library.opcheck(torch.ops.pyboost.Rounded.default, (torch.rand(3, 2).t().requires_grad_(), 2.0))
    torch.library.opcheck(torch.ops.pyboost.InNumpy.default, (torch.rand(3), 2.0))
    torch.library.opcheck(torch.ops.pyboost.ScaleInPlace.default, (torch.rand(3), 2.0))


def test_a_torch_op_follows_its_op(declare, rounded):
    x = vector([1.2])
    pb.register("Rounded", "cpu")(lambda op, input, k: input.ceil() * k)
    assert torch.ops.pyboost.Rounded(x, 2.0).item() == 4
    declare("rounded: {args: {a: {dtype: tensor}}, returns: {b: {dtype: tensor}}}", replace=True)
    pb.register("Rounded", "cpu")(lambda op, a: a.floor())
    assert torch.ops.pyboost.Rounded(x).item() == 1


def test_defaults_are_text_in_a_torch_schema(declare):
    declare(r"""
        labelled:
          args:
            x: {dtype: tensor}
            label: {dtype: str, default: "'a\", int evil=1) -> ()'"}
            scale: {dtype: float, default: 1e-5}
            sizes: {dtype: "tuple[int]", default: "(1, -2)"}
          returns: {y: {dtype: tensor}}
    """)
    schema = torch.ops.pyboost.Labelled.default._schema
    assert [(a.name, a.default_value) for a in schema.arguments[1:]] == [
        ("label", None),
        ("scale", 1e-5),
        ("sizes", [1, -2]),
    ]


DEFAULTS = {
    "tensor": ["None"],
    "int": ["-3", "None", str(2**63 - 1)],
    "float": ["1", "-1e30", "inf", "None"],
    "bool": ["True", "None"],
    "str": ["''", "é", "None"],
    "number": ["True", "2", "-0.5", "1j", "None"],
    "TypeId": ["float16", "None"],
    "Device": ["cpu", "None"],
    **{f"tuple[{item}]": ["()", "None"] for item in ("tensor", "int", "float", "bool", "str", "number", "tuple[int]")},
}


@pytest.mark.parametrize(("kind", "default"), [(kind, each) for kind in DEFAULTS for each in DEFAULTS[kind]])
def test_every_type_and_default_reaches_the_function(declare, kind, default):
    declare(f"""
        typed:
          args: {{x: {{dtype: tensor}}, value: {{dtype: "{kind}", default: "{default}"}}}}
          args_signature: {{rw_write: "{"value" if "tensor" in kind else "x"}"}}
          returns: {{y: {{dtype: tensor}}}}
    """)
    seen = []
    pb.register("Typed", "cpu")(lambda op, x, value: seen.append(value) or x)
    pb.OpRunner("Typed")(torch.ones(1))
    torch.ops.pyboost.Typed(torch.ones(1), seen[0])
    assert seen[0] == seen[1] and type(seen[0]) is type(seen[1])


def test_a_graph_refuses_a_kernel_that_it_cannot_hold(declare, npu):
    declare("odd: {args: {x: {dtype: tensor}, anything: {dtype: tuple}}, returns: {y: {dtype: tensor}}}")
    pb.register("Odd", "npusim")(lambda op, x, anything: x.clone())
    assert not hasattr(torch.ops.pyboost, "Odd")
    with pytest.raises(pb.Unsupported, match=r"^Odd: a graph cannot hold it"):
        make_fx(of("Odd", ()))(torch.ones(1, device=npu))
