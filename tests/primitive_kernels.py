"""Kernels for the primitives on any device whose buffers Python can read. The CPU's functions do the work, and so
hold pyboost to each contract."""

import collections

import torch

import pyboost as pb
from pyboost.dispatcher import profiler

launches = collections.Counter()
"""By primitive, and by dtype."""


def in_place(op, tensor):
    """A CPU tensor over the tensor's bytes."""
    flat = torch.frombuffer(op.device.buffer(tensor), dtype=torch.uint8)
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
