import concurrent.futures
import pickle
import sys
from typing import Optional

import numpy as np
import pytest
import torch
from torch import Tensor

import pyboost as pb

EVERY_KIND = """
    every_kind:
      args:
        count: {dtype: int}
        scale: {dtype: float}
        flag: {dtype: bool}
        label: {dtype: str}
        value: {dtype: number}
        sizes: {dtype: "tuple[int]"}
        indexing: {dtype: int, arg_handler: str_to_enum}
        dtype: {dtype: TypeId, default: None}
      returns: {output: {dtype: tuple}}
"""
PLAIN = (3, 0.1, True, "a", 2j, (1, 2), 1, torch.float32)
BOXED = (
    *(pb.Int64Imm(3), pb.FP32Imm(0.1), pb.BoolImm(True), pb.StringImm("a"), pb.Scalar(2j)),
    *(pb.ValueTuple([pb.Int64Imm(1), 2]), pb.Int64Imm(1), pb.Int64Imm(43)),
)


def plain(op, a: int, b: float, c: bool, d: str, e: complex, f: tuple[int, ...], g: int, h: torch.dtype | None):
    return a, b, c, d, e, f, g, h


def boxed(
    op: pb.OpRunner,
    a: pb.Int64Imm,
    b: "pb.FP32Imm",
    c: pb.BoolImm,
    d: pb.StringImm,
    e: pb.Scalar,
    f: pb.ValueTuple,
    g: pb.Int64Imm,
    h: Optional[pb.Int64Imm],  # noqa: UP045
):
    return a, b, c, d, e, f, g, h


@pytest.mark.parametrize(("function", "expected"), [(plain, PLAIN), (boxed, BOXED)])
def test_arguments_arrive_as_annotated(declare, function, expected):
    declare(EVERY_KIND)
    pb.register("EveryKind", device="cpu")(function)
    op = pb.OpRunner("EveryKind")
    assert op(*PLAIN) == op(*BOXED) == expected
    assert op(*PLAIN[:-2], "xy") == (*expected[:-1], None)


def test_a_call_takes_the_overload_of_its_own_form(declare):
    declare(EVERY_KIND)
    for function in (plain, boxed):
        pb.register("EveryKind", device="cpu")(function)
    op = pb.OpRunner("EveryKind")
    assert (op(*PLAIN), op(*BOXED)) == (PLAIN, BOXED)


def test_a_runner_can_be_pickled():
    assert pickle.loads(pickle.dumps(pb.OpRunner("Tile")))(torch.ones(1), 2).tolist() == [1, 1]


def test_boxes_are_immutable_values():
    assert pickle.loads(pickle.dumps(BOXED)) == BOXED and len({*BOXED, *BOXED}) == len(BOXED)
    assert pb.FP32Imm(0.1).value == 0.1 and pb.Int64Imm(1) != pb.Scalar(1)
    with pytest.raises(AttributeError):
        BOXED[0].value = 4


def too_few(op, input): ...
def no_runner(input, dims): ...
def swapped(op, dims, input): ...
def wrong_box(op, input: Tensor, dims: pb.Int64Imm): ...
def needs_keyword(op, input, dims, *, extra): ...


@pytest.mark.parametrize("function", [too_few, no_runner, swapped, wrong_box, needs_keyword])
def test_a_signature_that_does_not_fit_is_refused(function):
    with pytest.raises(TypeError, match=rf"^Tile: {function.__name__}\(\)"):
        pb.register("Tile", device="cpu")(function)
    assert pb.tile(torch.ones(1), 2).tolist() == [1, 1]


def test_the_key_added_loads_and_has_no_effect(declare):
    declare(
        "grown: {args: {x: {dtype: tensor}, k: {dtype: int, default: 2, added: on}}, returns: {y: {dtype: tensor}}}"
    )
    with pytest.raises(TypeError, match=r"must take \(op, x, k\)"):
        pb.register("Grown", "cpu")(lambda op, x: x)
    pb.register("Grown", "cpu")(lambda op, x, k: x * k)
    assert pb.OpRunner("Grown")(torch.ones(1)).item() == 2


def test_registration_checks_its_own_arguments():
    with pytest.raises(LookupError, match="did you mean 'Tile'"):
        pb.register("tile", device="cpu")
    with pytest.raises(TypeError, match="Tile: dtypes must be a list"):
        pb.register("Tile", device="cpu", dtypes=["float32"])
    with pytest.raises(TypeError, match=r"Tile: too_few\(\) must take \(grad, output, input, dims\)"):
        pb.register_backward("Tile")(too_few)


def test_a_later_kernel_wins_for_its_dtypes_only():
    pb.register("Tile", device="cpu", dtypes=[torch.int8])(lambda op, input, dims: "mine")
    assert pb.tile(torch.ones(1, dtype=torch.int8), 2) == "mine"
    assert pb.tile(torch.ones(1), 2).tolist() == [1, 1]


def test_a_kernels_own_exception_is_left_alone():
    class Mine(ValueError):
        pass

    @pb.register("Tile", device="cpu")
    def tile(op, input, dims):
        raise Mine("as it was")

    with pytest.raises(Mine, match=r"^as it was$"):
        pb.tile(torch.ones(1), 2)


AXPY = """
    axpy:
      args: {x: {dtype: tensor}, a: {dtype: float}, y: {dtype: tensor, default: None}}
      returns: {output: {dtype: tensor}}
"""


