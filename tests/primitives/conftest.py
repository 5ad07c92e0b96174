import primitive_kernels
import pytest
import torch
from registry_fixtures import bare, declare, opaque, plugin, restored_registry  # noqa: F401


@pytest.fixture(autouse=True)
def no_constants_left():
    yield
    primitive_kernels.lacking.clear()
    torch.npusim.empty_cache()


@pytest.fixture
def chip(opaque):  # noqa: F811
    """Opaque memory, and only the primitives."""
    primitive_kernels.register("npusim")
    primitive_kernels.launches.clear()
    return opaque
