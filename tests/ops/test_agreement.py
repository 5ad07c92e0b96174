"""Infer and the real call must refuse the same calls and agree on the rest. The calls are the samples, mutated."""

import random
import warnings

import pytest
import torch
from ops.support import ENTRIES, assert_identical, assert_same, copied, describes, good_calls, is_ordinary, outputs_of

import pyboost as pb
from pyboost.dispatcher.errors import describe
from pyboost.dispatcher.schema.enums import DTYPE_BY_ID
from pyboost.dispatcher.tensors import map_tensors

DTYPES = [
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.uint32),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64),
]
# These depend on values that infer does not read.
BAD_DATA = ("indices holds", "running total", "ZeroDivisionError", "sorter index out of range", "is out of bounds")
CORE = {"Mul", "Reshape", "Meshgrid", "Empty", "EmptyLike", "Pad", "Tile"}
NAMES = sorted(set(ENTRIES) - CORE - {"NPUGetFloatStatusV2", "NPUClearFloatStatusV2"})


def reshaped(tensor, shape):
    values = tensor.flatten() if tensor.numel() else tensor.new_ones(1)
    return values[torch.arange(torch.Size(shape).numel()) % len(values)].reshape(shape)


def resized(items, new, rng):
    items, at = list(items), rng.randrange(len(items) + 1)
    items[at : at + rng.randrange(2)] = [new] * (rng.random() < 0.7)
    return tuple(items)


def mutated(value, rng):
    if isinstance(value, torch.Tensor):
        if rng.random() < 0.4:
            return value.to(rng.choice(DTYPES))
        return reshaped(value, resized(value.shape, rng.randrange(4), rng))
    if isinstance(value, tuple) and value:
        if rng.random() < 0.3:
            return resized(value, value[0], rng)
        at = rng.randrange(len(value))
        return (*value[:at], mutated(value[at], rng), *value[at + 1 :])
    if isinstance(value, bool):
        return not value
    if isinstance(value, (int, float)):
        return rng.choice([-3, -2, -1, 0, 1, 2, 3, 4, *[0.5, 1e6, 1j, True] * isinstance(value, float)])
    if isinstance(value, str) and value.isupper():
        return rng.choice(["ND", "NCHW", "NHWC", "HWCN", "NCDHW", "NC1HWC0", "FRACTAL_NZ", "FRACTAL_Z", "C1HWNCoC0"])
    return rng.choice(DTYPES) if isinstance(value, torch.dtype) else value


def mutated_call(args, rng):
    """Changes one argument, or all the tensors alike, since that more often leaves a call valid."""
    kind = rng.randrange(4)
    if kind == 0:
        dtype = rng.choice(DTYPES)
        return map_tensors(lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor, args)
    if kind == 1:
        old, new = rng.randrange(1, 5), rng.randrange(4)
        return map_tensors(lambda tensor: reshaped(tensor, [new if n == old else n for n in tensor.shape]), args)
    at = rng.randrange(len(args))
    return (*args[:at], mutated(args[at], rng), *args[at + 1 :])


def attempt(function, args):
    try:
        return outputs_of(function(*args))
    except pb.PyboostError as error:
        return error


def check(op, args, on_npusim):
    given = copied(args)
    specs, outputs = attempt(op.infer, args), attempt(op, given)
    if isinstance(outputs, Exception):
        assert isinstance(specs, Exception) or any(words in str(outputs) for words in BAD_DATA), outputs
        assert_identical(given, args)
    elif isinstance(specs, Exception):
        # ATen looks at the dtype only if the mask selects something.
        assert op.name == "MaskedSelect" and not outputs[0].numel(), specs
    else:
        assert all(describes(*pair) for pair in zip(specs, outputs, strict=True)), specs
    if on_npusim:
        theirs = attempt(op, copied(args, "npusim"))
        assert isinstance(theirs, Exception) == isinstance(outputs, Exception), theirs
        if not isinstance(theirs, Exception) and ENTRIES[op.name].reference:
            assert_same(theirs, outputs, rtol=4e-3, atol=4e-3)


@pytest.mark.parametrize("calls", [40, pytest.param(800, marks=pytest.mark.sweep)])
@pytest.mark.parametrize("name", NAMES)
def test_infer_agrees_with_the_real_call(name, calls):
    op, rng = pb.OpRunner(name), random.Random(name)
    good = [args for args in good_calls(name) if is_ordinary(args)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for count in range(calls):
            args = rng.choice(good)
            for _ in range(rng.randrange(1, 4)):
                args = mutated_call(args, rng)
            try:
                check(op, args, on_npusim=count % 3 == 0)
            except AssertionError as failure:
                raise AssertionError(f"{name}{describe(args)}: {failure}") from failure


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", NAMES)
def test_infer_agrees_on_every_dtype(name):
    """Which dtypes a kernel of ATen takes changes with its release."""
    disagreements = {}
    for dtype in (*DTYPE_BY_ID.values(), torch.complex32, torch.float8_e4m3fn, torch.float8_e5m2):
        for args in [args for args in good_calls(name) if is_ordinary(args)][:3]:
            args = map_tensors(lambda t, dtype=dtype: t.to(dtype) if t.is_floating_point() else t, args)
            specs, outputs = (attempt(method, copied(args)) for method in (pb.OpRunner(name).infer, pb.OpRunner(name)))
            is_bad_data = isinstance(outputs, Exception) and any(words in str(outputs) for words in BAD_DATA)
            selects_nothing = name == "MaskedSelect" and not args[1].any()  # ATen then ignores the dtype.
            if isinstance(specs, Exception) != isinstance(outputs, Exception) and not (is_bad_data or selects_nothing):
                disagreements[dtype] = specs if isinstance(specs, Exception) else outputs
    assert disagreements == {}
