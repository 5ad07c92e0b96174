"""What is registered for an op of torch.ops.pyboost holds for its OpRunner and its public function."""

import gc

import pytest
import torch
from cores import calls, core
from plain_kernels import routes, through_the_cpu
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode
from tracers import OP, backward_through, each_tracer, of, total, vector

import pyboost as pb

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")

ONES = torch.ones(2)


@pytest.fixture
def library(restored_registry):
    with torch.library._scoped_library("pyboost", "FRAGMENT") as library:
        yield library


@pytest.fixture(params=["user's", "built-in"])
def double(request, declare):
    """The name of a torch op, and a function that doubles its argument with the op."""
    if request.param == "built-in":
        return "pyboost::Mul.Tensor_Scalar", lambda x: pb.mul(x, 2.0)
    declare(OP.format("scale", ""))
    pb.register("Scale", "cpu")(lambda op, input, k: input * k)
    return "pyboost::Scale", of("Scale", 2.0)


@pytest.mark.parametrize("is_warm", [False, True])
def test_an_autocast_rule(double, library, is_warm, device):
    if device != "cpu" and torch.__version__ < "2.11":
        pytest.skip("this torch takes no such rule")
    (name, call), x = double, vector([1, 2], device)
    assert not is_warm or call(x).tolist() == [2, 4]
    torch.library.register_autocast(name, device, torch.bfloat16, lib=library)
    assert call(x).dtype == torch.float32
    with torch.autocast(device):
        assert call(x).dtype == torch.vmap(call)(x).dtype == torch.bfloat16
        assert torch.func.grad(total(call))(x).tolist() == backward_through(call, x).tolist() == [2, 2]


def test_a_backward_gets_the_arguments_as_the_rule_cast_them(declare, library):
    declare(OP.format("gram", ""))
    pb.register("Gram", "cpu")(lambda op, input, k: input @ input)
    pb.register_backward("Gram")(lambda grad, output, input, k: grad @ input.t() + input.t() @ grad)
    torch.library.register_autocast("pyboost::Gram", "cpu", torch.bfloat16, lib=library)
    with torch.autocast("cpu"):
        y = of("Gram", 0.0)(x := torch.ones(2, 2, requires_grad=True))
    assert y.dtype == torch.bfloat16 and torch.autograd.grad(y.sum(), x)[0].tolist() == [[4, 4]] * 2


def test_an_autograd_formula(double, library, device):
    name, call = double
    torch.library.register_autograd(name, lambda ctx, grad: (grad * 7, None), lib=library)
    for function in call, torch.vmap(call):
        assert backward_through(function, vector([1, 2], device)).tolist() == [7, 7]
    with pytest.raises(pb.Unsupported, match="cannot use a formula"):
        torch.func.grad(total(call))(vector([1, 2], device))


@each_tracer
def test_a_graph_keeps_a_kernel_and_a_formula(double, library, trace):
    name, call = double
    torch.library.register_kernel(name, "cpu", lambda x, k: x * 5, lib=library)
    torch.library.register_autograd(name, lambda ctx, grad: (grad * 7, None), lib=library)
    graph = trace(call, vector([1, 2]))
    assert graph(vector([3, 4])).tolist() == [15, 20] and backward_through(graph, vector([3, 4])).tolist() == [7, 7]


@pytest.mark.parametrize("key", ["CPU", "PrivateUse1", "CompositeExplicitAutograd"])
def test_a_kernel_holds_until_it_is_removed(double, key, npu):
    (name, call), x = double, vector([1, 2], npu if key == "PrivateUse1" else "cpu")
    assert call(x).tolist() == [2, 4]
    with torch.library._scoped_library("pyboost", "IMPL") as library:
        library.impl(name, lambda x, k: x * 5, key)
        assert call(x).tolist() == torch.vmap(call)(x).tolist() == [5, 10]
        assert torch.func.grad(total(call))(x).tolist() == backward_through(call, x.clone()).tolist() == [5, 5]
    assert call(x).tolist() == [2, 4] and backward_through(call, x).tolist() == [2, 2]


