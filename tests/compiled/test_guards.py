"""Each condition under which the core must not take a short cut. Every test holds in Python too."""

import contextlib
import functools
import warnings

import pytest
import torch
import torch.nn.functional as F
from cores import calls, in_python, needs_core
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import pyboost as pb

PAIRS = {
    "mul": (lambda x: pb.mul(x, x), lambda x: torch.mul(x, x)),
    "mul by a number": (lambda x: pb.mul(x, 3), lambda x: torch.mul(x, 3)),
    "pad": (lambda x: pb.pad(x, [(1, 2)], 5), lambda x: F.pad(x, (1, 2), value=5)),
    "tile": (lambda x: pb.tile(x, (2, 3)), lambda x: torch.tile(x, (2, 3))),
    "sum": (lambda x: pb.sum(x, 0), lambda x: torch.sum(x, 0)),
    "reshape": (lambda x: pb.reshape(x, (2, 2)), lambda x: torch.reshape(x, (2, 2))),
    "meshgrid": (lambda x: pb.meshgrid(x, x)[1], lambda x: torch.meshgrid(x, x, indexing="ij")[1]),
}
FACTORIES = {"empty": lambda x: pb.empty((4,)), "empty_like": pb.empty_like}
ALL = {name: ours for name, (ours, _) in PAIRS.items()} | FACTORIES


def each(*names):
    return pytest.mark.parametrize(("ours", "torchs"), [PAIRS[name] for name in names or PAIRS], ids=names or PAIRS)


every_op = pytest.mark.parametrize("ours", ALL.values(), ids=ALL)


def vector():
    return torch.tensor([1.0, -2.0, 3.0, 0.5])


@each()
def test_a_subclass_sees_the_call(ours, torchs):
    class Tagged(torch.Tensor):
        pass

    assert type(ours(vector().as_subclass(Tagged))) is Tagged


