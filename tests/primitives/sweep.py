"""Runs torch's OpInfo database on opaque memory with only the primitives, beside the CPU.

The kernels are as rough as the rules must allow: they add floats one by one, and divide by the reciprocal.

`python sweep.py PASS [OP ...]` prints, as JSON, the ops that stayed on the device, fell back, or went wrong.
`PLUGIN_UNDER_TEST=jax` runs it on an installed plugin instead, and `SWEEP_SAMPLES=2` on fewer samples.
"""

import contextlib
import copy
import json
import math
import re
import sys
import warnings
from functools import partial
from unittest import mock

import primitive_kernels
import torch
from device.opinfo_sweep import UNINITIALISED, aliases, call, tensors
from memory_sweep import in_blocks, memory
from samples import CPU, fullest, is_elementwise, on_floats, outer_sizes, room_to_stretch, spread, stretched
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_map

import pyboost as pb
from pyboost.dispatcher.decompose import records
from pyboost.dispatcher.decompose.primitives import DTYPES
from pyboost.dispatcher.tensors import is_inexact

REFERENCES = 400
TOLERANCES = {torch.bfloat16: (2e-2, 2e-2), torch.float16: (4e-3, 4e-3)}

# Their results hold positions, and of equal values torch may give any.
ANY_OF_EQUALS = {"topk", "kthvalue", "mode"}


# On the CPU these write to a strided `out` as if it were contiguous, or refuse a layout or dtype that does no harm.
FUSSY_ABOUT_FORMS = {"addr", "narrow_copy", "native_group_norm", "nn.functional.avg_pool3d", "nn.functional.gelu"}
# torch checks the range of q only on the CPU.
UNCHECKED_ON_DEVICES = {"quantile", "nanquantile"}


def assert_close(actual, expected, scale=1.0):
    if expected is NotImplemented:
        assert actual is NotImplemented
        return None
    if not tensors(expected):
        return torch.testing.assert_close(actual, expected, equal_nan=True)
    for ours, theirs in zip(tensors(actual), tensors(expected), strict=True):
        rtol, atol = TOLERANCES.get(theirs.dtype, (1e-3, 1e-4))
        if theirs.dtype in TOLERANCES and theirs.numel():  # The CPU may round the terms of a sum, which then cancel.
            scale = max(scale, theirs.float().nan_to_num(0, 0, 0).abs().max().item())
        exact = not (theirs.is_floating_point() or theirs.is_complex())
        torch.testing.assert_close(
            ours.cpu(), theirs, equal_nan=True, rtol=rtol * (not exact), atol=atol * scale * (not exact)
        )
    return None


def compare(info, sample, device, scale=1.0, assert_close=assert_close):
    if info.name in ("sort", "argsort"):  # Otherwise the CPU may put equals in any order.
        sample = _changed(
            sample,
            args=(),
            kwargs=dict(zip(("dim", "descending"), sample.args, strict=False)) | sample.kwargs | {"stable": True},
        )
    try:
        cpu_inputs, expected = call(info, sample, CPU)
    except Exception:
        return None if info.name in UNCHECKED_ON_DEVICES else refused(info, sample, device)
    draws = primitive_kernels.launches["PrimUniform"]
    inputs, actual = call(info, sample, device)
    if (
        info.name in UNINITIALISED
        or info.name.startswith("resize_")
        or primitive_kernels.launches["PrimUniform"] > draws
    ):
        assert [(t.shape, t.dtype) for t in tensors(actual)] == [(t.shape, t.dtype) for t in tensors(expected)]
    elif info.name in ANY_OF_EQUALS:
        assert_close(actual[0], expected[0])
        dim = sample.kwargs.get("dim", [*sample.args, -1, -1][info.name != "mode"])
        source, values, places = torch.atleast_1d(sample.input), *(t.cpu() for t in actual)
        if values.dim() < source.dim():
            values, places = values.unsqueeze(dim), places.unsqueeze(dim)
        assert_close(source.gather(dim, places), values)
    else:
        assert_close(actual, expected, scale)
        assert_close(tensors(inputs), tensors(cpu_inputs), scale)
    assert aliases(inputs, actual) == aliases(cpu_inputs, expected)
    return None


