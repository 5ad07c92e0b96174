"""A rule's memory follows its data, and an indexed write costs what it touches."""

import primitive_kernels
import pytest
import torch
import torch.nn.functional as F
from peaks import measured, most_for, on
from torch import nn

import pyboost as pb
from pyboost.dispatcher import plugins
from pyboost.dispatcher.decompose import pieces
from pyboost.dispatcher.tensors import map_tensors, tensors_in

MIB = 1 << 20
attention = F.scaled_dot_product_attention


def with_gradients(function, *args):
    args = map_tensors(lambda x: x.detach().requires_grad_(x.is_floating_point()), args)
    out = tensors_in([function(*args)])[0]
    slopes = torch.linspace(-1, 1, out.numel()).view(out.shape).to(out)
    return out, *torch.autograd.grad(out, [x for x in tensors_in(args) if x.requires_grad], slopes)


def made(*shapes):
    torch.manual_seed(0)
    return [torch.randn(shape) for shape in shapes]


def transposed_heads(*args, **options):
    return attention(*[x.transpose(1, 2) for x in args], **options)


HEADS = [(2, 4, 9, 3), (2, 4, 7, 3), (2, 4, 7, 5)]
IMAGE = 2, 4, 9, 8
IN_PIECES = {
    "attention": (attention, *HEADS),
    "causal attention": (lambda *qkv: attention(*qkv, is_causal=True), *HEADS),
    "causal attention of few queries": (lambda *qkv: attention(*qkv, is_causal=True), (2, 5, 3), (2, 9, 3), (2, 9, 3)),
    "attention with a bias": (attention, *HEADS, (4, 9, 7)),
    "a mask of keys": (lambda *a: attention(*a[:3], a[3] > -1) + a[3].sum(), *HEADS, (2, 1, 1, 7)),
    "grouped queries": (lambda *qkv: attention(*qkv, enable_gqa=True, scale=2), (2, 4, 9, 3), *[(2, 2, 7, 3)] * 2),
    "shared keys": (attention, (2, 4, 9, 3), *[(1, 4, 7, 3)] * 2),
    "heads inside": (transposed_heads, *[(2, 9, 2, 4)] * 3),
    "convolution": (lambda *a: F.conv2d(*a, stride=(2, 1), padding=1, dilation=(1, 2)), IMAGE, (3, 4, 3, 2), (3,)),
    "grouped convolution": (lambda *a: F.conv2d(*a, groups=2), IMAGE, (6, 2, 2, 3)),
    "transposed convolution": (lambda *a: F.conv_transpose2d(*a, stride=2, padding=1, groups=2), IMAGE, (4, 3, 3, 2)),
    "convolution of volumes": (F.conv3d, (1, 2, 4, 5, 6), (2, 2, 2, 2, 2)),
    "max pooling": (lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True), IMAGE),
    "adaptive max pooling": (lambda x: F.adaptive_max_pool3d(x, (2, 4, 3)), IMAGE),
    "average pooling": (lambda x: F.avg_pool2d(x, 3, 1, 1), IMAGE),
    "resizing": (lambda x: F.interpolate(x, (5, 11), mode="bicubic"), IMAGE),
    "distances": (lambda x, y: torch.cdist(x, y, 1), (2, 5, 6), (1, 4, 6)),
}


@pytest.fixture
def cramped(monkeypatch):
    monkeypatch.setattr(pieces, "ROOM", 40)


@pytest.mark.parametrize("name", IN_PIECES)
def test_pieces_give_the_cpus_results_and_gradients(chip, cramped, name):
    function, *shapes = IN_PIECES[name]
    expected = with_gradients(function, *(args := made(*shapes)))
    with pb.fallback_policy("error"):
        found = with_gradients(function, *on(chip, args))
    torch.testing.assert_close(found, expected, check_device=False, rtol=1e-4, atol=1e-4)
    assert found[0].stride() == expected[0].stride()