class Functions(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.seen.append(function)
        return function(*args, **kwargs or {})


class Ops(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.seen.append(function)
        return function(*args, **kwargs or {})


@every_op
@pytest.mark.parametrize("kind", [Functions, Ops])
def test_a_mode_sees_what_python_does(ours, kind):
    def seen():
        x, mode = vector(), kind()
        mode.seen = []
        with mode:
            ours(x)
        return mode.seen

    with in_python():
        expected = seen()
    assert expected and seen() == expected


def test_a_mode_sees_a_failed_call_once():
    x, y, mode = torch.ones(2), torch.ones(3), Ops()
    mode.seen = []
    with mode, pytest.raises(pb.ArgumentValueError):
        pb.mul(x, y)
    assert mode.seen.count(torch.ops.aten.mul.Tensor) == 1


def test_a_fake_mode_gets_a_fake_tensor():
    with FakeTensorMode():
        assert type(pb.empty((4,))).__name__ == "FakeTensor"


@each()
@pytest.mark.parametrize(
    "make",
    [
        lambda: torch._neg_view(vector()),
        lambda: (vector() * 1j).conj(),
        lambda: torch._efficientzerotensor(4),
        lambda: torch.nn.Parameter(vector(), requires_grad=False),
    ],
    ids=["negated", "conjugated", "zero", "parameter"],
)
def test_a_tensor_that_is_more_than_its_memory(ours, torchs, make):
    assert ours(make()).clone().tolist() == torchs(make()).clone().tolist()


@each("mul", "mul by a number")
def test_a_tensor_that_has_no_storage(ours, torchs):
    assert torch.equal(ours(vector().to_sparse()).to_dense(), torchs(vector()))


@each()
def test_vmap(ours, torchs):
    rows = torch.stack([vector(), -vector()])
    assert torch.equal(torch.vmap(ours)(rows), torch.vmap(torchs)(rows))


@each()
@pytest.mark.filterwarnings("ignore")
def test_a_jit_trace_replays(ours, torchs):
    assert torch.equal(torch.jit.trace(ours, vector())(-vector()), torchs(-vector()))


@each()
@pytest.mark.parametrize("made_in", [contextlib.nullcontext, torch.inference_mode])
@pytest.mark.parametrize(
    "used_in",
    [
        contextlib.nullcontext,
        torch.inference_mode,
        torch.no_grad,
        torch._C._AutoDispatchBelowADInplaceOrView,
        functools.partial(torch.autocast, "cpu"),
    ],
)
def test_a_result_is_labelled_as_torchs_is(ours, torchs, made_in, used_in):
    def outcome(function):
        with made_in():
            x = vector()
        with used_in():
            out = function(x)
        labels = out.tolist(), out.dtype, out.is_inference(), out._base is x
        if out.data_ptr() != x.data_ptr():
            return labels
        try:
            out[(0,) * out.dim()].mul_(torch.ones((), requires_grad=True))  # Some views refuse a write with a gradient.
        except RuntimeError as error:
            return labels, str(error)[:50]
        return labels, x.requires_grad

    assert outcome(ours) == outcome(torchs)


def test_the_profiler_sees_each_call():
    x = vector()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as trace:
        for name, ours in ALL.items():
            with torch.profiler.record_function(name):
                ours(x)
    assert {event.name for event in trace.events() if event.cpu_children} >= set(ALL)


@each()
def test_gradients(ours, torchs):
    def gradient(function):
        x = vector().requires_grad_()
        out = function(x)
        return out.grad_fn.name(), torch.autograd.grad(out.square().sum(), x)[0].tolist()

    assert gradient(ours) == gradient(torchs)


@each("mul", "mul by a number", "pad", "tile")
def test_what_autograd_does_around_an_op(ours, torchs):
    def outcome(function):
        x, packed = vector().requires_grad_(), []

        def pack(tensor):
            packed.append(tensor.tolist())
            if len(packed) == 1:
                packed.append(function(x + 1).tolist())
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
            out = function(x)
        (first,) = torch.autograd.grad(out.pow(3).sum(), x, create_graph=True)
        with torch.inference_mode(), torch.enable_grad():
            unrecorded = function(x)
        second = torch.autograd.grad(first.sum(), x)[0]
        return packed, out.tolist(), out._version, out._base, second.tolist(), unrecorded.requires_grad

    assert outcome(ours) == outcome(torchs)


def test_a_saved_factor_must_not_change_or_be_an_inference_tensor():
    x, y = vector().requires_grad_(), vector()
    out = pb.mul(x, y)
    y += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()
    with torch.inference_mode():
        y = vector()
    with pytest.raises(Exception, match="Inference tensors cannot be saved"):
        pb.mul(x, y)


def test_a_cast_that_autocast_keeps_has_torchs_gradient():
    def has_gradient(mm):
        weight = torch.ones(2, 2, requires_grad=True)
        with torch.autocast("cpu"):
            with torch.no_grad():
                mm(weight, weight)
            return mm(weight, weight).requires_grad

    assert has_gradient(pb.mm) == has_gradient(torch.mm)


@each()
def test_a_view_needs_a_gradient_once_its_base_does(ours, torchs):
    base = torch.zeros(6)
    view = base[1:5]
    base += torch.ones(6, requires_grad=True)
    assert ours(view).requires_grad


@each()
@pytest.mark.parametrize("through_base", [False, True])
def test_tangents_even_without_grad_mode(ours, torchs, through_base):
    def tangent(function):
        with forward_ad.dual_level(), torch.no_grad():
            x = forward_ad.make_dual(vector(), vector() + 1)
            if through_base:
                base = torch.zeros(4)
                x, dual = base[:], x
                base.copy_(dual)
            return forward_ad.unpack_dual(function(x)).tangent

    assert torch.equal(tangent(ours), tangent(torchs))


@pytest.mark.parametrize("left", [0, 8])
@pytest.mark.parametrize("name", ["mul", "mul by a number", "pad", "tile"])
def test_a_storage_that_is_too_small(name, left):
    x = vector()
    x.untyped_storage().resize_(left)
    with pytest.raises(pb.ArgumentValueError, match=f"input needs 16 bytes, but .* resized to {left}"):
        ALL[name](x)


@pytest.mark.parametrize(("cut", "needed"), [(slice(4, None), 32), (slice(None, None, 2), 28)], ids=["offset", "gaps"])
def test_a_view_that_reaches_past_a_storage_as_large_as_itself(cut, needed):
    x = torch.ones(8)[cut]
    x.untyped_storage().resize_(16)
    for call in ALL["mul by a number"], ALL["pad"], ALL["tile"], lambda x: pb.mul(vector(), x):
        with pytest.raises(pb.ArgumentValueError, match=f"needs {needed} bytes, but .* resized to 16"):
            call(x)


@pytest.mark.parametrize("ours", FACTORIES.values(), ids=FACTORIES)
def test_deterministic_mode_fills_new_memory(ours):
    torch._C._set_deterministic_algorithms(True)  # The public function imports the compiler.
    try:
        assert ours(vector()).isnan().all()
    finally:
        torch._C._set_deterministic_algorithms(False)


def test_empty_has_the_default_dtype_of_the_moment():
    torch.set_default_dtype(torch.float64)
    try:
        assert pb.empty(2).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    assert pb.empty(2).dtype == torch.float32


@each("reshape", "meshgrid")
@pytest.mark.parametrize("replay", [False, True])
def test_a_write_to_the_base_of_a_view(ours, torchs, replay):
    def outcome(function):
        base, weight = torch.ones(6), torch.full((6,), 2.0, requires_grad=True)
        with torch.autograd._force_original_view_tracking(replay):
            view = function(base[1:5])
            base.mul_(weight)
            node = view.grad_fn.name()
        return node, view._base is base, view._version, torch.autograd.grad(view.sum(), weight)[0].tolist()

    assert outcome(ours) == outcome(torchs)


def test_pad_keeps_a_contiguous_tensor_that_is_also_channels_last_so():
    x = torch.empty(2, 1, 3, 3, memory_format=torch.channels_last).fill_(1)
    ours, torchs = pb.pad(x, [(0, 0), (1, 1), (0, 0), (1, 0)]), F.pad(x, (1, 0, 0, 0, 1, 1))
    assert x.is_contiguous() and not torchs.is_contiguous()
    assert ours.stride() == torchs.stride() and torch.equal(ours, torchs)


@each("mul", "mul by a number", "pad")
def test_a_lazy_clone_is_read_without_being_copied(ours, torchs):
    x = torch._lazy_clone(original := vector())
    assert torch.equal(ours(x), torchs(original)) and torch._C._is_cow_tensor(x)


def test_a_warning_of_torchs_is_a_python_warning():
    torch.set_warn_always(True)
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            pb.OpRunner("Cast")(vector() * 1j, torch.float32)
    finally:
        torch.set_warn_always(False)
    assert ["imaginary" in str(warning.message) for warning in caught] == [True]


@pytest.mark.filterwarnings("ignore:(?s).*Overriding a previously registered kernel")
@pytest.mark.parametrize(
    ("name", "aten", "key"),
    [
        *(("mul", "mul.Tensor", key) for key in ("CPU", "AutogradCPU", "Autograd")),
        ("mul by a number", "mul.Tensor", "CPU"),
        ("pad", "constant_pad_nd", "CPU"),
        ("pad", "copy_", "CPU"),
        ("tile", "repeat", "CPU"),
        ("tile", "unfold", "CPU"),
        ("tile", "tile", "CompositeImplicitAutograd"),
        ("sum", "sum.dim_IntList", "AutogradCPU"),
        ("reshape", "view", "CPU"),
        ("reshape", "reshape", "AutogradCPU"),
        ("meshgrid", "meshgrid.indexing", "AutogradCPU"),
        ("empty", "empty.memory_format", "CPU"),
        ("empty_like", "empty_like", "CPU"),
    ],
)
def test_a_kernel_that_is_registered_over_torchs_own(name, aten, key):
    def kernel(*args, **kwargs):
        raise LookupError("the user's kernel")

    x = vector()
    before = calls(lambda: ALL[name](x))
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl(aten, kernel, key)
        with pytest.raises(Exception, match="the user's kernel"):
            ALL[name](x)
    assert calls(lambda: ALL[name](x)) == before


@needs_core
@pytest.mark.filterwarnings("ignore:(?s).*Overriding a previously registered kernel")
def test_the_direct_path_returns_with_torchs_kernel():
    x, seen = vector(), []
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("repeat", lambda *args: x, "CPU")
        assert pb.tile(x, (2,)).shape == x.shape
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("as_strided", lambda *args: seen.append(args), "CPU")  # torch's `repeat` would come to it.
        assert pb.tile(x, (2,)).tolist() == x.tolist() * 2 and not seen