@pytest.fixture
def axpy(declare):
    """A new op whose npusim kernel autograd cannot see into."""
    declare(AXPY)
    pb.register_infer("Axpy")(lambda x, a, y: x)

    @pb.register("Axpy", device="npusim")
    def kernel(op, x, a, y):
        out = op.empty(op.infer(x, a, y))
        view = op.device.host_tensor
        np.add(view(x).numpy() ** 2 * a, 0 if y is None else view(y).numpy(), out=view(out).numpy())
        return out

    return pb.OpRunner("Axpy")


def inputs(device):
    return [torch.randn(3, dtype=torch.float64).to(device).requires_grad_() for _ in range(2)]


def test_a_registered_backward_serves_every_device(axpy, device):
    pb.register("Axpy", "cpu")(lambda op, x, a, y: torch.from_numpy((x * x * a + (0 if y is None else y)).numpy()))
    pb.register_backward("Axpy")(lambda grad, output, x, a, y: (grad * 2 * a * x, grad))
    assert torch.autograd.gradgradcheck(lambda x, y: axpy(x, 3.0, y), inputs(device))
    assert torch.autograd.gradcheck(lambda x, y: axpy(x, 3.0, y) + axpy(y, 2.0), inputs(device))


def test_without_one_the_cpu_function_is_differentiated_in_plain_sight(axpy, npu):
    pb.register("Axpy", "cpu")(lambda op, x, a, y: x * x * a + y)
    with pb.profile() as profile:
        assert torch.autograd.gradcheck(lambda x, y: axpy(x, 3.0, y) + axpy(x, 2.0, x), inputs(npu))
        assert torch.autograd.gradgradcheck(lambda x, y: axpy(x, 3.0, y), inputs(npu))
    routes = {(event.op, event.route) for event in profile.events if "Axpy" in event.op}
    assert routes == {("Axpy", "kernel"), ("Axpy.backward", "fallback")}


class Tagged(Tensor):
    pass


@pytest.mark.parametrize("registered_for", ["cpu", "*"])
@pytest.mark.parametrize(
    "wrap",
    [lambda f: f, lambda f: torch.compile(f, backend="aot_eager"), lambda f: lambda x: f(x.as_subclass(Tagged))],
    ids=["eager", "compiled", "subclass"],
)
def test_a_registered_backward_beats_the_functions_own_gradient(declare, registered_for, wrap, device):
    declare("snap: {args: {x: {dtype: tensor}}, returns: {y: {dtype: tensor}}}")
    pb.register("Snap", registered_for)(lambda op, x: x.round())
    pb.register_backward("Snap")(lambda grad, output, x: grad)
    op, x = pb.OpRunner("Snap"), torch.ones(2, device=device, requires_grad=True)
    wrap(lambda v: op(v))(x).sum().backward()
    assert x.grad.tolist() == [1, 1]


def test_a_kernels_output_may_be_changed_in_place(npu):
    x = torch.ones(2, device=npu, requires_grad=True)
    pb.OpRunner("Cast")(x, torch.half).mul_(3).sum().backward()
    assert x.grad.tolist() == [3, 3]


def test_the_function_for_all_devices_takes_what_a_kernel_does_not(npu):
    pb.register("Reshape", "npusim", dtypes=[torch.half])(lambda op, input, shape: input.clone())
    assert pb.reshape(torch.ones(4, device=npu), (2, 2)).shape == (2, 2)


def test_with_neither_backward_raises(axpy, npu):
    output = axpy(inputs(npu)[0], 3.0)
    with pytest.raises(pb.PyboostError, match=r"Axpy: it has no gradient; add one with @pb.register_backward"):
        output.sum().backward()


def test_a_device_kernel_must_return_its_outputs_on_its_device(declare, npu):
    declare(AXPY)
    for function, message in [(lambda op, x, a, y: None, "must return 1"), (lambda op, x, a, y: x.cpu(), "on cpu")]:
        pb.register("Axpy", device="npusim")(function)
        with pytest.raises(pb.PyboostError, match=f"Axpy: its npusim kernel .*{message}"):
            pb.OpRunner("Axpy")(torch.ones(1, device=npu), 1.0)


def test_one_runner_serves_threads_and_nested_calls(declare, device):
    declare("depth: {args: {x: {dtype: tensor}, n: {dtype: int}}, returns: {y: {dtype: tensor}}}")
    pb.register("Depth", device=device)(lambda op, x, n: op(x, n - 1) + 1 if n else x)
    op = pb.OpRunner("Depth")
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda n: op(torch.zeros(1, device=device), n).item(), range(24))) == list(range(24))


def test_annotations_may_name_what_only_type_checkers_import(declare):
    declare("same: {args: {x: {dtype: tensor}, n: {dtype: int}}, returns: {y: {dtype: tensor}}}")
    scope, later = {}, "" if sys.version_info >= (3, 14) else "from __future__ import annotations\n"
    source = """
def rule(x: Spec, n: int) -> Spec: return x
def kernel(op: Runner, x: Tensor | None, n: Int64Imm) -> Result: return x * n.value
def odd(op, x: Array, n): return x"""
    exec(later + source, scope)
    pb.register_infer("Same")(scope["rule"])
    pb.register("Same", "cpu")(scope["kernel"])
    assert pb.OpRunner("Same")(torch.ones(1), 3).item() == 3
    with pytest.raises(pb.ArgumentTypeError, match=r"^Same: the annotation of x in odd\(\) cannot be resolved.*Array"):
        pb.register("Same", "cpu")(scope["odd"])
