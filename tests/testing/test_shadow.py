import copy
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import pyboost as pb
from pyboost.dispatcher.call import steps
from pyboost.testing import MismatchError, declare_skip, declare_tolerance, shadow

aten = torch.ops.aten


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.head = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.Linear(64, 3)
        self.gain = nn.Parameter(torch.ones(2, 1, 1))

    def forward(self, x):
        x = self.norm(self.conv(F.pad(x, (1, 1, 1, 1)))).relu_()
        x = x * self.gain.repeat(2, 1, 1)
        return self.head(F.dropout(x * torch.empty_like(x).bernoulli_(0.9), 0.2).flatten(1))


def train(model, device):
    torch.manual_seed(0)
    model = copy.deepcopy(model).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, foreach=False)
    for _ in range(2):
        optimizer.zero_grad()
        F.cross_entropy(model(torch.randn(6, 1, 4, 4).to(device)), torch.arange(6).to(device) % 3).backward()
        optimizer.step()
    return [tensor.cpu() for tensor in (*model.state_dict().values(), *(p.grad for p in model.parameters()))]


def test_it_finds_a_bug_inside_a_model(plant, npu, monkeypatch):
    monkeypatch.chdir(Path(__file__).parent)

    def wrong_in_the_last_channel(x, y):
        out = x * y
        if y.shape == (4, 1, 1):
            out[:, -1] *= 1.01
        return out

    plant("Mul", wrong_in_the_last_channel)
    with pytest.raises(MismatchError) as raised, shadow():
        train(Net(), npu)
    first, *rest = str(raised.value).splitlines()
    assert first.startswith("Mul: on npusim, the output differs in ") and "the largest error is 0.0" in first
    assert rest == [
        "  input: float32, shape (6, 4, 4, 4), strides (64, 16, 4, 1)",
        "  other: float32, shape (4, 1, 1), strides (1, 1, 1)",
        f"  at test_shadow.py:{Net.forward.__code__.co_firstlineno + 2}: x = x * self.gain.repeat(2, 1, 1)",
    ]
    assert steps.interceptors == []


def test_it_finds_a_bug_in_a_backward_kernel(plant, npu):
    plant("aten::threshold_backward", lambda grad, x, threshold: grad.clone())
    with pytest.raises(MismatchError, match=r"(?s)aten::threshold_backward: .*\.backward\(\)$"), shadow():
        train(Net(), npu)


def test_the_run_is_not_disturbed(plant, npu):
    plant("aten::relu_", torch.relu_)
    plant("aten::bernoulli_.float", lambda x, p, generator: x.copy_(torch.rand(x.shape, generator=generator) < p))
    plant("aten::native_batch_norm", aten.native_batch_norm)
    model = Net()

    def observed():
        fallbacks = sum(pb.fallback_counts().values())
        with pb.profile() as profile:
            tensors = train(model, npu)
        events = [(event.op, event.device, event.route, event.bytes_copied, event.details) for event in profile.events]
        bits = [tensor.numpy().tobytes() for tensor in (*tensors, torch.get_rng_state())]
        return bits, events, sum(pb.fallback_counts().values()) - fallbacks

    with shadow() as tally:
        shadowed = observed()
    assert shadowed == observed()
    assert tally.compared.keys() >= {"Mul", "Pad", "Tile", "aten::relu_", "aten::native_batch_norm"}
    assert tally.not_compared == {"aten::bernoulli_.float": "its values are random"}


def test_a_private_generator_advances_once(plant, npu):
    plant("aten::uniform_", lambda x, low, high, generator: x.uniform_(low, high, generator=generator).mul_(0.5))
    ours, theirs = torch.Generator().manual_seed(1), torch.Generator().manual_seed(1)
    with shadow():
        torch.empty(5, device=npu).uniform_(generator=ours)
    torch.empty(5).uniform_(generator=theirs)
    assert torch.equal(ours.get_state(), theirs.get_state())


@pytest.mark.parametrize("module", [np.random, random])
def test_other_libraries_random_state_is_kept(plant, npu, module):
    plant("SiLU", F.silu)
    pb.register("SiLU", "cpu")(lambda op, x: x + module.random())
    module.seed(3)
    with shadow() as tally:
        pb.OpRunner("SiLU")(torch.ones(2).to(npu))
    drawn = module.random()
    module.seed(3)
    assert drawn == module.random() and "SiLU" in tally.not_compared


@pytest.mark.parametrize("draw", [np.random.random, random.random, lambda: torch.rand(1, dtype=torch.float64).item()])
def test_no_draw_of_another_thread_is_taken_back(plant, npu, draw):
    def silu(op, x):
        drawn.append(other_thread.submit(draw).result())
        return F.silu(x)

    plant("SiLU", F.silu)
    pb.register("SiLU", "cpu")(silu)
    drawn = []
    with ThreadPoolExecutor(1) as other_thread, shadow():
        for _ in range(3):
            pb.OpRunner("SiLU")(torch.ones(2).to(npu))
    assert len(set(drawn)) == len(drawn) >= 3


