"""`torch.compile` on a device with the primitives: with a compiler of its own, and without."""

import copy

import primitive_kernels
import pytest
import torch
import torch.nn.functional as F
from plain_kernels import through_the_cpu
from torch import nn

import pyboost as pb
from pyboost.dispatcher import plugins
from pyboost.testing import shadow


@pytest.fixture(autouse=True)
def fresh_compiler():
    yield
    torch.compiler.reset()


@pytest.fixture
def graphs(chip):
    """Those that the device was given. Its compiler follows the documented data, and never calls the graph."""
    seen, device = [], plugins.enabled["npusim"]
    device.compile = lambda graph: seen.append(graph) or (lambda *inputs: interpret(graph, inputs, chip))
    yield seen
    del device.compile


def interpret(graph, inputs, place):
    roots = {view.buffer: x for view, x in [*zip(graph.inputs, inputs, strict=False), *graph.constants.items()]}
    roots |= {view.buffer: torch.empty(view.shape, dtype=view.dtype, device=place) for view in graph.scratch}

    def real(arg):
        if hasattr(arg, "buffer"):
            root = roots[arg.buffer].detach()
            return root.as_strided(arg.shape, arg.strides, root.storage_offset() + arg.offset)
        return inputs[len(graph.inputs) + arg.index] if type(arg).__name__ == "Seed" else arg

    for launch in graph.launches:
        result = pb.OpRunner(launch.name)(*map(real, launch.args))
        roots |= {view.buffer: result for view in launch.results}
    return [roots[view.buffer] for view in graph.outputs]


def names(graph):
    return [launch.name for launch in graph.launches]


def same(function, compiled, place, *args):
    found = compiled(*[x.to(place) for x in args])
    torch.testing.assert_close(found, function(*args), check_device=False)


def gelu_softmax(x):
    return F.gelu(x).softmax(-1)


def test_the_compiler_gets_primitives_and_fused_ops_once(chip, graphs):
    pb.register("aten::_softmax", "npusim")(through_the_cpu)
    compiled = torch.compile(gelu_softmax)
    same(gelu_softmax, compiled, chip, torch.randn(2, 3))
    with pb.profile() as profile:  # That drops the routes.
        same(gelu_softmax, compiled, chip, torch.randn(2, 3))
    (graph,) = graphs
    assert set(names(graph)) - set(pb.PRIMITIVES) == {"aten::_softmax"} and "PrimErf(%" in str(graph)
    assert profile.events[-1].op == "compiled graph"
    pb.register("aten::gelu", "npusim")(lambda op, x, approximate: F.gelu(x.cpu()).to(chip))
    compiled(torch.randn(2, 3).to(chip))
    assert names(graphs[1]) == ["aten::gelu", "aten::_softmax"]


def test_an_op_that_falls_back_splits_the_graph_and_is_counted(chip, graphs):
    def function(x):
        return torch.special.airy_ai(x + 1).t() * x[0, 0]

    compiled, before = torch.compile(function), pb.fallback_counts().get("aten::special_airy_ai", 0)
    for _ in range(2):
        same(function, compiled, chip, torch.randn(2, 3))
    assert [*map(names, graphs)] == [["PrimAdd"], ["PrimMul"]]
    assert pb.fallback_counts()["aten::special_airy_ai"] == before + 2
    with pb.fallback_policy("error"), pytest.raises(NotImplementedError, match="airy_ai"):
        compiled(torch.ones(2, 3).to(chip))


@pytest.mark.sweep
@pytest.mark.parametrize("has_compiler", [False, True])
def test_a_model_trains_as_on_the_cpu(chip, request, has_compiler):
    def step(model, forward, ids):
        F.cross_entropy(forward(ids).flatten(1), ids[:, 0]).backward()
        return [*model.buffers(), *(parameter.grad for parameter in model.parameters())]

    graphs = request.getfixturevalue("graphs") if has_compiler else []
    model = nn.Sequential(nn.Embedding(5, 4), nn.Conv1d(3, 2, 2), nn.BatchNorm1d(2), nn.GELU(), nn.LayerNorm(3))
    moved = copy.deepcopy(model).to(chip)
    compiled = torch.compile(moved)
    for batch in 2, 2, 3, 4:  # The last two share a graph with a symbolic size.
        ids = torch.randint(5, (batch, 3))
        with pb.fallback_policy("error"):
            found = step(moved, compiled, ids.to(chip))
        torch.testing.assert_close(found, step(model, model, ids), check_device=False, rtol=1e-3, atol=1e-4)
    assert len(graphs) == 6 * has_compiler


def changes_its_input(x, y):
    x[0].add_(y[1])
    return x.t(), (y * 2)[1:], y


