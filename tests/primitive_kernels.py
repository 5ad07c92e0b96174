"""Kernels for the primitives on any device whose buffers Python can read. The CPU's functions do the work, and so
hold pyboost to each contract."""

import collections
import contextlib
import os
import pkgutil
from unittest import mock

import torch
from opaque_device import Opaque

import pyboost as pb
from pyboost.dispatcher import indices, profiler
from pyboost.dispatcher.call import steps
from pyboost.dispatcher.call.op import OPS
from pyboost.dispatcher.decompose.primitives import DTYPES

launches = collections.Counter()
"""By primitive, and by dtype."""

lacking = set()
"""The dtypes that `replace` has left out."""


class TwoChips(Opaque):
    count = 2


def in_place(op, tensor):
    """A CPU tensor over the tensor's bytes."""
    buffer = op.device.buffer(tensor)
    flat = torch.frombuffer(getattr(buffer, "data", buffer), dtype=torch.uint8)  # npusim's buffers wrap their bytes.
    flat = flat[: len(flat) - len(flat) % tensor.element_size()].view(tensor.dtype)
    return flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _running_sum(x):
    return torch.from_numpy(x.numpy().cumsum(-1, x.numpy().dtype))


def _product_in_order(x, y):
    if x.shape[2] <= 64:
        return x.bmm(y)
    return torch.stack([_running_sum(row[:, None] * y.mT)[..., -1] for row in x.unbind(1)], 1)


def _by_reciprocal(x, y):
    reciprocal = 1 / y
    return torch.where(reciprocal.isfinite() & (reciprocal.abs() >= torch.finfo(y.dtype).tiny), x * reciprocal, x / y)


ROUGH = {
    "PrimSum": lambda x: _running_sum(x)[..., -1],
    "PrimCumsum": _running_sum,
    "PrimBmm": _product_in_order,
    "PrimDiv": _by_reciprocal,
}
"""For floats: kernels that are no more accurate than their contracts ask."""


def kernel(op, *args, rough=False):
    assert lacking.isdisjoint(getattr(arg, "dtype", None) for arg in args), f"{op.name} got a dtype that it lacks"
    launches.update([op.name, *{arg.dtype for arg in args if isinstance(arg, torch.Tensor)}])
    with profiler.paused():
        on_cpu = [in_place(op, arg) if isinstance(arg, torch.Tensor) else arg for arg in args]
        values = op(*on_cpu)
        if rough and op.name in ROUGH and values.dtype in (torch.float32, torch.float64):
            values = ROUGH[op.name](*on_cpu)
    if op.schema.args[0].written:
        return args[0]
    out = op.empty(pb.TensorSpec(values.shape, values.dtype))
    in_place(op, out).copy_(values)
    return out


def rough_kernel(op, *args):
    return kernel(op, *args, rough=True)


def register(device, names=pb.PRIMITIVES, dtypes=None, rough=False):
    for name in names:
        pb.register(name, device, dtypes)(rough_kernel if rough else kernel)


def replace(device, dtypes, rough=False):
    """Registers them all, in place of any before."""
    lacking.clear()
    lacking.update(set(DTYPES["PrimCopy"]) - set(dtypes or DTYPES["PrimCopy"]))
    for name in pb.PRIMITIVES:
        OPS[name].kernels.pop(device, None)
    register(device, dtypes=dtypes, rough=rough)


def enable(rough=False):
    """Opaque memory with these kernels, or else the plugin that `PLUGIN_UNDER_TEST` names, with its own."""
    if name := os.environ.get("PLUGIN_UNDER_TEST"):
        steps.interceptors.append(lambda op, kernel, args, run: launches.update([op.name]) or run())
        return pb.enable_device(pkgutil.resolve_name(name) if ":" in name else name)
    pb.enable_device(TwoChips)
    register("opaque", rough=rough)
    return indices.places[-1]  # Whatever a rule makes on the wrong index is then an error.


@contextlib.contextmanager
def staying_on(place, most_read=8):
    """Fails if the block falls back, has the host read more than a scalar, or needs float64."""
    device, before, doubles = indices.device_at(place), pb.fallback_counts(), launches[torch.float64]
    read, sizes = device.read, [0]

    def measured(buffer, offset, out):
        sizes.append(out.nbytes)
        read(buffer, offset, out)

    with pb.fallback_policy("error"), mock.patch.object(device, "read", measured):
        yield
    assert pb.fallback_counts() == before, "a copy fell back"
    assert max(sizes) <= most_read, f"the host read {max(sizes)} bytes at once"
    assert launches[torch.float64] == doubles, "it needed float64"
