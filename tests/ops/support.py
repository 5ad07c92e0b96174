"""What the op tests share."""

import torch

import pyboost as pb
from pyboost.dispatcher.tensors import map_tensors, tensors_in
from pyboost.testing import TensorMaker
from pyboost.testing.conformance.sampling import load_built_in_samples
from pyboost.testing.samples.entries import ENTRIES

load_built_in_samples()

_generator = torch.Generator().manual_seed(0)


def rand(*shape, dtype=torch.float32):
    """Values from 0.5 to 2, away from the poles of every op."""
    return (torch.rand(shape, generator=_generator) * 1.5 + 0.5).to(dtype)


def half(*shape):
    return rand(*shape, dtype=torch.float16)


def batch(x, dtype=torch.float32):
    """The tensors of a BNTrainingUpdate call."""
    channels = x.to(dtype).transpose(0, 1).flatten(1)
    return x, channels.sum(1), channels.square().sum(1), *(rand(len(channels), dtype=dtype) for _ in range(4))


def good_calls(name):
    """New arguments for each of an op's good calls, in each dtype that its entry names."""
    return [args for dtype in ENTRIES[name].dtypes for args in ENTRIES[name].good(TensorMaker(dtype))]


def is_ordinary(args):
    """Whether a call's tensors are small, and hold no infinity, NaN or value that may overflow."""
    return all(t.numel() < 60 and bool((t.to(torch.complex128).abs() < 100).all()) for t in tensors_in(args))


def outputs_of(result):
    """An op's result as a tuple of tensors. SequenceLen's int becomes the 0-d tensor that stands for it."""
    results = result if isinstance(result, tuple) else (result,)
    return tuple(torch.tensor(each) if isinstance(each, int) else each for each in results)


def copied(args, device="cpu"):
    return map_tensors(lambda tensor: tensor.detach().to(device, copy=True), args)


def as_specs(args, shape=lambda tensor: tensor.shape):
    return map_tensors(lambda tensor: pb.TensorSpec(shape(tensor), tensor.dtype), args)


def describes(spec, tensor):
    """Whether all that `spec` claims is true of `tensor`."""
    same_shape = spec.rank == tensor.dim() and all(a in (-1, b) for a, b in zip(spec.shape, tensor.shape, strict=True))
    return spec.dtype == tensor.dtype and (spec.rank is None or same_shape)


def assert_same(actual, expected, **tolerances):
    """Compares the tensors in two nested sequences, on whatever device they are."""
    actual, expected = (copied(tensors_in([each])) for each in (actual, expected))
    torch.testing.assert_close(actual, expected, equal_nan=True, **tolerances)


def assert_identical(actual, expected):
    assert_same(actual, expected, rtol=0, atol=0)