def test_a_kernel_outlives_an_earlier_library_that_had_its_key(double, library):
    name, call = double
    with torch.library._scoped_library("pyboost", "IMPL") as earlier:
        earlier.impl(name, lambda x, k: x * 3, "CPU")
    library.impl(name, lambda x, k: x * 5, "CPU")
    del earlier
    gc.collect()
    assert call(ONES).tolist() == torch.vmap(call)(ONES).tolist() == [5, 5]


def test_compiled_code_notices_a_kernel(double, library):
    name, call = double
    torch.compiler.reset()
    compiled = torch.compile(call, backend="aot_eager")
    assert compiled(ONES).tolist() == [2, 2]
    torch.library.register_kernel(name, "cpu", lambda x, k: x * 5, lib=library)
    assert compiled(ONES).tolist() == [5, 5]


def test_a_kernel_may_come_first_and_be_the_only_one(declare, library):
    library.impl("Early", lambda x, k: x * k, "CPU")
    declare(OP.format("early", ""))
    assert of("Early", 3.0)(ONES).tolist() == backward_through(of("Early", 3.0), ONES.clone()).tolist() == [3, 3]


def test_a_fake_kernel_gives_the_shape_and_the_strides(declare, library):
    declare(OP.format("flip", ""))
    pb.register("Flip", "cpu")(lambda op, input, k: torch.from_numpy(input.numpy().copy().T))
    torch.library.register_fake("pyboost::Flip", lambda x, k: x.clone().t(), lib=library, allow_override=True)
    flip, x = of("Flip", 0.0), torch.rand(2, 3)
    assert flip(x.to("meta")).shape == (3, 2)
    torch.compiler.reset()
    assert torch.equal(torch.compile(lambda x: flip(x).t().view(6), backend="aot_eager", fullgraph=True)(x), x.view(6))


def test_a_vmap_rule(double, library):
    name, call = double
    torch.library.register_vmap(name, lambda info, dims, x, k: (call(x) + 1, dims[0]), lib=library)
    assert call(ONES).tolist() == [2, 2] and torch.vmap(call)(ONES).tolist() == [3, 3]
    assert torch.vmap(torch.vmap(call))(ONES[None]).tolist() == [[4, 4]]
    assert [each.tolist() for each in torch.vmap(torch.func.grad_and_value(call))(ONES)] == [[2, 2], [3, 3]]


def test_a_rule_for_a_mode_or_a_subclass(double, library):
    class Mode(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            return func(*args, **kwargs or {})

    name, call = double
    for kind in Mode, TwoTensor:
        torch.library.register_torch_dispatch(name, kind, lambda *given: ONES * 9, lib=library)
    with Mode():
        assert call(ONES).tolist() == call(vector([1, 2], requires_grad=True)).tolist() == [9, 9]
    assert call(TwoTensor(ONES, ONES)).tolist() == [9, 9] and call(ONES).tolist() == [2, 2]


def test_all_else_stays_as_it_was(library, npu):
    for name in "Reshape", "Mul", "InplaceCopy":
        torch.library.register_autocast(f"pyboost::{name}", "cpu", torch.bfloat16, lib=library)
    pb.register("Mul", "npusim")(through_the_cpu)
    x = torch.ones(2, 3)
    pb.reshape(x, (6,)).zero_()
    assert not x.any() and pb.mul(x.t(), x.t()).stride() == (1, 3) and pb.copy_(x, x + 1) is x
    assert ("Mul", "kernel") in routes(lambda: pb.mul(ONES.to(npu), ONES.to(npu)))
    assert backward_through(lambda x: pb.mul(x, x), vector([1, 2], npu)).tolist() == [2, 4]
    with pytest.raises(pb.ArgumentValueError, match=r"^Reshape: shape is \(5,\)"):
        pb.reshape(x, (5,))
    assert core is None or len(calls(lambda: pb.tile(x, (2, 2)))) == 1