def refused(info, sample, device):
    try:
        call(info, sample, device)
    except Exception:
        return
    raise AssertionError("it ran a call that the CPU refuses")


def plain(dtype):
    def check(info, device):
        for sample in spread(info.sample_inputs("cpu", dtype)):
            compare(info, sample, device)

    return check


def _sprinkled(special):
    def change(x):
        x = x.clone()
        for offset, value in enumerate(special):
            x.masked_fill_(torch.arange(x.numel()).view(x.shape) % 11 == 3 * offset, value)
        return x

    return change


# Each changes a sample's floats, and scales the absolute tolerance.
EXTREMES = {
    "huge": (lambda x: x * 1e30, None),
    "large": (lambda x: x * 11, None),
    "tiny": (lambda x: x * 1e-30, 1.0),
    "tied": (lambda x: (x / 4).round(), 1.0),
    "nan": (_sprinkled([math.nan]), 1.0),
    "infinite": (_sprinkled([math.inf, -0.0, -math.inf]), 1.0),
}
# Here the CPU's own algebra overflows where the result does not.
ARTEFACTS = {"instance_norm": ["infinite"], "pdist": ["huge"]}
# Of the transform of a row that is not finite, it depends on the library which parts are NaN.
ARTEFACTS |= {name: ["nan", "infinite"] for name in ("fft", "stft")}
# And here it gives 0 or NaN, by the length of a row. The rules give the result in float64.
OVERFLOWING_NORMS = ("layer_norm", "group_norm")


# What oneDNN makes of NaN and infinity depends on the processor, so torch's own kernels are the reference.
@torch.backends.mkldnn.flags(enabled=False)
def extremes(info, device):
    for sample in spread(info.sample_inputs("cpu", torch.float32), 4):
        for name, (change, scale) in EXTREMES.items():
            if name in ARTEFACTS.get(info.name.removeprefix("nn.functional.").partition(".")[0], ()):
                continue
            changed = sample.transform(partial(on_floats, change))
            before = sum(pb.fallback_counts().values())
            with _named(name):
                close = _assert_close_but_for_overflow if scale is None else assert_close
                if name == "huge" and info.name.endswith(OVERFLOWING_NORMS):
                    _compare_or_better(info, changed, device, torch.float32, close)
                    continue
                compare(info, changed, device, scale or _size_of_result(info, changed), close)
            if sum(pb.fallback_counts().values()) > before and info.name.startswith("linalg"):
                return


def _assert_close_but_for_overflow(actual, expected, scale=1.0):
    """The order of a sum whose terms overflow decides between NaN and infinity. The CPU's cosh overflows early."""

    def capped(x):
        if not (torch.is_tensor(x) and x.is_floating_point()):
            return x
        return torch.where(x.cpu().abs() < 1e38, x.cpu(), math.inf)

    assert_close(tree_map(capped, actual), tree_map(capped, expected), scale)


def _size_of_result(info, sample):
    """Sums of large terms cancel, so their error goes by the largest of the results."""
    try:
        results = [t for t in tensors(call(info, sample, CPU)[1]) if t.is_floating_point() and t.numel()]
    except Exception:
        return 1.0
    return max([1.0, *(t.nan_to_num(0, 0, 0).abs().max().item() / 10 for t in results)])


def backward(info, device):
    for sample in spread(info.sample_inputs("cpu", torch.float32, requires_grad=True), 4):
        grads, draws = [], primitive_kernels.launches["PrimUniform"]
        for place in CPU, device:
            inputs, result = call(info, sample, place, grad=True)
            outputs = [t for t in tensors(sample.output_process_fn_grad(result)) if t.requires_grad]
            wanted = [t for t in tensors(inputs) if t.requires_grad]
            weights = [torch.linspace(1, 2, t.numel()).reshape(t.shape).to(t.dtype).to(place) for t in outputs]
            grads.append(torch.autograd.grad(outputs, wanted, weights, allow_unused=True) if outputs and wanted else ())
        if primitive_kernels.launches["PrimUniform"] == draws:
            assert_close(
                grads[1],
                grads[0],
                max([1.0, *(g.abs().nan_to_num(0, 0).max().item() for g in tensors(grads[0]) if g.numel())]),
            )