FUNCTIONS = {
    "writes and views": changes_its_input,
    "a size that depends on values": lambda x, y: (x + y)[x > 0].exp(),
    "the host": lambda x, y: (x.cpu().sin() * 2).to(x.device) + y * torch.tensor(3.0),
    "tables": lambda x, y: F.avg_pool1d(x, 2, 1) + torch.tensor([1.0, 2.0], device=x.device) + y[:, :2],
    "bits": lambda x, y: torch.copysign(x, y).view(torch.int32) >> 20,
    "complex numbers": lambda x, y: torch.complex(x, y) * torch.complex(y, x).conj(),
    "absolute offsets": lambda x, y: x.as_strided((2,), (1,), 1) + y[0, :2],
}


@pytest.mark.sweep
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_replayed_graph_does_as_eager_code_does(chip, name):
    compiled = torch.compile(FUNCTIONS[name])
    for _ in range(2):
        whole = torch.randn(4, 3)
        moved = whole.to(chip)
        found = compiled(moved[:2], (moved[2:] + 0).t().contiguous().t()), moved
        torch.testing.assert_close(found, (FUNCTIONS[name](whole[:2], whole[2:]), whole), check_device=False)


@pytest.mark.sweep
def test_a_graph_draws_anew_as_eager_code_does_and_checks_its_indices(chip, graphs):
    def function(ids):
        return F.dropout(F.embedding(ids, table))

    table, compiled, drawn = torch.ones(3, 32).to(chip), torch.compile(function), []
    for each in function, compiled:
        torch.manual_seed(0)
        drawn.append([each(torch.tensor([2]).to(chip)).tolist() for _ in range(2)])
    assert drawn[0] == drawn[1] and drawn[1][0] != drawn[1][1] and len(graphs) == 1
    with pytest.raises(IndexError, match=r"^aten::index_select: it needs indices from 0 to 2"):
        compiled(torch.tensor([3]).to(chip))


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["aten::_softmax", "PrimErf"])
def test_a_kernel_may_refuse_inside_a_graph(chip, name):
    @pb.register(name, "npusim")
    def refuse(op, *args):
        raise pb.Unsupported("not this time")

    before = pb.fallback_counts().get("aten::gelu", 0)
    same(gelu_softmax, torch.compile(gelu_softmax), chip, torch.randn(2, 3))
    assert pb.fallback_counts().get("aten::gelu", 0) == before + (name == "PrimErf")


@pytest.mark.sweep
def test_shadow_mode_sees_the_kernels_of_a_graph(chip, graphs):
    with shadow() as tally:
        torch.compile(gelu_softmax)(torch.randn(2, 3).to(chip))
    assert tally.compared["PrimErf"] == 1 and not graphs


@pytest.mark.sweep
@pytest.mark.parametrize("compiled", [None, lambda x: x, lambda x: [x[0]], lambda x: [x.cpu()]])
def test_a_compiler_that_returns_the_wrong_thing_is_told_so(chip, graphs, compiled):
    plugins.enabled["npusim"].compile = lambda graph: compiled
    with pytest.raises(pb.PyboostError, match=r"npusim.compile.* must return"):
        torch.compile(gelu_softmax)(torch.randn(2, 3).to(chip))


@pytest.mark.sweep
def test_a_compiler_may_refuse_a_graph(chip, graphs):
    def refuse(graph):
        raise pb.Unsupported("too small")

    plugins.enabled["npusim"].compile = refuse
    same(gelu_softmax, torch.compile(gelu_softmax), chip, torch.randn(2, 3))
    assert primitive_kernels.launches["PrimErf"] == 1


@pytest.mark.sweep
@pytest.mark.parametrize("trains", [False, True])
def test_a_kernel_for_a_composite_op_stays_whole(chip, graphs, trains):
    def function(x, weight):
        heads = F.linear(F.layer_norm(x, [4]), weight).view(1, 3, 2, 2).transpose(1, 2)
        return F.scaled_dot_product_attention(heads, heads, heads, is_causal=True).transpose(1, 2).reshape(3, 4)

    def run(function, place):
        inputs = [tensor.detach().to(place).requires_grad_(trains) for tensor in given]
        return (out := function(*inputs)), torch.autograd.grad(out, inputs, out) if trains else ()

    def refuse(op, *args):
        raise pb.Unsupported("not this time")

    given, fused = [torch.randn(3, 4), torch.randn(4, 4)], ["aten::linear", "aten::scaled_dot_product_attention"]
    for name in fused:
        pb.register(name, "npusim")(through_the_cpu)
    pb.register("aten::layer_norm", "npusim")(refuse)
    plugins.enabled["npusim"].compile = lambda graph: graphs.append(graph) or graph
    with pb.fallback_policy("error"):
        found = run(torch.compile(function), chip)
    torch.testing.assert_close(found, run(function, "cpu"), check_device=False, rtol=1e-4, atol=1e-4)
    assert [name for name in names(graphs[0]) if name not in pb.PRIMITIVES] == ["aten::layer_norm", *fused]


def test_a_graph_of_the_accelerators_is_refused_with_advice(chip):
    with pytest.raises(pb.Unsupported, match=r"npusim cannot capture .* torch.compile"):
        torch.accelerator.Graph()