def test_what_the_cpu_leaves_open_raises_no_alarm(plant, npu):
    def last_of_equals(x, k, dim, largest, sorted):
        values, indices = x.flip(dim).sort(dim=dim, descending=largest, stable=True)
        return values[:k], len(x) - 1 - indices[:k]

    def half_set(op, x):
        out = torch.empty_like(x)
        out[:1] = 5
        return out

    plant("aten::empty_like", lambda x, **options: torch.full_like(x, 3))
    plant("aten::topk", last_of_equals)
    plant("SiLU", lambda x: torch.full_like(x, 5))
    pb.register("SiLU", "cpu")(half_set)
    odd = torch.tensor([torch.nan, torch.inf, -torch.inf, -0.0]).to(npu)
    with shadow() as tally:
        torch.empty_like(odd)
        torch.tensor([2.0, 2.0, 2.0, 1.0]).to(npu).topk(2)
        pb.OpRunner("SiLU")(torch.ones(3).to(npu))
        odd * odd.flip(0)
        pb.tile(torch.empty(100, dtype=torch.bool, device=npu), 2)
    assert tally.compared.keys() == {"aten::empty_like", "aten::topk", "SiLU", "Mul", "Tile"}


@pytest.mark.parametrize(
    ("bug", "says"),
    [
        (lambda x, y: (x * y).nan_to_num(), "0, where the CPU has nan"),
        (lambda x, y: (x * y).double(), "is a float64 tensor"),
        (lambda x, y: (x * y, y.zero_())[0], "it changed its input other"),
    ],
)
def test_other_faults(plant, npu, bug, says):
    plant("Mul", bug)
    x, y = torch.tensor([torch.nan, 1.0]).to(npu), torch.ones(100).to(npu)[50:54:2]
    with pytest.raises(MismatchError, match=says) as raised, shadow():
        x * y
    assert "other: float32, shape (2,), strides (2,), storage offset 50" in str(raised.value)


def test_an_in_place_kernel_is_compared_on_the_values_from_before(plant, npu):
    plant("aten::add_.Tensor", lambda x, y, alpha: x.add_(y))
    x = torch.ones(3).to(npu)
    with shadow():
        x += x
    assert x.tolist() == [2, 2, 2]
    with pytest.raises(MismatchError, match="4, where the CPU has 8"), shadow():
        x.add_(x, alpha=3)


def test_an_out_argument_may_be_resized(restored_registry, npu):
    @pb.register("aten::erfinv.out", "npusim")
    def erfinv(op, x, *, out):
        return out.resize_(x.shape).copy_(x.cpu().erfinv())

    with shadow() as tally:
        torch.erfinv(torch.full((3,), 0.5).to(npu), out=torch.empty(0, device=npu))
    assert tally.compared == {"aten::erfinv.out": 1}


def test_a_call_that_the_cpu_refuses(plant, npu):
    plant("aten::index_select", lambda x, dim, index: x.index_select(dim, index % len(x)))
    with pytest.raises(MismatchError, match="ran a call that the CPU refuses"), shadow():
        torch.ones(2).to(npu).index_select(0, torch.tensor([2]).to(npu))


def test_what_cannot_be_compared_is_listed(plant, npu):
    plant("aten::erfinv", torch.clone)
    plant("Tile", lambda x, dims: x.tile(dims) + 1)
    plant("Mul", lambda x, y: x * y + 0.01)
    declare_skip("Tile", "npusim", "known")
    declare_tolerance("Mul", "npusim", rtol=0, atol=0.02)
    with shadow() as tally:
        torch.ones(1, dtype=torch.complex64).to(npu).erfinv()
        pb.OpRunner("NPUClearFloatStatusV2")(torch.zeros(8, dtype=torch.int32).to(npu))
        torch.ones(1).to(npu).repeat(2) * 2
    assert tally.compared == {"Mul": 1}
    assert tally.not_compared.keys() == {"aten::erfinv", "NPUClearFloatStatusV2", "Tile"}


def test_the_innermost_kernel_is_blamed_at_the_users_line(plant, npu):
    plant("Mul", lambda x, y: x + y)
    pb.register("SiLU", "npusim")(lambda op, x: x * x.sigmoid())
    with pytest.raises(MismatchError, match=r"(?s)^Mul: .*: pb.OpRunner\(\"SiLU\"\)"), shadow():
        pb.OpRunner("SiLU")(torch.ones(2).to(npu))


def test_a_mismatch_in_another_thread_is_not_lost(plant, npu):
    plant("Mul", lambda x, y: x + y)
    with pytest.raises(MismatchError), shadow(), ThreadPoolExecutor(1) as pool:
        pool.submit(pb.mul, torch.ones(2).to(npu), 5)


@pytest.mark.parametrize("mode", [torch.inference_mode, lambda: torch.device("npusim"), lambda: torch.autocast("cpu")])
def test_it_works_in_the_callers_modes(plant, npu, mode):
    x = torch.linspace(0.1, 0.9, 9).reshape(3, 3).to(npu)
    plant("Tile", lambda x, dims: x.tile(dims) + 1)
    plant("MatMulExt", torch.matmul)
    plant("Identity", torch.clone)
    pb.register("Identity", "cpu")(lambda op, x: x @ torch.eye(3))  # Autocast would narrow it.
    with pytest.raises(MismatchError, match=r"^Tile: "), mode(), shadow() as tally:
        pb.OpRunner("MatMulExt")(x, pb.pad(x, [(0, 0), (1, 1)]))
        pb.OpRunner("Identity")(x)
        pb.tile(x, (2,))
    assert tally.compared == {"Pad": 1, "MatMulExt": 1, "Identity": 1}
