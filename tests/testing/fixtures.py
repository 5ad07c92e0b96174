"""Puts kernels on npusim for the length of a test."""

import pytest
import torch
from snapshot import Snapshot

import pyboost as pb
from pyboost.dispatcher.call.aten import find_op
from pyboost.dispatcher.tensors import map_tensors, tensors_in
from pyboost.testing.conformance import declarations, sampling


@pytest.fixture
def restored_registry(monkeypatch):
    """Takes back whatever a test declares or registers. Returns a function that does so for kernels at once."""
    sampling.load_built_in_samples()
    monkeypatch.setattr(declarations, "_tolerances", [])
    monkeypatch.setattr(declarations, "_skips", [])
    samplers = {name: list(functions) for name, functions in sampling.samplers.items()}
    before = Snapshot()
    yield before.restore_kernels
    before.restore()
    sampling.samplers.clear()
    sampling.samplers.update(samplers)


@pytest.fixture
def plant(restored_registry):
    """Makes `compute` the only kernel of an op. It gets CPU tensors over the device's memory, and may return them."""

    def plant(name, compute, dtypes=None):
        def kernel(op, *args, **kwargs):
            result = compute(*map_tensors(op.device.host_tensor, args), **kwargs)
            return map_tensors(lambda tensor: to_device(op, tensor, tensors_in(args)), result)

        find_op(name).kernels.pop("npusim", None)
        pb.register(name, "npusim", dtypes)(kernel)

    return plant


def to_device(op, tensor, inputs):
    for given in inputs if tensor.numel() else ():
        host = op.device.host_tensor(given)
        if host.untyped_storage().data_ptr() == tensor.untyped_storage().data_ptr():
            same = (host.shape, host.stride(), host.data_ptr()) == (tensor.shape, tensor.stride(), tensor.data_ptr())
            return given if same else given.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
    return tensor.to(torch.device("npusim"))
