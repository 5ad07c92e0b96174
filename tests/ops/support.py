"""What the op tests share."""

import torch

import pyboost as pb
from pyboost.dispatcher.tensors import map_tensors, tensors_in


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