OUTS = (
    lambda x: x.new_zeros(0),
    lambda x: x.new_zeros(*x.shape, 2)[..., 1],
    lambda x: torch.zeros_like(x, dtype=torch.int32),
)


def forms(info, device):
    """With gaps between the elements, in place, and into an `out` that is empty, strided or of another dtype."""
    if "as_strided" in info.name or info.name in FUSSY_ABOUT_FORMS:
        return
    for sample in spread(info.sample_inputs("cpu", torch.float32), 2):
        compare(info, sample.noncontiguous(), device)
        if info.inplace_variant:
            compare(_changed(info, op=info.inplace_variant), sample, device)
        if info.supports_out and info.name not in ANY_OF_EQUALS and tensors(result := call(info, sample, CPU)[1]):
            for make in OUTS:
                compare(info, _changed(sample, kwargs=sample.kwargs | {"out": tree_map(make, result)}), device)


def replays(info, device):
    """Each kind of call again: with other values at other offsets, with other numbers, and with a tensor given twice.

    The rule itself, run with no record, must also give the very bits that its replay does.
    """
    for sample in spread(info.sample_inputs("cpu", torch.float32), 2) if "as_strided" not in info.name else ():
        compare(info, sample, device)
        variants = {"values": sample.transform(_moved_and_reversed), "numbers": sample.transform(lambda x: x)}
        variants["numbers"].args, variants["numbers"].kwargs = tree_map(_halved, (sample.args, sample.kwargs))
        if sample.args and _are_alike(sample.input, sample.args[0]):
            variants["aliasing"] = _changed(sample, args=(sample.input, *sample.args[1:]))
        for name, variant in variants.items():
            with _named(name):
                _compare_with_the_rule(info, variant, device)
                if info.inplace_variant:
                    _compare_with_the_rule(_changed(info, op=info.inplace_variant), variant, device)


def _compare_with_the_rule(info, sample, device):
    def outcome():
        try:
            return [tensor.cpu() for tensor in tensors(call(info, sample, device))]
        except Exception as error:
            return type(error)

    with mock.patch.object(records, "kind_of", lambda *_: None):
        expected = outcome()
    for _ in "recorded", "replayed":
        if isinstance(found := outcome(), type) or isinstance(expected, type):
            assert found == expected, f"{found}, and by the rule {expected}"
        elif info.name not in UNINITIALISED and not info.name.startswith("resize_"):
            torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


def _moved_and_reversed(x):
    if not torch.is_tensor(x) or x.layout != torch.strided:
        return x
    stored = torch.empty(0, dtype=x.dtype).set_(x.untyped_storage())
    stored = torch.cat([stored.new_zeros(6), stored.flip(0) if x.is_floating_point() else stored])
    return stored.as_strided(x.shape, x.stride(), x.storage_offset() + 6)


def _halved(value):
    return value / 2 if type(value) is float else value


def _are_alike(x, y):
    return torch.is_tensor(x) and torch.is_tensor(y) and (x.shape, x.dtype) == (y.shape, y.dtype)


def _changed(value, **fields):
    value = copy.copy(value)
    for name, field in fields.items():
        setattr(value, name, field)
    return value


def wrong_calls(info, device):
    for wrong in info.error_inputs("cpu") if info.error_inputs_func else ():
        compare(info, wrong.sample_input, device)


def _large_integers(info, device):
    """Beyond 2 ** 53, where a detour through floats would show."""
    plain(torch.int64)(info, device)
    if is_elementwise(info) or type(info).__name__ == "ReductionOpInfo" or "sort" in info.name:
        for sample in spread(info.sample_inputs("cpu", torch.int64), 2):
            # A masked variance divides to find its mean, and here the last bit of that is far from small.
            if not re.search("^special|polygamma|^masked.(var|std)", info.name):
                sample.input = tree_map(lambda x: x + 2**60 if torch.is_tensor(x) else x, sample.input)
                compare(info, sample, device)


