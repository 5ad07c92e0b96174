"""What only a GPU can show: the rule at full size, streams, devices, graphs, memory, and 64-bit offsets."""

import pytest
import torch
from cores import calls, needs_core
from gpu.support import NEEDS_GPU, TORCH, served
from torch import bfloat16, float16, float32, int8, uint8

import pyboost as pb
from pyboost.customize.cuda import launch

pytestmark = NEEDS_GPU


def random(dtype, *shape, device="cuda"):
    return torch.randint(1, 99, shape, dtype=int8, device=device).to(dtype)


@pytest.fixture(params=["mul", "pad", "tile"])
def call(request):
    """A function, and arguments that are large enough for its kernel."""
    others = {"mul": random(float32, 8191), "pad": ((1, 2), (3, 4)), "tile": (2, 3)}
    return getattr(pb, request.param), random(bfloat16, 8192, 8191), others[request.param]


def by_triton(function, *args):
    result, details = served(function, *args)
    assert details == {"kernel": "triton"}
    return result


def test_a_large_call_needs_no_memory_but_its_output(call):
    function, *args = call
    torch.cuda.reset_peak_memory_stats()
    result = by_triton(function, *args)
    assert torch.cuda.max_memory_allocated() == torch.cuda.memory_allocated()
    assert torch.equal(result, TORCH[function](*args))


def test_a_kernel_runs_on_the_current_stream(call):
    function, x, other = call
    by_triton(function, x, other)  # A first launch synchronises, which would hide a wrong stream.
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(500_000_000)
        result = by_triton(function, x.fill_(5), other)
    torch.cuda.synchronize()
    assert torch.equal(result, TORCH[function](x, other))


def test_a_kernel_runs_on_its_tensors_device():
    if torch.cuda.device_count() < 2:
        pytest.skip("it needs two GPUs")
    x = random(float16, 8192, 8191, device="cuda:1")
    assert torch.equal(by_triton(pb.tile, x, (2, 3)), x.tile(2, 3)) and torch.cuda.current_device() == 0


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_call_can_be_captured_in_a_graph(call, is_warm, monkeypatch):
    function, x, other = call
    monkeypatch.setattr(launch, "_compiled", set())
    (function if is_warm else TORCH[function])(x, other)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result, details = served(function, x, other)
    x.add_(1)
    graph.replay()
    assert details["kernel"] == ("triton" if is_warm else "torch")
    assert torch.equal(result, TORCH[function](x, other))


@pytest.mark.parametrize(
    ("function", "shape", "other"),
    [(pb.pad, (70001, 33001), ((1, 2), (3, 1))), (pb.tile, (70001, 11001), (1, 3)), (pb.mul, (70001, 33001), None)],
)
def test_past_two_to_the_31_elements(function, shape, other):
    if torch.cuda.mem_get_info()[0] < 12 << 30:
        pytest.skip("it needs 12 GiB")
    args = random(uint8, *shape), other or random(uint8, shape[1])
    result = by_triton(function, *args)
    assert result.numel() > 2**31 and torch.equal(result, TORCH[function](*args))


@needs_core
def test_small_calls_take_the_fast_path():
    x, v = random(float32, 4, 4), random(float32, 4)
    for call in (
        *(lambda: pb.mul(x, x), lambda: pb.pad(x, ((1, 1), (1, 1))), lambda: pb.tile(x, (2, 2))),
        *(lambda: pb.reshape(x, (2, 8)), lambda: pb.meshgrid(v, v)[0]),
        *(lambda: pb.empty((4, 4), device="cuda"), lambda: pb.empty_like(x)),
    ):
        assert call().is_cuda and "run_call" not in calls(call)
