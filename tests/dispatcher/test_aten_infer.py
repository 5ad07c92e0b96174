"""`op.infer` of an ATen op says what the CPU would do."""

import threading
import warnings

import pytest
import torch
from torch import float16, float64, int64

import pyboost as pb
from pyboost.dispatcher.decompose import aten_infer
from pyboost.dispatcher.draws import drawing_from
from pyboost.dispatcher.tensors import map_tensors, tensors_in


def ones(*shape, dtype=torch.float32):
    return torch.ones(shape, dtype=dtype)


def as_specs(args):
    return map_tensors(lambda t: pb.TensorSpec(t.shape, t.dtype, strides=t.stride()), args)


CHANNELS_LAST = ones(2, 3, 9, 8).contiguous(memory_format=torch.channels_last)
NORM = (ones(4, 3, 2, dtype=float16), *[ones(3, dtype=float16)] * 4)
WRONG = [
    ("mm", ones(2, 3), ones(3, 2, dtype=float64)),
    ("mm", ones(2, 3), ones(2, 3)),
    ("bmm", ones(1, 2, 2, dtype=torch.bool), ones(1, 2, 2, dtype=torch.bool)),
    ("silu", ones(2, dtype=int64)),
    ("index_select", ones(3), 0, ones(2)),
    ("index_select", ones(3), 1, ones(2, dtype=int64)),
    ("_softmax", ones(3), 2, False),
    ("_softmax", ones(3, dtype=int64), 0, False),
    ("cumsum", ones(3), -2),
    ("neg", ones(2, dtype=torch.bool)),
    ("bitwise_not", ones(2, dtype=float16)),
    ("bitwise_and.Tensor", ones(2), ones(2)),
    ("add_.Tensor", ones(2, dtype=int64), ones(2)),
    ("max", ones(0)),
    ("index_add", ones(3, 4), 0, ones(2, dtype=int64), ones(2, 5)),
    ("convolution", ones(1, 2, 9), ones(3, 2, 4, dtype=float64), None, [1], [0], [1], False, [0], 1),
]
RIGHT = [
    ("native_batch_norm", *NORM, True, 0.1, 1e-5),
    ("native_batch_norm", *NORM, False, 0.1, 1e-5),
    ("native_layer_norm", ones(2, 30, dtype=float16), [30], None, None, 1e-5),
    ("relu", ones(20, 30).t()),
    ("add.Tensor", ones(1, 4).expand(5, 4), ones(4, 5).t()),
    ("mul.Tensor", CHANNELS_LAST, 2.5),
    ("convolution", CHANNELS_LAST, ones(6, 1, 4, 4), None, [2, 2], [0, 0], [1, 1], False, [0, 0], 3),
    ("cat", [CHANNELS_LAST, CHANNELS_LAST], 1),
    ("div.Tensor_mode", ones(3, dtype=int64), ones(3, dtype=int64)),
    ("embedding", ones(1, 4), torch.zeros(7, dtype=torch.int32)),
    ("linalg_cholesky_ex", torch.eye(3)),
    ("linalg_cholesky", torch.eye(3)),
    ("remainder.Tensor", ones(3, dtype=int64), ones(3, dtype=int64)),
    ("topk", ones(50), 20),
]


@pytest.mark.parametrize("call", WRONG, ids=lambda call: call[0])
def test_what_the_cpu_refuses_is_refused(call, npu):
    op, args = pb.OpRunner(f"aten::{call[0]}"), call[1:]
    with pytest.raises((RuntimeError, IndexError)):
        op(*args)
    for given in args, as_specs(args), map_tensors(lambda tensor: tensor.to(npu), args):
        with pytest.raises(pb.PyboostError, match=f"^{op.name}: ") as caught:
            op.infer(*given)
        assert not isinstance(caught.value, pb.Unsupported)


@pytest.mark.parametrize("call", RIGHT, ids=lambda call: call[0])
def test_results_have_the_cpus_shapes_dtypes_and_strides(call):
    op, args = pb.OpRunner(f"aten::{call[0]}"), call[1:]
    options = {"rounding_mode": "floor"} if "mode" in op.name else {}
    expected = [
        (t.shape, t.dtype, t.stride()) for t in tensors_in([op(*map_tensors(torch.Tensor.detach, args), **options)])
    ]
    for given in args, as_specs(args):
        specs = op.infer(*given, **options)
        specs = specs if isinstance(specs, tuple) else [specs]
        assert [(spec.shape, spec.dtype, spec.strides) for spec in specs] == expected
        assert all(op.empty(spec).is_contiguous() for spec in specs)


def test_asking_costs_no_memory_and_no_random_numbers():
    huge, state = pb.TensorSpec((1 << 20, 1 << 20), torch.float32), torch.get_rng_state()
    assert pb.OpRunner("aten::mm").infer(huge, huge) == huge
    assert pb.OpRunner("aten::native_dropout").infer(huge, 0.5, True)[1].dtype == torch.bool
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    "call",
    [
        ("leaky_relu", 0.25),
        ("bernoulli_.float", 0.25),
        ("poisson",),
        ("native_dropout", 0.5, True),
        ("rand_like",),
    ],
    ids=str,
)
def test_asking_leaves_other_threads_their_random_numbers_and_warnings(call, monkeypatch):
    like, drawn = aten_infer.laid_out_as, []

    def meanwhile():
        drawn.append(torch.rand(1, dtype=float64).item())
        warnings.warn("another thread's", stacklevel=1)

    def interrupted(operand, device, shape=None):
        if device == "cpu":
            warnings.warn("the trial's", stacklevel=1)
            (thread := threading.Thread(target=meanwhile)).start()
            thread.join()
        return like(operand, device, shape)

    monkeypatch.setattr(aten_infer, "laid_out_as", interrupted)
    monkeypatch.setattr(aten_infer, "_answers", {})
    torch.manual_seed(0)
    with pytest.warns(UserWarning, match="another") as caught:
        pb.OpRunner(f"aten::{call[0]}").infer(ones(3), *call[1:])
        meanwhile()
    assert [str(warning.message) for warning in caught] == ["another thread's"] * 2
    torch.manual_seed(0)
    assert drawn == [torch.rand(1, dtype=float64).item() for _ in range(2)]


def test_a_device_may_have_a_small_float_that_the_cpu_lacks():
    op, x = pb.OpRunner("aten::avg_pool3d"), ones(1, 2, 2, 2, dtype=float16)
    with pytest.raises(NotImplementedError):
        op(x, [1, 1, 1])
    assert op.infer(x, [1, 1, 1]).dtype == float16


@torch.library.custom_op("pyboost_tests::noisy", mutates_args=())
def noisy(x: torch.Tensor) -> torch.Tensor:
    return x + torch.rand_like(x)


@pytest.mark.parametrize(
    "draw",
    [
        lambda x: torch.randn(9, device=x.device),
        lambda x: torch.randint_like(x, 1000),
        lambda x: torch.randperm(9, device=x.device),
        lambda x: torch.native_dropout(x, 0.5, True)[0],
        lambda x: torch.nn.functional.rrelu(-x, training=True),
        lambda x: x.clone().random_(5, 1000),
        lambda x: noisy(x.cpu()),
    ],
)
def test_a_thread_can_draw_from_a_generator_of_its_own(draw, device):
    x = torch.ones(40, device=device)
    torch.manual_seed(3)
    expected, state, own = draw(x), torch.get_rng_state(), torch.Generator().manual_seed(3)
    assert torch.equal(drawing_from(lambda: own, lambda: draw(x)), expected)
    assert torch.equal(torch.get_rng_state(), state)