def references(dtype):
    """The samples with which torch checks its own rules: odd values, layouts and options."""

    def check(info, device):
        if info.reference_inputs_func:
            for sample in spread(info.reference_inputs("cpu", dtype), REFERENCES):
                if sum(t.numel() for t in tensors([sample.input, sample.args])) < 10**5:
                    compare(info, sample, device, _size_of_result(info, sample))

    return check


ORDERS = {
    "contiguous": lambda axes: axes,
    "reversed": lambda axes: axes[::-1],
    "channels last": lambda axes: [axes[0], *axes[2:], axes[1]],
    "heads inside": lambda axes: [axes[0], *axes[2:3], axes[1], *axes[3:]],
}


def strides(info, device):
    """With the axes in each order in memory: of the input, of the other tensors, and of both."""
    for sample in fullest(info.sample_inputs("cpu", torch.float32), 3) if "as_strided" not in info.name else ():
        for name, order in ORDERS.items():
            both = sample.transform(partial(_axes_in_order, order))
            either = [_changed(sample, input=both.input), _changed(both, input=sample.input)]
            with _named(name):
                for changed in [both, *either] if tensors(sample.args) else [both]:
                    compare(info, changed, device, 1.0, _assert_same_strides)


def _axes_in_order(order, x):
    if not torch.is_tensor(x) or x.layout != torch.strided or x.dim() < 2:
        return x
    return torch.empty_permuted(x.shape, order(list(range(x.dim()))), dtype=x.dtype).copy_(x)


def _assert_same_strides(actual, expected, scale=1.0):
    assert_close(actual, expected, scale)
    for ours, theirs in zip(tensors(actual), tensors(expected), strict=True):
        if theirs.layout == torch.strided and theirs.numel():
            is_same = all(a == b or n == 1 for n, a, b in zip(ours.shape, ours.stride(), theirs.stride(), strict=True))
            assert is_same, f"{tuple(ours.shape)} has the strides {ours.stride()}, and on the CPU {theirs.stride()}"


def _compare_or_better(info, sample, device, dtype, assert_close):
    """Where the CPU drifts or overflows on the way, a rule may instead agree with its result in float64."""
    try:
        compare(info, sample, device, 1.0, assert_close)
    except AssertionError:
        exact = call(info, sample.transform(partial(on_floats, torch.Tensor.double)), CPU)[1]
        assert_close(call(info, sample, device)[1], tree_map(partial(on_floats, lambda x: x.to(dtype)), exact), 1.0)


def at_bounds(dtype):
    limits = torch.finfo(dtype)
    factors = {"largest": limits.max / 9, "squares overflow": limits.max**0.5 / 2, "smallest": limits.tiny * 4}

    def scaled(factor, x):
        return (x.double() * factor).clamp(limits.min, limits.max).to(dtype)

    def check(info, device):
        for sample in fullest(info.sample_inputs("cpu", dtype), 2) if "chunked" not in info.full_name else ():
            for name, factor in factors.items():
                # Sums of such bfloat16s overflow in float32 too, at a point that depends on their order.
                if dtype == torch.float16 or is_elementwise(info) or name == "smallest":
                    with _named(name):
                        changed = sample.transform(partial(on_floats, partial(scaled, factor)))
                        _compare_or_better(info, changed, device, dtype, assert_close)

    return check


# Their time grows faster than their axes, or they are ill-conditioned on long ones.
NOT_FOR_LONG_AXES = re.compile(
    "linalg.(?!vec|norm)|svd|pca|qr|^lu|inverse|solve|cholesky|matrix_exp|logdet|attention|linear_cross|multilabel"
    "|ctc|combinations|cartesian|cov|corrcoef|[cp]dist|unique|isin|index_fill|embedding_bag|kl_div"
)


def long_axes(dtype):
    """With the input's first axis, and then its last, made long in every tensor that has one of that size."""

    def check(info, device):
        if is_elementwise(info) or NOT_FOR_LONG_AXES.search(info.name):
            return
        for sample in fullest(info.sample_inputs("cpu", dtype), 2):
            for size in outer_sizes(sample):
                if times := room_to_stretch(info, sample, size):
                    with _named(f"{size} times {times}"):
                        longer = sample.transform(partial(stretched, size, times))
                        _compare_or_better(info, longer, device, dtype, _assert_no_drift)

    return check


