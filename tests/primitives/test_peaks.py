"""Calls whose arithmetic or indices dwarf their data: one long row, narrow dtypes, repeats and broadcasts.

As in the sweep, the tensors and the allowance are 64 times smaller than they would be.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from peaks import cramped, measured, most_for, on

import pyboost as pb
from pyboost.dispatcher.tensors import tensors_in

N = 1 << 19
aten = torch.ops.aten


def halves(*shape):
    return torch.randn(shape).bfloat16()


def octets(*shape, most=256):
    return torch.randint(most, shape, dtype=torch.uint8)


def places(most, *shape):
    return torch.randint(most, shape)


def bags(mode, indices, table):
    return F.embedding_bag(indices, table, mode=mode, padding_idx=3)


def gradient(function, x, *others):
    out = function(x := x.detach().requires_grad_(), *others)
    slopes = out.detach().relu()
    return *torch.autograd.grad(out, x, slopes), out, slopes


CALLS = {
    "median": lambda: (partial(torch.median, dim=0), halves(N)),
    "median of floats": lambda: (partial(torch.median, dim=0), torch.randn(N)),
    "median of two rows": lambda: (partial(torch.median, dim=1), octets(2, N)),
    "nanmedian": lambda: (partial(torch.nanmedian, dim=0), halves(N).log()),
    "median with NaN": lambda: (partial(torch.median, dim=0), halves(N).log()),
    "kthvalue": lambda: (lambda x: x.kthvalue(N // 5).values, halves(N).half()),
    "smallest few": lambda: (lambda x: x.topk(50, largest=False).values, halves(N)),
    "largest few": lambda: (lambda x: x.topk(N // 1024).values, halves(N)),
    "largest octets": lambda: (lambda x: x.topk(N // 1024).values, octets(N)),
    "largest many": lambda: (lambda x: x.topk(N // 50).values, halves(N)),
    "sort": lambda: (partial(torch.sort, descending=True, stable=True), octets(N)),
    "mode": lambda: (lambda x: x.mode().values, halves(N)),
    "mode of floats": lambda: (lambda x: x.mode().values, halves(N).float()),
    "unique": lambda: (partial(torch.unique, return_counts=True), octets(N)),
    "unique floats": lambda: (torch.unique, halves(N).float()),
    "unique with its inverse": lambda: (partial(torch.unique, return_inverse=True), halves(N)),
    "unique_consecutive": lambda: (torch.unique_consecutive, octets(N).sort().values),
    "isin of few": lambda: (torch.isin, octets(N), octets(40)),
    "isin of many": lambda: (torch.isin, torch.randn(N).round(decimals=3), torch.randn(999).round(decimals=3)),
    "bincount": lambda: (torch.bincount, octets(N)),
    "cumprod": lambda: (partial(torch.cumprod, dim=0), 1 + halves(N) * (torch.rand(N) < 1e-4) / 8),
    "cumsum": lambda: (partial(torch.cumsum, dim=0, dtype=torch.uint8), octets(N)),
    "logcumsumexp": lambda: (partial(torch.logcumsumexp, dim=0), torch.randn(N)),
    "softmax": lambda: (partial(torch.softmax, dim=0), halves(N)),
    "flip": lambda: (partial(torch.flip, dims=[0]), octets(N)),
    "arange": lambda: (lambda x: torch.arange(N, dtype=torch.bfloat16, device=x.device), octets(1)),
    "a mask": lambda: (lambda x, mask: x[mask], octets(512, 1024), torch.rand(512, 1024) < 0.9),
    "a masked write": lambda: (
        lambda x, m, v: x.index_put_((m,), v),
        octets(512, 1024),
        octets(512, 1024) > 9,
        octets(),
    ),
    "a write of masked columns": lambda: (
        lambda x, mask, values: aten.index_put(x, [None, mask], values),
        halves(2, N),
        torch.arange(N) % 4 > 0,
        halves(2, N // 4 * 3),
    ),
    "a sum by a grid of indices": lambda: (
        lambda x, i, j, value: x.index_put((i, j), value, accumulate=True),
        torch.zeros(99, 99),
        places(99, 1024, 1),
        places(99, 1024),
        torch.tensor(0.5),
    ),
    "gradient of a grid of indices": lambda: (
        partial(gradient, lambda x, i, j: x[i, j]),
        octets(199, 199, most=2).bfloat16(),  # The CPU's sums are then exact.
        places(199, 1024, 1),
        places(199, 1024),
    ),
    "repeats to fill": lambda: (lambda x, at: x.index_fill(1, at, 2), halves(512, 16), places(9, 1024)),
    "masked_scatter": lambda: (torch.masked_scatter, octets(N), octets(N) > 9, octets(N)),
    "a grid of indices": lambda: (lambda x, i, j: x[i, j], octets(99, 99), places(99, 1024, 1), places(99, 1024)),
    "indices around an axis": lambda: (lambda x, i: x[i, :, i], halves(9, 1024, 9), places(9, 512)),
    "bags of sums": lambda: (partial(bags, "sum"), places(100, 16, 512), torch.randn(100, 128)),
    "bags of maxima": lambda: (partial(bags, "max"), places(100, 16, 512), torch.randn(100, 128)),
    "gradient of bags": lambda: (
        partial(gradient, lambda t, i: bags("mean", i, t)),
        torch.randn(100, 128),
        places(100, 16, 512),
    ),
    "renormed rows": lambda: (
        partial(torch.embedding_renorm_, max_norm=1, norm_type=2),
        torch.randn(100, 128),
        places(100, 8192),
    ),
    "many labels": lambda: (F.multilabel_margin_loss, torch.randn(4, 512), places(512, 4, 512)),
    "pooling a row": lambda: (partial(gradient, partial(F.avg_pool1d, kernel_size=9, stride=2)), halves(1, 1, N)),
    "pooling a whole row": lambda: (partial(F.adaptive_avg_pool1d, output_size=2), halves(1, 1, N)),
    "the largest of a row": lambda: (partial(F.adaptive_max_pool1d, output_size=1), halves(1, 1, N)),
    "shrinking an image": lambda: (
        partial(F.interpolate, size=(32, 32), mode="bicubic", antialias=True),
        torch.randn(1, 1, 512, 1024),
    ),
    "stretching a row": lambda: (
        partial(gradient, partial(F.interpolate, scale_factor=4, mode="linear")),
        torch.randn(1, 1, N // 4),
    ),
    "padding a row": lambda: (partial(F.pad, pad=(5, 5), mode="reflect"), octets(1, N)),
    "sampling a plane": lambda: (
        partial(F.grid_sample, mode="bicubic", align_corners=True),
        torch.randn(1, 1, 9, 9),
        torch.rand(1, 512, 512, 2),
    ),
    "gradient of sampling": lambda: (
        partial(gradient, partial(F.grid_sample, align_corners=True)),
        torch.randn(1, 1, 9, 9),
        torch.rand(1, 512, 512, 2),
    ),
    "folding": lambda: (partial(F.fold, output_size=(256, 256), kernel_size=3, padding=1), halves(1, 9, 256 * 256)),
    "a long filter": lambda: (partial(gradient, F.conv1d), torch.randn(1, 1, N // 8), torch.randn(1, 1, 255)),
    "gradient of distances": lambda: (
        partial(gradient, partial(torch.cdist, p=1)),
        torch.randn(2, 64),
        torch.randn(N // 64, 64),
    ),
    "pairs": lambda: (F.pdist, torch.randn(1024, 8)),
    "group norm": lambda: (partial(gradient, partial(F.group_norm, num_groups=2)), halves(2, 4, N // 8)),
    "batch norm": lambda: (
        partial(gradient, lambda x: F.batch_norm(x, None, None, training=True)),
        halves(2, 4, N // 8),
    ),
    "layer norm": lambda: (partial(gradient, partial(F.layer_norm, normalized_shape=[512])), halves(N // 512, 512)),
    "a spectrum": lambda: (torch.fft.rfft, torch.randn(N)),
    "a signal": lambda: (torch.fft.irfft, torch.randn(N // 2 + 1, dtype=torch.complex64)),
    "an image's spectrum": lambda: (torch.fft.rfft2, torch.randn(512, 1024)),
}


@pytest.mark.sweep
@pytest.mark.parametrize("name", CALLS)
def test_the_peak_follows_the_data(chip, name):
    torch.manual_seed(0)
    function, *args = CALLS[name]()
    moved = on(chip, args)
    with cramped(), pb.fallback_policy("error"):
        found, rise = measured(function, *moved)
    given, returned = (sum(x.nbytes for x in tensors_in([each])) for each in (args, found))
    assert given + rise <= most_for(given + returned), round((given + rise) / (given + returned), 1)
    for ours, theirs in zip(tensors_in([found]), tensors_in([function(*args)]), strict=True):
        size = theirs.abs().nan_to_num().max().item() if theirs.is_floating_point() or theirs.is_complex() else 0
        atol = size * (2e-2 if theirs.itemsize == 2 else 1e-4)
        torch.testing.assert_close(ours.cpu(), theirs, equal_nan=True, rtol=0, atol=atol)


DRAWS = {
    "randn": lambda **place: torch.randn(N, dtype=torch.bfloat16, **place),
    "rand": lambda **place: torch.rand(2, N // 2, dtype=torch.float16, **place),
    "randint": lambda **place: torch.randint(3, 99, (N,), dtype=torch.uint8, **place),
    "bernoulli": lambda **place: torch.empty(N, 2, dtype=torch.bool, **place).bernoulli_(0.3),
    "normal": lambda **place: torch.normal(torch.tensor([[0], [9]], dtype=torch.bfloat16, **place).expand(2, N), 2.0),
}


@pytest.mark.parametrize("name", DRAWS)
def test_each_block_of_a_draw_has_the_cpus_distribution_and_its_own_numbers(chip, name):
    with cramped(), pb.fallback_policy("error"):
        found, rise = measured(DRAWS[name], device=chip)
    assert rise <= most_for(found.nbytes)
    ours, theirs = (x.cpu().float().view(32, -1) for x in (found, DRAWS[name]()))
    torch.testing.assert_close(torch.std_mean(ours, 1), torch.std_mean(theirs, 1), rtol=0, atol=theirs.std() / 15)
    assert len(ours.unique(dim=0)) == len(ours)


@pytest.mark.parametrize("replacement", [False, True])
def test_a_long_row_of_weights_is_drawn_from_in_parts(chip, replacement):
    weights = torch.zeros(N, dtype=torch.bfloat16)
    weights[: N // 2 : 2], weights[N // 2 :: 2] = 1, 3
    with cramped(), pb.fallback_policy("error"):
        found, rise = measured(torch.multinomial, weights.to(chip), 4000, replacement)
    assert weights.nbytes + rise <= most_for(weights.nbytes + found.nbytes)
    assert not (found.cpu() % 2).any() and (found.cpu() >= N // 2).float().mean() == pytest.approx(0.75, abs=0.04)


@pytest.mark.parametrize("values", [torch.ones(3), torch.ones(2, 100)])
def test_a_masked_write_of_the_wrong_count_writes_no_block(chip, values):
    x = torch.zeros(100, device=chip)
    with cramped(7), pytest.raises(RuntimeError, match="shape mismatch"):
        x[x == 0] = values.to(chip)
    assert not x.any()


def test_a_masked_fill_beside_another_thread_stores_in_blocks(chip):
    x, mask = octets(512, 1024), octets(512) > 9
    target, chosen = on(chip, (x, mask))
    with cramped(), pb.fallback_policy("error"), ThreadPoolExecutor(1) as pool:
        _, rise = pool.submit(measured, target.t().masked_fill_, chosen, 7).result()
    assert x.nbytes + rise <= most_for(x.nbytes)
    assert torch.equal(target.t().cpu(), x.t().masked_fill(mask, 7))
