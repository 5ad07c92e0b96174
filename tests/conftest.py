import os

os.environ.setdefault("PYBOOST_SANITIZE", "1")
# The tests enable npusim, after which autograd no longer serves a GPU. Hidden, one cannot slow or steer them.
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")

import pytest
import torch
from hypothesis import HealthCheck, settings

import pyboost as pb

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

if not hasattr(torch.jit, "trace"):
    torch.jit.trace = torch.jit.script = lambda *args, **kwargs: pytest.skip("this torch has no TorchScript")

NPU = pb.enable_device("npusim")


@pytest.fixture(scope="session")
def npu():
    return NPU


@pytest.fixture(params=["cpu", "npusim"])
def device(request):
    return request.param
