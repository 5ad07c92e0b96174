"""The fallback does what the CPU would, and copies within a device are counted when they leave it."""

import pytest
import torch
from plain_kernels import refuse, routes, through_the_cpu

import pyboost as pb

TWICE = """
    twice:
      args: {a: {dtype: tensor}, b: {dtype: tensor}}
      returns: {output: {dtype: tensor, inplace: a}}
"""


def adagrad(x):
    grad, rows = torch.ones(2, 2, device=x.device), torch.tensor([0, 3], device=x.device)
    pb.OpRunner("SparseApplyAdagrad")(x[:4], x[2:6], grad, rows, 0.5)


SHARING = {
    "two written": adagrad,
    "written and read": lambda x: pb.OpRunner("Twice")(x, x.view(8, 2)),
    "interleaved": lambda x: pb.OpRunner("Twice")(x[:, 0], x[:, 1]),
    "the same tensor": lambda x: pb.OpRunner("Twice")(x, x),
    "overlapping copy": lambda x: pb.copy_(x[1:], x[:-1]),
    "gaps": lambda x: pb.OpRunner("DynamicAtomicAddrClean")((x[::2],), (4,)),
    "expanded": lambda x: pb.copy_(x[:1].expand(8, 2), x + 1),
    "ATen": lambda x: x[1:].add_(x[:-1]),
}


@pytest.mark.parametrize("case", SHARING)
def test_arguments_share_memory_as_on_the_cpu(case, declare, plugin):
    declare(TWICE)
    pb.register("Twice", "cpu")(lambda op, a, b: a.add_(1).add_(b.clone()))

    def outcome(device):
        x = torch.arange(1.0, 17).reshape(8, 2).to(device)
        try:
            SHARING[case](x)
        except RuntimeError:
            return "refused", x.tolist()
        return None, x.tolist()

    assert outcome(plugin) == outcome("cpu")
    assert (outcome("cpu")[0] is None) == (list(SHARING).index(case) < 4)


def test_strides_reach_the_cpu_function_and_come_back(declare, plugin):
    declare("peek: {args: {x: {dtype: tensor}}, returns: {y: {dtype: tensor}}}")
    seen = []
    pb.register("Peek", "cpu")(lambda op, x: seen.append((x.stride(), x.storage_offset())) or x + 1)
    x = torch.ones(4, 6, device=plugin)[1:, ::2].t()
    assert pb.OpRunner("Peek")(x).stride() == (1, 3) and seen == [((2, 6), 6)]


@pytest.mark.parametrize("shape", [(3,), (3, 2)])
@pytest.mark.parametrize("alpha", [300, 2.5, -2.5, -1, 0.5, 2**31, 1e39, 1j, 2 + 0j, True, 1.0])
@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int32, torch.bool, torch.float32, torch.complex64])
def test_index_add_takes_alpha_as_torch_does(dtype, alpha, shape, device):
    def outcome(function, device):
        x, source = torch.ones(shape, dtype=dtype, device=device), torch.full(shape, 3).to(device, dtype)
        try:
            function(x, 0, torch.tensor([2, 0, 2], device=device), source, alpha=alpha)
        except RuntimeError:
            return "refused", x.tolist()
        return x.tolist()

    assert outcome(pb.index_add_, device) == outcome(torch.Tensor.index_add_, "cpu")


COPIES = {
    "contiguous": lambda m: m.t().contiguous(),
    "clone": lambda m: m.t().clone(),
    "cast": lambda m: m.half(),
    "copy_": lambda m: torch.empty_like(m).copy_(m),
    "reshape": lambda m: m.t().reshape(-1),
    "negated view": lambda m: torch._neg_view(m).resolve_neg(),
}


@pytest.mark.parametrize("case", COPIES)
def test_a_copy_within_opaque_memory_is_a_fallback(case, opaque):
    host, before = torch.arange(6.0).reshape(2, 3), pb.fallback_counts().get("aten::copy_", 0)
    m, expected = host.to(opaque), COPIES[case](host)
    with pb.profile() as profile, pb.fallback_policy("error"):
        result = COPIES[case](m)
    assert [(e.op, e.route, e.bytes_copied) for e in profile.events] == [
        ("aten::copy_", "fallback", 24 + result.nbytes)
    ]
    assert pb.fallback_counts()["aten::copy_"] == before + 1
    assert torch.equal(result.cpu(), expected) and result.stride() == expected.stride()
    with pb.fallback_policy("error", "aten::copy_"), pytest.raises(NotImplementedError, match=r"^aten::copy_: would"):
        COPIES[case](m)


@pytest.mark.parametrize("case", COPIES)
def test_a_copy_within_memory_that_the_host_addresses_is_none(case, bare):
    m = torch.ones(2, 3).to(bare)
    assert routes(lambda: COPIES[case](m)) == []


def test_transfers_and_views_are_no_fallbacks(opaque):
    def move():
        m = torch.ones(2, 3).t().to(opaque, torch.half)
        m[:, 1].copy_(torch.zeros(3))
        assert (m.t().cpu().tolist(), m[0, 0].item()) == ([[1, 1, 1], [0, 0, 0]], 1)

    with pb.fallback_policy("error", "aten::copy_"):
        assert routes(move) == []


CASTS = [
    lambda x: x.half(),
    lambda x: x.to(x.device, torch.int32),
    lambda x: x.permute(2, 0, 3, 1).double(),
    lambda x: x[:, :, ::2].mT.half(),
    lambda x: x.mT.to(torch.half, memory_format=torch.contiguous_format),
    lambda x: x.to(torch.half, memory_format=torch.channels_last),
]


@pytest.mark.parametrize("cast", CASTS)
@pytest.mark.parametrize(
    ("kernel", "route"), [(through_the_cpu, ("Cast", "kernel")), (refuse, ("aten::copy_", "fallback"))]
)
def test_a_cast_reaches_the_kernel_and_keeps_torchs_strides(cast, kernel, route, plugin):
    pb.register("Cast", "npusim")(kernel)
    host = torch.arange(120.0).reshape(2, 3, 4, 5)
    x, expected = host.to(plugin), cast(host)
    with pb.fallback_policy("error"):
        assert routes(lambda: cast(x)) == [route]
    assert torch.equal(cast(x).cpu(), expected) and cast(x).stride() == expected.stride()
    assert routes(lambda: (x.float(), x.to("cpu", torch.half))) == []


def test_a_copy_kernel_takes_the_casts_that_the_cast_kernel_does_not(bare):
    pb.register("Cast", "npusim")(refuse)

    @pb.register("aten::copy_", "npusim")
    def copy_(op, target, source, non_blocking):
        op.device.host_tensor(target).copy_(op.device.host_tensor(source))
        return target

    x = torch.tensor([1 + 2j]).to(bare)
    assert routes(lambda: x.to(torch.complex128)) == [("aten::copy_", "kernel")]
    assert x.conj().to(torch.complex128).tolist() == [1 - 2j]
