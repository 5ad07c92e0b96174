"""A program may `view` a result, so it must lie in memory as the CPU's does."""

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

import pyboost as pb

CUBE = torch.arange(24.0).view(2, 3, 4) / 10
TURNED = CUBE.permute(2, 1, 0)
HEADS = torch.arange(120.0).view(2, 5, 3, 4).sin().transpose(1, 2)
FILTERS = torch.ones(2, 1, 2, 2).to(memory_format=torch.channels_last)

CASES = {
    "both operands broadcast": (torch.add, TURNED[:, :1], TURNED[:1]),
    "the first broadcast": (torch.xlogy, TURNED[0], TURNED.contiguous()),
    "a rule that swaps them": (torch.gt, TURNED, TURNED.contiguous()),
    "a choice": (torch.where, TURNED > 1, TURNED.contiguous(), TURNED.contiguous()),
    "complex": (torch.polar, TURNED[:, :1], TURNED[:1]),
    "an index": (lambda x, i: x[i], TURNED, torch.tensor([0, 2])),
    "nonzero": (torch.nonzero, CUBE),
    "channels last, with one channel": (F.conv2d, CUBE[:, None], FILTERS),
}


def assert_alike(found, expected):
    torch.testing.assert_close(found.cpu(), expected, equal_nan=True)
    assert found.stride() == expected.stride()


@pytest.mark.parametrize("name", CASES)
def test_a_rule_gives_the_cpus_strides(chip, name):
    function, *args = CASES[name]
    with pb.fallback_policy("error"):
        assert_alike(function(*[x.to(chip) for x in args]), function(*args))


def by_math(q):
    with sdpa_kernel(SDPBackend.MATH):
        return F.scaled_dot_product_attention(q, q, q)


ATTENTIONS = {
    "plain": lambda q: F.scaled_dot_product_attention(q, q, q),
    "grouped": lambda q: F.scaled_dot_product_attention(q, q[:, :1], q[:, :1], is_causal=True, enable_gqa=True),
    "masked": lambda q: F.scaled_dot_product_attention(q, q, q, q.new_ones(5, 5).tril().bool()),
    "narrower values": lambda q: F.scaled_dot_product_attention(q, q, q[..., :2]),
    "no batch": lambda q: F.scaled_dot_product_attention(q[0], q[0], q[0]),
    "by math": by_math,
}


@pytest.mark.parametrize("device", ["npu", "chip"])
@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention_gives_the_cpus_strides_and_gradient(request, device, name):
    queries = [HEADS.to(place, copy=True).requires_grad_() for place in (request.getfixturevalue(device), "cpu")]
    results = [ATTENTIONS[name](q) for q in queries]
    assert_alike(*results)
    torch.testing.assert_close(*map(torch.autograd.grad, results, queries, results), check_device=False)
    with torch.inference_mode():
        assert_alike(*map(ATTENTIONS[name], queries))


@pytest.mark.sweep
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_attention_keeps_its_strides_in_a_graph(chip):
    class Heads(torch.nn.Module):
        def forward(self, q):
            return F.scaled_dot_product_attention(q, q, q).transpose(1, 2).view(2, 5, 12)

    q = HEADS.to(chip)
    exported = torch.export.export(Heads(), (q,)).run_decompositions().module()
    for graph in exported, torch.compile(Heads(), backend="aot_eager", fullgraph=True):
        assert_alike(graph(q), Heads()(HEADS))
