"""The rules on the inputs that catch out the obvious ones. `test_sweeps.py` has the breadth."""

import copy
import math
from functools import partial

import primitive_kernels
import pytest
import torch
import torch.nn.functional as F
from torch import nn, tensor

import pyboost as pb
from pyboost.dispatcher.tensors import map_tensors, tensors_in

aten = torch.ops.aten

NAN, INF, BIG = math.nan, math.inf, 2**60
EDGES = tensor([NAN, INF, -INF, 0.0, -0.0, 1e-30, -1e-30, 3e38, -3e38, 0.5, -2.5, 4.0, 9.0, 88.8, -100.0])
# At NaN and -0 the rule gives what the CPU does for a short tensor. torch 2.16 gives that for a long one instead.
LOGIT_EDGES = EDGES if torch.__version__ < "2.16" else torch.cat([EDGES[1:4], EDGES[5:]])
TIES = tensor([[2.0, NAN, 1.0, 2.0, NAN], [3.0, 1.0, 3.0, 1.0, -INF]])
GRID = torch.arange(12.0).view(3, 4)
LABELS = [3, 3, 0, -1, 2]
PIXELS = tensor([0, 1, 2, 2]).view(1, 4, 1)


def nll_gradient(x, target, grad, weight=None, reduction="none"):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(F.nll_loss(x, target, weight, ignore_index=1, reduction=reduction), x, grad)


UNARY = """abs acos acosh asin asinh atan atanh ceil cosh erfc exp2 frac isnan log10 log2 neg reciprocal relu round
    rsqrt sigmoid sign signbit sinh trunc"""
