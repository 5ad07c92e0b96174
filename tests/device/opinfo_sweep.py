"""Runs torch's OpInfo database in float32 on a device, beside the CPU. Importing it changes torch's flags, so it
is a script: `python opinfo_sweep.py DEVICE [OP ...]`. It prints its tally as JSON."""

import collections
import itertools
import json
import sys
import warnings

import torch
from opaque_device import enable
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

SAMPLES = 8
UNINITIALISED = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}


def tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def copy_to(device, tree, grad=False):
    """Copies whole storages, so that offsets, strides and sharing are the same on both sides."""
    storages = {}

    def move(value):
        if isinstance(value, torch.device) or (isinstance(value, str) and value == "cpu"):
            return device
        if not isinstance(value, torch.Tensor):
            return value
        storage = value.untyped_storage()
        if id(storage) not in storages:
            raw = torch.empty(0, dtype=torch.uint8).set_(storage)
            storages[id(storage)] = raw.to(device, copy=True).untyped_storage()
        moved = torch.empty(0, dtype=value.dtype, device=device)
        moved.set_(storages[id(storage)], value.storage_offset(), value.shape, value.stride())
        return moved.requires_grad_(grad and value.requires_grad)

    return tree_map(move, tree)


def call(info, sample, device, grad=False, **extra):
    args, kwargs = copy_to(device, ((sample.input, *sample.args), sample.kwargs), grad)
    if info.name == "tensor_split" and isinstance(args[1], torch.Tensor):
        args = (args[0], args[1].cpu(), *args[2:])  # torch wants these indices on the CPU.
    torch.manual_seed(0)
    result = info.op(*args, **kwargs, **extra)
    return (args, kwargs), tuple(result) if isinstance(result, tuple) else result


def close(actual, expected):
    torch.testing.assert_close(actual, expected, check_device=False, equal_nan=True, rtol=1e-3, atol=1e-4)


def aliases(inputs, result):
    return [[a.untyped_storage() is b.untyped_storage() for b in tensors(inputs)] for a in tensors(result)]


def forward(info, sample, device):
    cpu_inputs, expected = call(info, sample, torch.device("cpu"))
    inputs, actual = call(info, sample, device)
    if info.name in UNINITIALISED or info.name.startswith("resize_"):
        assert (actual.shape, actual.stride()) == (expected.shape, expected.stride())
    else:
        close(actual, expected)
        close(tensors(inputs), tensors(cpu_inputs))
    if tensors(inputs) or "device" in sample.kwargs:
        assert all(tensor.device == device for tensor in tensors(actual))
    assert aliases(inputs, actual) == aliases(cpu_inputs, expected)


def backward(info, sample, device):
    grads = []
    for place in (torch.device("cpu"), device):
        inputs, result = call(info, sample, place, grad=True)
        outputs = [t for t in tensors(sample.output_process_fn_grad(result)) if t.requires_grad]
        wanted = [t for t in tensors(inputs) if t.requires_grad]
        weights = [torch.linspace(1, 2, t.numel()).reshape(t.shape).to(place, t.dtype) for t in outputs]
        grads.append(torch.autograd.grad(outputs, wanted, weights, allow_unused=True) if outputs and wanted else ())
    close(grads[1], grads[0])


def out(info, sample, device):
    _, expected = call(info, sample, torch.device("cpu"))
    if not tensors(expected):
        return
    for shape_of in (lambda t: t.shape, lambda t: (0,)):
        results = []
        for place in (torch.device("cpu"), device):
            given = tree_map(lambda t, p=place, f=shape_of: torch.zeros(f(t), dtype=t.dtype, device=p), expected)
            try:
                _, returned = call(info, sample, place, out=given)
            except (RuntimeError, TypeError):
                if place == device:
                    raise
                break  # The CPU refuses this `out` too.
            results.append((given, [a is b for a, b in zip(tensors(returned), tensors(given), strict=False)]))
        if results and info.name not in UNINITIALISED:
            close(results[1], results[0])


def applies(info):
    needs_other_device = "sparse" in info.name or info.name.startswith("jiterator")
    return info.supports_dtype(torch.float32, "cpu") and not needs_other_device


def main(name, *only):
    warnings.simplefilter("ignore")
    device = enable(name)
    passed, failed = collections.Counter(), {}
    for info in op_db:
        if (only and info.name not in only) or not applies(info):
            continue
        differentiable = info.supports_autograd and torch.float32 in info.supported_backward_dtypes("cpu")
        for check in [forward] + [backward] * differentiable + [out] * info.supports_out:
            samples = info.sample_inputs("cpu", torch.float32, requires_grad=check is backward)
            try:
                for sample in itertools.islice(samples, SAMPLES):
                    check(info, sample, device)
            except Exception as error:
                failed[f"{info.full_name} {check.__name__}"] = f"{type(error).__name__}: {error}"[:300]
            else:
                passed[check.__name__] += 1
    print(json.dumps({"passed": passed, "failed": failed}, indent=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