def _assert_no_drift(actual, expected, scale=1.0):
    for ours, theirs in zip(tensors(actual), tensors(expected), strict=True):
        size = theirs.abs().nan_to_num(0, 0).max().item() if is_inexact(theirs) and theirs.numel() else 0
        share = TOLERANCES[theirs.dtype][0] if theirs.dtype in TOLERANCES else 2e-4
        torch.testing.assert_close(ours.cpu(), theirs, equal_nan=True, rtol=0, atol=share * size)


@contextlib.contextmanager
def _named(name):
    try:
        yield
    except AssertionError as error:
        raise AssertionError(f"{name}: {error}") from None


OTHER_DTYPES = {name: getattr(torch, name) for name in ("bool", "uint8", "int32", "float16", "float64", "complex64")}
PASSES = {
    "float32": (torch.float32, plain(torch.float32)),
    "int64": (torch.int64, _large_integers),
    "bfloat16": (torch.bfloat16, plain(torch.bfloat16)),
    **{name: (dtype, plain(dtype)) for name, dtype in OTHER_DTYPES.items()},
    "16-bit kernels": (torch.float16, plain(torch.float16)),
    "no int64 kernels": (torch.float32, plain(torch.float32)),
    "no int64 kernels on int64": (torch.int64, _large_integers),
    "no int64 kernels backward": (torch.float32, backward),
    "no float32 kernels": (torch.float16, plain(torch.float16)),
    "no float32 kernels at the bounds": (torch.float16, at_bounds(torch.float16)),
    "extremes": (torch.float32, extremes),
    "backward": (torch.float32, backward),
    "replays": (torch.float32, replays),
    "forms": (torch.float32, forms),
    "references": (torch.float32, references(torch.float32)),
    "float16 references": (torch.float16, references(torch.float16)),
    "strides": (torch.float32, strides),
    "long": (torch.float32, long_axes(torch.float32)),
    "float16 bounds": (torch.float16, at_bounds(torch.float16)),
    "bfloat16 bounds": (torch.bfloat16, at_bounds(torch.bfloat16)),
    "memory": (torch.float32, memory(torch.float32)),
    "bfloat16 memory": (torch.bfloat16, memory(torch.bfloat16)),
    "uint8 memory": (torch.uint8, memory(torch.uint8)),
    "blocks": (torch.float32, in_blocks(plain(torch.float32))),
    "bfloat16 blocks": (torch.bfloat16, in_blocks(plain(torch.bfloat16))),
    "backward blocks": (torch.float32, in_blocks(backward)),
    "wrong": (torch.float32, wrong_calls),
}


def sweep(name, device, only):
    dtype, check = PASSES[name]
    stayed, fell_back, wrong = [], {}, {}
    if device.type == "opaque":  # Only a kernel that names 16-bit floats computes with them.
        lacking = {"no int64": [torch.int64], "no float32": [torch.float32, torch.float64]}
        left_out = next((dtypes for start, dtypes in lacking.items() if name.startswith(start)), [])
        dtypes = [dtype for dtype in DTYPES["PrimCopy"] if dtype not in left_out]
        primitive_kernels.replace("opaque", dtypes if "kernels" in name else None, rough=True)
    for info in op_db:
        needs_other_device = "sparse" in info.name or info.name.startswith("jiterator")
        if needs_other_device or (only and info.name not in only) or not info.supports_dtype(dtype, "cpu"):
            continue
        if "backward" in name and not (info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")):
            continue
        before = pb.fallback_counts()
        try:
            check(info, device)
        except Exception as error:
            wrong[info.full_name] = " ".join(f"{type(error).__name__}: {error}".split())[:260]
            continue
        if fallen := [op for op, count in pb.fallback_counts().items() if count > before.get(op, 0)]:
            fell_back[info.full_name] = fallen
        else:
            stayed.append(info.full_name)
    return {"stayed": stayed, "fell back": fell_back, "wrong": wrong}


def main(names, *only):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    device = primitive_kernels.enable(rough=True)
    print(json.dumps({name: sweep(name, device, only) for name in names.split(",")}, indent=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