@torch.no_grad()
def test_other_ops_in_pieces(chip, cramped):
    def run(layer, x, weight):
        padding = (torch.arange(9) > 6).expand(2, 9).to(x.device)
        return (
            layer(x, src_key_padding_mask=padding),
            layer.self_attn(x, x, x, average_attn_weights=False),
            F.pdist(x[0]),
            F.linear(x.bfloat16(), weight.bfloat16()),
            torch._int_mm((x.flatten(0, 1) * 30).char(), (weight.t() * 30).char()),
            torch._weight_int8pack_mm(x[0], (weight * 30).char(), weight[:, 0].contiguous()),
        )

    args, layer = made((2, 9, 16), (64, 16)), nn.TransformerEncoderLayer(16, 2, 8, batch_first=True).eval()
    expected = run(layer, *args)
    with pb.fallback_policy("error"):
        found = run(layer.to(chip), *on(chip, args))
    torch.testing.assert_close(found, expected, check_device=False, rtol=1e-2, atol=1e-4)


def test_the_backward_pass_of_attention_draws_the_same_dropout(chip, cramped):
    query, key, value = on(chip, [*made((2, 9, 3), (2, 7, 3)), torch.eye(7).repeat(2, 1, 1)])
    weights = attention(query, key, value.requires_grad_(), dropout_p=0.5)
    weights.sum().backward()
    assert 0.2 < (weights == 0).float().mean() < 0.8
    torch.testing.assert_close(value.grad[..., 0], weights.sum(1))


LARGE = {
    "causal attention": (lambda *qkv: attention(*qkv, is_causal=True), *[(1, 4, 2000, 32)] * 3),
    "31x31 depthwise convolution": (lambda *a: F.conv2d(*a, padding=15, groups=8), (1, 8, 120, 128), (8, 1, 31, 31)),
    "wide max pooling": (lambda x: F.max_pool2d(x, 7, 1, 3), (2, 16, 112, 112)),
    "distances": (lambda x, y: torch.cdist(x, y, 1), (600, 128), (300, 128)),
}
REAL = {
    "long attention": (lambda *qkv: attention(*qkv, is_causal=True), *[(1, 2, 8192, 64)] * 3),
    "3x3 convolution": (lambda *a: F.conv2d(*a, padding=1), (2, 64, 224, 224), (64, 64, 3, 3)),
    "7x7 depthwise convolution": (lambda *a: F.conv2d(*a, padding=3, groups=96), (8, 96, 56, 56), (96, 1, 7, 7)),
    "upward convolution": (lambda *a: F.conv_transpose2d(*a, stride=2), (4, 64, 64, 64), (64, 64, 4, 4)),
    "ResNet's pooling": (lambda x: F.max_pool2d(x, 3, 2, 1), (16, 64, 112, 112)),
    "wide average": (lambda x: F.avg_pool2d(x, 31, 1, 15), (2, 3, 512, 512)),
    "antialiasing": (lambda x: F.interpolate(x, (224, 224), mode="bicubic", antialias=True), (2, 3, 1080, 1920)),
}


@pytest.mark.sweep
@pytest.mark.parametrize("name", [*LARGE, *[pytest.param(name, marks=pytest.mark.long) for name in REAL]])
def test_memory_follows_the_data(chip, name):
    function, *shapes = (LARGE | REAL)[name]
    args = on(chip, made(*shapes))
    for run in function, lambda *args: with_gradients(function, *args):
        with pb.fallback_policy("error"):
            results, rise = measured(run, *args)
        given, returned = (sum(x.nbytes for x in tensors_in([each])) for each in (args, results))
        assert given + rise <= most_for(given + returned, scale=1)


