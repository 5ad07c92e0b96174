"""Kernels for the primitives on any device whose buffers Python can read. The CPU's functions do the work, and so
hold pyboost to each contract."""

import collections
import contextlib
from unittest import mock

import torch

import pyboost as pb
from pyboost.dispatcher import plugins, profiler

launches = collections.Counter()
"""By primitive, and by dtype."""


def in_place(op, tensor):
    """A CPU tensor over the tensor's bytes."""
    buffer = op.device.buffer(tensor)
    flat = torch.frombuffer(getattr(buffer, "data", buffer), dtype=torch.uint8)  # npusim's buffers wrap their bytes.
    flat = flat[: len(flat) - len(flat) % tensor.element_size()].view(tensor.dtype)
    return flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def kernel(op, *args):
    launches.update([op.name, *{arg.dtype for arg in args if isinstance(arg, torch.Tensor)}])
    with profiler.paused():
        values = op(*[in_place(op, arg) if isinstance(arg, torch.Tensor) else arg for arg in args])
    if op.schema.args[0].written:
        return args[0]
    out = op.empty(pb.TensorSpec(values.shape, values.dtype))
    in_place(op, out).copy_(values)
    return out


def register(device, names=pb.PRIMITIVES, dtypes=None):
    for name in names:
        pb.register(name, device, dtypes)(kernel)


@contextlib.contextmanager
def staying_on(place, most_read=8):
    """Fails if the block falls back, has the host read more than a scalar, or needs float64."""
    device, before, doubles = plugins.enabled[place.type], pb.fallback_counts(), launches[torch.float64]
    read, sizes = device.read, [0]

    def measured(buffer, offset, out):
        sizes.append(out.nbytes)
        read(buffer, offset, out)

    with pb.fallback_policy("error"), mock.patch.object(device, "read", measured):
        yield
    assert pb.fallback_counts() == before, "a copy fell back"
    assert max(sizes) <= most_read, f"the host read {max(sizes)} bytes at once"
    assert launches[torch.float64] == doubles, "it needed float64"
