"""Compares `op.infer` with the CPU on every ATen call that OpInfo's samples make. Prints the ops that differ."""

import contextlib
import itertools
import json
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode

import pyboost as pb
from pyboost.dispatcher.tensors import is_dense, tensors_in


def form(shape, dtype, strides):
    return (
        tuple(shape),
        dtype,
        [stride for stride, extent in zip(strides, shape, strict=True) if extent > 1 and all(shape)],
    )


def specs_in(value):
    if isinstance(value, (tuple, list)):
        return [spec for item in value for spec in specs_in(item)]
    return [value] if isinstance(value, pb.TensorSpec) else []


class Comparing(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.compared, self.differences = set(), {}

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        given = tensors_in([*args, *kwargs.values()])
        if func.is_view or func._schema.is_mutable or any(tensor.layout != torch.strided for tensor in given):
            return func(*args, **kwargs)
        result = func(*args, **kwargs)
        try:
            specs = specs_in(pb.OpRunner(func.name()).infer(*args, **kwargs))
        except pb.Unsupported:
            return result  # It has no meta kernel, or its shapes depend on its values.
        except Exception as error:
            specs = str(error)[:200]
        outputs = tensors_in([result])
        if all(tensor.layout == torch.strided and is_dense(tensor) for tensor in outputs):
            self.compared.add(func.name())
            expected = [form(tensor.shape, tensor.dtype, tensor.stride()) for tensor in outputs]
            found = specs if isinstance(specs, str) else [form(s.shape, s.dtype, s.strides) for s in specs]
            if found != expected:
                self.differences.setdefault(func.name(), f"{found}, where the CPU has {expected}")
        return result


warnings.simplefilter("ignore")
mode = Comparing()
for info, dtype in itertools.product(op_db, (torch.float32, torch.float16, torch.int32)):
    if info.supports_dtype(dtype, "cpu") and "sparse" not in info.name:
        for sample in itertools.islice(info.sample_inputs("cpu", dtype), 6 if dtype == torch.float32 else 2):
            with contextlib.suppress(Exception), mode:
                info.op(sample.input, *sample.args, **sample.kwargs)
print(json.dumps({"compared": len(mode.compared), "differences": mode.differences}, indent=1))