@pytest.mark.sweep
def test_attention_is_linear_on_a_device_with_no_primitives(npu):
    function, *shapes = LARGE["causal attention"]
    found, rise = measured(with_gradients, function, *on(npu, args := made(*shapes)))
    assert rise < 64 * MIB
    torch.testing.assert_close(found, with_gradients(function, *args), check_device=False, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("size", [1024, 5003])
def test_topk_of_a_long_row_sorts_little_of_it(chip, size):
    x = made((4, size))[0].mul(3).round()
    x[1, [5, -1]], x[2, -3:], x[3] = torch.nan, 99, 0
    with pb.fallback_policy("error"):
        (values, places), rise = measured(torch.topk, x.to(chip), 7)
    torch.testing.assert_close((values.cpu(), x.gather(1, places.cpu())), (x.topk(7).values,) * 2, equal_nan=True)
    assert all(len(set(row)) == 7 for row in places.tolist())
    assert rise < 4 * x.nbytes // 2


def test_only_a_rule_that_would_take_too_much_is_run_in_blocks(chip, monkeypatch):
    monkeypatch.setattr(pieces, "ROOM", 1000)
    x = made((200, 200))[0].abs()
    calls = {"exp": torch.exp, "lgamma": torch.lgamma, "var": torch.var, "mode": lambda x: x.mode(0).values}
    for name, call in calls.items():
        primitive_kernels.launches.clear()
        with pb.fallback_policy("error"):
            found, rise = measured(call, x.to(chip))
        torch.testing.assert_close(found.cpu(), call(x), rtol=1e-4, atol=1e-4)
        assert rise <= 3 * (x.nbytes + found.nbytes)
        assert name != "exp" or primitive_kernels.launches["PrimExp"] == 1


@pytest.mark.sweep
def test_compiled_attention_is_linear_in_inference(chip):
    function = LARGE["causal attention"][0]
    compiled = torch.compile(lambda *qkv: function(*qkv).transpose(1, 2).flatten(2) + 1)
    for length in 2000, 2100, 8:
        args = made(*[(1, 4, length, 32)] * 3)
        found, rise = measured(compiled, *on(chip, args))
        assert rise < 32 * MIB
        torch.testing.assert_close(found.cpu(), function(*args).transpose(1, 2).flatten(2) + 1)


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["causal attention", "attention with a bias", "grouped queries", "heads inside"])
def test_compiled_attention_in_pieces_gives_the_cpus_gradients(chip, cramped, name):
    function, *shapes = IN_PIECES[name]
    compiled = torch.compile(lambda *args: function(*args) * 2)
    for seed in range(3):
        args = [x + seed for x in made(*shapes)]
        with pb.fallback_policy("error"):
            found = with_gradients(compiled, *on(chip, args))
        expected = with_gradients(lambda *args: function(*args) * 2, *args)
        torch.testing.assert_close(found, expected, check_device=False, rtol=1e-3, atol=1e-3)