BINARY = "copysign floor_divide fmax fmin ge hypot logaddexp minimum ne nextafter remainder xlogy"
CASES = {
    **{name: (getattr(torch, name), EDGES) for name in UNARY.split()},
    **{name: (getattr(torch, name), EDGES[:, None], EDGES[[0, 1, 2, 3, 4, 9, 10]]) for name in BINARY.split()},
    "counts and no inverse": (lambda x: aten._unique2(x, True, False, True), GRID % 3),
    "runs along a vector's axis": (lambda x: aten.unique_consecutive(x, False, False, 0), GRID[0] // 2),
    "a fractional threshold for integers": (lambda x: aten.threshold_backward(x, x, -1.5), GRID.long() - 3),
    "variance far from zero": (lambda x: (x.var(), x.std()), tensor([1e6, 1e6 + 1, 1e6 + 2])),
    "variance near overflow": (torch.std, tensor([3e30, -3e30, 1e30])),
    "softmax of huge values": (lambda x: (x.softmax(-1), x.log_softmax(-1)), tensor([1e30, 1e30, -INF])),
    "a norm of NaN": (lambda x: F.layer_norm(x, [5]), TIES),
    "ties and NaN": (lambda x: (*x.max(1), *x.min(1), *x.sort(stable=True, descending=True), *x.cummax(1)), TIES),
    "pooling ties and NaN": (lambda x: F.max_pool2d(x[None], 2, 1, 1, return_indices=True), TIES),
    "large integers": (lambda n: (n // 7, n % -7, n.sum(), n.argmax(), n >> 3, n**2), tensor([BIG, BIG + 1, -BIG - 3])),
    "integer quotients": (lambda a, b: (a // b, a % b, a.clone().floor_divide_(b)), tensor([7, -7]), tensor([-2, 2])),
    "complex rotations": (lambda x: (z := torch.polar(x, x)) * z[0].conj() + z.addcmul(z, z, value=2.5), GRID / 4),
    "promotion": (lambda n, x: (n + x, n * 0.5, n / 2, n > 1.5, (n > 1) + (n > 0)), tensor([1, 2]).int(), tensor(0.5)),
    "a number beside 16 bits": (lambda x: (x * 65536, x - 1e-3, 1e-3 - x), tensor([1e-3, 0.25]).half()),
    "a long sum in 16 bits": (torch.sum, torch.ones(1000).bfloat16()),
    "empty tensors": (lambda x: (x + 1, x.sum(0), x.t() @ x, x.softmax(1), x.cumsum(0)), torch.ones(0, 3)),
    "indices": (lambda x, i: (x[i], x[:, i], x[i, i], x[x > 4], x.index_put((i,), x[0], True)), GRID, tensor([-1, 2])),
    "labels that end early": (F.multilabel_margin_loss, tensor([[0.1, 0.2, 0.4, 0.8]]), tensor([[3, 0, -1, 1]])),
    "repeated labels, and NaN": (partial(F.multilabel_margin_loss, reduction="none"), TIES, tensor([LABELS, [-1] * 5])),
    "one sample's labels": (partial(F.multilabel_margin_loss, reduction="none"), GRID[0], tensor([1, -1, 2, 0])),
    "one sample's class": (partial(F.multi_margin_loss, reduction="none"), GRID[0], tensor(1)),
    "weighted margins of NaN": (lambda x, i: F.multi_margin_loss(x, i, 2, 3, x[1].exp()), TIES, tensor([0, 3])),
    "a mean with an infinity": (lambda x: torch.var_mean(x, 1), tensor([[1, 2, INF], [1, INF, 2], [INF, 1, INF]])),
    "a weight norm beyond 16 bits": (lambda v: torch._weight_norm(v, v[:, :1] / 6e4), torch.full((2, 2), 6e4).half()),
    "smooth L1's gradient": (lambda x: aten.smooth_l1_loss_backward(x[-1], x, x[9:10], 2, 4.0), EDGES),
    "logit's gradient": (lambda x: [aten.logit_backward(x[-1:], x, eps) for eps in (None, 0.1)], LOGIT_EDGES),
    "a gradient at a rounded limit": (lambda x: aten.hardshrink_backward(x, x, 0.3), tensor([0.3, 1]).half()),
    "infinite gradients of some classes": (nll_gradient, GRID, tensor([3, 1, 0]), tensor([INF, INF, NAN])),
    "a class's gradient beyond 16 bits": (
        partial(nll_gradient, reduction="sum"),
        *(GRID.half(), tensor([3, 1, 0]), tensor(6e4).half(), tensor([2, 1, INF, 0.5]).half()),
    ),
    "a pixel's infinite gradient": (nll_gradient, GRID.view(1, 3, 4, 1), PIXELS, EDGES[:4].view(1, 4, 1)),
    "from the end": (lambda x, i: (x.index_fill(1, i, x[0, 1]), x.take(i)), GRID, tensor([-1, 2])),
    "one sample's infinite gradient": (partial(nll_gradient, reduction="mean"), GRID[0], tensor(2), tensor(INF)),
    "results that equal an input": (lambda x: (x.long().floor(), x.sum(()), x.flip([]), x.roll(0)), GRID[0]),
}


@pytest.mark.parametrize("name", CASES)
def test_it_stays_on_the_device_and_agrees_with_the_cpu(chip, name):
    function, *args = CASES[name]
    moved = map_tensors(lambda x: x.to(chip), args)
    with pb.fallback_policy("error"):
        found = function(*moved)
    for ours, theirs in zip(tensors_in([found]), tensors_in([function(*args)]), strict=True):
        tolerances = {"rtol": 1e-5, "atol": 1e-37} if theirs.dtype == torch.float32 else {}
        torch.testing.assert_close(ours.cpu(), theirs, equal_nan=True, **tolerances)
        assert all(ours.untyped_storage() is not x.untyped_storage() for x in moved)
    assert not primitive_kernels.launches[torch.float64]


@pytest.mark.parametrize("scales", [(1.2, 0.5), (0.5, 1.2), (1.2, 1.2), (2.1, 1.2)])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic", "bilinear antialias", "bicubic antialias", "nearest"])
def test_a_scale_that_is_rounded_away_is_treated_as_on_the_cpu(chip, mode, scales):
    def both_ways(x):
        y = F.interpolate(x.requires_grad_(), scale_factor=scales, mode=mode.split()[0], antialias=" " in mode)
        return y, torch.autograd.grad(y, x, y)

    x = torch.arange(16.0).view(1, 1, 4, 4)
    with pb.fallback_policy("error"):
        torch.testing.assert_close(both_ways(x.to(chip)), both_ways(x), check_device=False, rtol=1e-5, atol=1e-4)


def test_histc_counts_integers_as_it_does_on_a_gpu(chip):
    """Hugging Face's mixtures of experts count on that wherever the device is not the CPU."""
    experts = tensor([0, 3, 3, 1, 4, -1], dtype=torch.int32)
    with pb.fallback_policy("error"):
        counts = torch.histc(experts.to(chip), bins=4, min=0, max=3)
    assert counts.dtype == torch.int32 and counts.tolist() == torch.histc(experts.float(), 4, 0, 3).tolist()


NORMS = {
    "layer": lambda x: torch.native_layer_norm(x, [4], None, None, 1e-5),
    "group": lambda x: F.group_norm(x[None], 3),
    "batch, with gaps": lambda x: F.batch_norm(x.t()[::2], None, None, training=True),
}


@pytest.mark.parametrize("name", NORMS)
@pytest.mark.parametrize("size", [1e14, 1e20, 1e30, 3e37])
def test_a_norm_handles_overflow_on_the_device(chip, name, size):
    x = torch.stack([(GRID[2] - 9) * 5 * size, torch.full((4,), size), GRID[0]])
    with primitive_kernels.staying_on(chip, most_read=0):
        found = NORMS[name](moved := x.to(chip))
    expected = map_tensors(torch.Tensor.float, NORMS[name](x.double()))
    for ours, theirs in zip(tensors_in([found]), tensors_in([expected]), strict=True):
        torch.testing.assert_close(ours.cpu(), theirs, rtol=1e-5, atol=1e-37)
    assert torch.equal(moved.cpu(), x)


def test_a_batch_norm_overflows_where_the_cpus_does(chip):
    x = GRID * 1e30
    with primitive_kernels.staying_on(chip, most_read=0):
        found = F.batch_norm(x.to(chip), None, None, training=True)
    torch.testing.assert_close(found.cpu(), F.batch_norm(x, None, None, training=True))


def test_the_default_dtype_is_followed(chip):
    n = tensor([1, 3]).to(chip)
    assert (n / 3).dtype == torch.float32
    torch.set_default_dtype(torch.float64)
    try:
        assert (n / 3).tolist() == [1 / 3, 1]
    finally:
        torch.set_default_dtype(torch.float32)


WRONG = {
    "an index past its axis": lambda x, i: x[i * 0, i + 3],
    "a take past the end": lambda x, i: x.take(i + 11),
    "a fill past its axis": lambda x, i: x.index_fill_(0, i + 2, 1),
    "a negative gather": lambda x, i: x.gather(0, -i[None] - 1),
    "an embedding past its table": lambda x, i: F.embedding(i + 2, x),
    "a write past its axis": lambda x, i: x.index_put_((i + 2,), x.new_zeros(())),
    "a class past the last": lambda x, i: F.nll_loss(x[:2], i + 3),
    "a negative class": lambda x, i: F.nll_loss(x[:2], i - 1),
    "a label past the last": lambda x, i: F.multilabel_margin_loss(x[0, :2], i + 1),
    "too few classes": lambda x, i: F.multi_margin_loss(x, i),
    "a cat that would broadcast": lambda x, i: torch.cat([x, x[:1, :1]]),
    "shapes that do not broadcast": lambda x, i: x + x.t(),
    "a product of two dtypes": lambda x, i: x[:, :2] @ i,
    "an integer division by zero": lambda x, i: i // i,
    "a difference of bools": lambda x, i: i.bool() - i.bool(),
    "the largest of nothing": lambda x, i: x[:0].max(),
    "a probability above 1": lambda x, i: F.binary_cross_entropy(x, x),
    "negative weights": lambda x, i: torch.multinomial(-x, 1),
}


@pytest.mark.parametrize("fault", WRONG)
def test_a_wrong_call_raises_the_cpus_error_and_writes_nothing(chip, fault):
    with pytest.raises((RuntimeError, IndexError)) as on_cpu:
        WRONG[fault](GRID.clone(), tensor([0, 1]))
    x = GRID.to(chip)
    with pytest.raises(on_cpu.type) as on_chip, pb.fallback_policy("error"):
        WRONG[fault](x, tensor([0, 1]).to(chip))
    assert str(on_chip.value) == str(on_cpu.value) and torch.equal(x.cpu(), GRID)


DRAWS = {
    "rand": (lambda x: x.uniform_(2, 4), 3, 1 / 3),
    "randn": (lambda x: x.normal_(1, 2), 1, 4),
    "exponential": (lambda x: x.exponential_(2), 0.5, 0.25),
    "dropout": (lambda x: F.dropout(x.fill_(1), 0.2), 1, 0.25),
    "randint": (lambda x: torch.randint_like(x, 3, 7), 4.5, 1.25),
    "multinomial": (lambda x: torch.multinomial(tensor([1.0, 0.0, 3.0]).to(x.device), len(x), True), 1.5, 0.75),
}


@pytest.mark.parametrize("name", DRAWS)
def test_a_draw_has_its_distribution_and_follows_the_seed(chip, name):
    function, mean, variance = DRAWS[name]

    def draw():
        with pb.fallback_policy("error"):
            return function(torch.empty(20_000, device=chip)).cpu().double()

    torch.manual_seed(0)
    first, second = draw(), draw()
    assert [first.mean().item(), first.var().item()] == pytest.approx([mean, variance], rel=0.05)
    torch.manual_seed(0)
    assert torch.equal(draw(), first) and not torch.equal(second, first)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2))
        self.attention = nn.TransformerEncoderLayer(4, 2, 8, dropout=0, activation="gelu", batch_first=True)
        self.memory = nn.LSTM(4, 3, batch_first=True)

    def forward(self, x):
        return self.memory(self.attention(self.image(x).flatten(2).mT))[0][:, -1]


def test_a_model_trains_with_no_fallback_and_the_host_reads_only_scalars(chip):
    def step(model, x, labels):
        F.cross_entropy(model(x), labels).backward()
        torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, foreach=True).step()
        return [*model.state_dict().values(), *(parameter.grad for parameter in model.parameters())]

    torch.manual_seed(0)
    on_cpu = Net(), torch.randn(3, 1, 4, 4), tensor([0, 2, 1])
    on_chip = [copy.deepcopy(each).to(chip) for each in on_cpu]
    with primitive_kernels.staying_on(chip):
        found = step(*on_chip)
    torch.testing.assert_close(found, step(*on_cpu), check_device=False)


@pytest.mark.parametrize("options", [{}, {"norm_first": True, "activation": "gelu"}])
@torch.no_grad()
def test_torchs_fast_path_for_inference_stays_on_the_device(chip, options):
    def calls(layer, x, padding, causal):
        return [
            *(layer(x, *masks) for masks in [(), (causal,), (None, padding), (causal, padding)]),
            *layer.self_attn(x, x, x, padding, average_attn_weights=bool(options)),
        ]

    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True, **options).eval()
    on_cpu = layer, torch.randn(3, 3, 4), torch.eye(3).bool(), torch.ones(3, 3).triu(1).bool()
    with pb.fallback_policy("error"), pb.profile() as profile:
        found = calls(*[copy.deepcopy(each).to(chip) for each in on_cpu])
    fused = {"aten::_transformer_encoder_layer_fwd", "aten::_native_multi_head_attention"}
    assert fused <= {row.op for row in profile.rows()}
    torch.testing.assert_close(found, calls(*on_cpu), check_device=False, equal_nan=True)


@pytest.mark.parametrize("size", [1, 37, 400, 4096, 2 * 509])
def test_long_fourier_transforms(chip, size):
    x = torch.randn(2, size)
    with pb.fallback_policy("error"):
        spectrum = torch.fft.rfft(x.to(chip), norm="ortho")
        back = torch.fft.irfft(spectrum, size, norm="ortho")
    torch.testing.assert_close((spectrum.cpu(), back.cpu()), (torch.fft.rfft(x, norm="ortho"), x), rtol=0, atol=2e-5)


@pytest.mark.parametrize(("dtype", "rtol"), [(torch.float32, 2e-5), (torch.float64, 1e-12)])
def test_special_functions_over_their_range(chip, dtype, rtol):
    x, tails = torch.linspace(0.01, 60, 2001, dtype=dtype), torch.logspace(-35, -0.4, 200, dtype=dtype)
    special = torch.special

    def calls(x, tails):
        bessel = special.i0(x), special.i0e(x), special.i1(-x), special.i1e(x)
        return (
            *bessel,
            special.erfcx(x - 5),
            special.log_ndtr(3 - x),
            special.ndtri(tails),
            x.polygamma(2),
            x.polygamma(5),
        )

    with pb.fallback_policy("error"):
        found = calls(x.to(chip), tails.to(chip))
    exact = calls(x.double(), tails.double())
    torch.testing.assert_close(found, exact, rtol=rtol, atol=0, check_device=False, check_dtype=False)


def test_a_matrix_on_which_lapack_fails_is_left_to_it(chip):
    singular = torch.tensor([[1.0, 2, 3], [2, 4, 6], [3, 6, 9]], device=chip)
    for factorise in torch.linalg.inv, torch.linalg.cholesky:
        with pytest.raises(torch.linalg.LinAlgError):
            factorise(singular)
