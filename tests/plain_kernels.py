"""Kernels for tests, and a way to see which ran."""

import torch

import pyboost as pb
from pyboost.dispatcher import profiler
from pyboost.dispatcher.tensors import map_tensors


def through_the_cpu(op, *args, **kwargs):
    """A right kernel for any op that writes nothing. Like a real one, it fills its outputs unseen by torch."""
    with profiler.paused():
        results = op(*map_tensors(torch.Tensor.cpu, args), **kwargs)

    def upload(values):
        out = op.empty(pb.TensorSpec(values.shape, values.dtype))
        if out.numel():
            data = values.contiguous().flatten().view(torch.uint8).numpy()
            op.device.write(op.device.buffer(out), 0, memoryview(data))
        return out

    return map_tensors(upload, results)


def refuse(op, *args, **kwargs):
    raise pb.Unsupported("not today")


def routes(function):
    with pb.profile() as profile:
        function()
    return [(event.op, event.route) for event in profile.events]