@pytest.mark.sweep
def test_compiled_attention_is_linear_in_training(chip):
    def attend(x):
        return attention(x, x.detach(), x, is_causal=True).transpose(1, 2).flatten(2) + 1

    compiled = torch.compile(attend)
    for length in 2000, 2100, 8, 2100:
        (x,) = made((1, 4, length, 32))
        found, rise = measured(with_gradients, compiled, x.to(chip))
        assert rise < 48 * MIB
        torch.testing.assert_close(found, with_gradients(attend, x), check_device=False, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("shapes", [[(1, 50, 3), (4, 50, 3)], [(4, 1, 3), (1, 50, 3)], [(4, 50, 3), (4, 1, 3)]])
def test_blocks_follow_broadcasting(chip, cramped, monkeypatch, shapes):
    monkeypatch.setattr(pieces, "fits", lambda *_: False)
    args = made(*shapes)
    for call in torch.linalg.cross, torch.hypot:
        with pb.fallback_policy("error"):
            torch.testing.assert_close(call(*on(chip, args)).cpu(), call(*args))


AT = torch.tensor([7, 49_999, 7])
SMALL_WRITES = {
    "index_copy_": lambda x, at, part: x.index_copy_(1, at[:2], part[:, :2]),
    "index_add_": lambda x, at, part: x.index_add_(1, at, part, alpha=2),
    "index_fill_": lambda x, at, part: x.index_fill_(1, -at, 3),
    "index_reduce_": lambda x, at, part: x.index_reduce_(1, at, part, "mean", include_self=False),
    "scatter_": lambda x, at, part: x.scatter_(1, at.expand(2, 3), 1.5),
    "scatter_add_": lambda x, at, part: x.scatter_add_(1, at.expand(4, 3), part),
    "scatter_reduce_": lambda x, at, part: x.scatter_reduce_(1, at.expand(4, 3), part, "amin"),
    "put_": lambda x, at, part: x.t().put_(at, part[0], accumulate=True),
    "index_put_": lambda x, at, part: x.t().index_put_((at, at % 4), part[0], accumulate=True),
    "index_put_ around an axis": lambda x, at, part: x.view(4, 5, -1).__setitem__((at % 4, ..., at % 9), part[0, 0]),
    "take": lambda x, at, part: part[0].copy_(x.t().take(at)),
    "index": lambda x, at, part: part[0].copy_(x.t()[at, at % 4]),
}


@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", SMALL_WRITES)
def test_a_small_write_needs_little_memory(chip, name, dtype):
    x, part = (each.mul(4).round().to(dtype) for each in made((4, 50_000), (4, 3)))
    moved = on(chip, (x, AT, part))
    with pb.fallback_policy("error"):
        _, rise = measured(SMALL_WRITES[name], *moved)
    SMALL_WRITES[name](x, AT, part)
    assert rise < 4096
    torch.testing.assert_close(moved, (x, AT, part), check_device=False, rtol=0, atol=0)


def test_a_strided_transfer_moves_what_it_touches(chip, monkeypatch):
    (x,), device, sizes = made((1000, 500)), plugins.enabled[chip.type], []
    moved = x.to(chip)
    for name in "read", "write":
        method = getattr(device, name)
        monkeypatch.setattr(device, name, lambda *args, method=method: sizes.append(args[2].nbytes) or method(*args))
    moved[:, 3] = x[:, 3] = torch.arange(1000.0)
    assert torch.equal(moved[::999].cpu(), x[::999])
    assert sum(sizes) == 8000
    assert torch.equal(moved.cpu(), x)


def test_a_transfer_needs_no_kernel(opaque):
    (x,) = made((1000, 500))
    with pb.fallback_policy("error"):
        assert torch.equal(x.to(opaque)[:, 3].cpu(), x[:, 3])


IN_HALVES = {
    "linear": F.linear,
    "linear with a bias": lambda x, y: F.linear(x, y, y[:, 0]),
    "batches": lambda x, y: (x[None] @ y.t()[None], torch.baddbmm(y[:, 0], x[None], y.t()[None])),
    "arithmetic": lambda x, y: (x + y) * y - x / y,
    "functions": lambda x, y: x.exp().sqrt().tanh().floor(),
    "comparisons": lambda x, y: (x < y, x == y, x.maximum(y)),
    "reductions": lambda x, y: (x.sum(0), x.amax()),
}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", IN_HALVES)
def test_a_kernel_gets_16_bit_floats_only_if_it_names_them(chip, name, dtype):
    args = [x.to(dtype) for x in made((6, 40), (6, 40))]
    for dtypes in None, [dtype, torch.float32, torch.int64, torch.bool]:
        primitive_kernels.register("npusim", dtypes=dtypes)
        primitive_kernels.launches.clear()
        with pb.fallback_policy("error"):
            found = IN_HALVES[name](*on(chip, args))
        assert bool(primitive_kernels.launches[torch.float32]) == (dtypes is None)
        torch.testing.assert_close(found, IN_HALVES[name](*args), check_device=False, rtol=2e-2, atol=2e-2)


def test_a_weight_is_never_widened_whole(chip):
    x, weight = on(chip, [each.bfloat16() for each in made((1, 1024), (8192, 1024))])
    assert measured(F.linear, x, weight)[1] < weight.nbytes / 3
