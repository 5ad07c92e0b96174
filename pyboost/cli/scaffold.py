"""The files that `pyboost new-device` writes, as templates."""

_DEVICE = '''\
"""The $name device. NumPy stands in for its driver: replace it with yours."""

import numpy as np
import torch
from torch import Tensor

import pyboost as pb

DTYPES = {torch.float32: np.float32, torch.int64: np.int64}


class $cls(pb.Device):
    name = "$name"

    def allocate(self, nbytes: int) -> np.ndarray:
        # A buffer is any object. It is freed when it is dropped.
        return np.empty(nbytes, np.uint8)

    def write(self, buffer: np.ndarray, offset: int, data: memoryview) -> None:
        buffer[offset : offset + data.nbytes] = data

    def read(self, buffer: np.ndarray, offset: int, out: memoryview) -> None:
        out[:] = buffer[offset : offset + out.nbytes].data


def array(op: pb.OpRunner, tensor: Tensor) -> np.ndarray:
    """The tensor's elements, in place. A tensor may start anywhere in its buffer, and have any strides."""
    dtype, size = DTYPES[tensor.dtype], tensor.element_size()
    if tensor.numel() == 0:
        return np.empty(tensor.shape, dtype)
    strides = [stride * size for stride in tensor.stride()]
    return np.ndarray(tensor.shape, dtype, op.device.buffer(tensor), tensor.storage_offset() * size, strides)


# This serves `x * y`, `torch.mul` and `pb.mul`. Other ops, and other dtypes, fall back to the CPU.
@pb.register("Mul", device="$name", dtypes=list(DTYPES))
def mul(op: pb.OpRunner, input: Tensor, other: Tensor) -> Tensor:
    out = op.empty(op.infer(input, other))
    with np.errstate(all="ignore"):
        np.multiply(array(op, input), array(op, other), out=array(op, out), dtype=DTYPES[out.dtype])
    return out
'''

_PYPROJECT = """\
[build-system]
requires = ["setuptools>=69"]
build-backend = "setuptools.build_meta"

[project]
name = "$package"
version = "0.1.0"
description = "The $name device for PyTorch"
readme = "README.md"
requires-python = ">=3.10"
dependencies = ["pyboost-dispatcher", "numpy"]

[project.optional-dependencies]
test = ["pytest", "expecttest"]

# This is how pyboost finds the device.
[project.entry-points."pyboost.devices"]
$name = "$module:$cls"

[tool.setuptools]
py-modules = ["$module"]

[tool.pytest.ini_options]
testpaths = ["tests"]
pythonpath = ["."]
"""

_TESTS = """\
import torch
from $module import $cls

import pyboost as pb
from pyboost.testing import conformance_tests

device = pb.enable_device($cls)

# One test for the device's memory, and one for each kernel that it registers.
test_conformance = conformance_tests($cls)


def test_the_operator_reaches_the_kernel():
    x = torch.tensor([1.0, 2.0, 3.0], device=device)
    with pb.fallback_policy("error"):
        y = x * x
    assert y.cpu().tolist() == [1.0, 4.0, 9.0]
"""

_TRAIN = '''\
"""Trains a small model on $name. To see which ops fell back: pyboost run --device $name train.py"""

import torch
from torch import nn

import pyboost as pb

device = pb.enable_device("$name")
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 1)).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
x = torch.randn(64, 16).to(device)
y = x[:, :1] * x[:, 1:2]

for step in range(20):
    error = model(x) - y
    loss = (error * error).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 5 == 0:
        print(f"step {step}: loss {loss.item():.4f}")
'''

_README = """\
# $package

The `$name` device for PyTorch, as a pyboost plugin. All of it is in `$module.py`.

In an environment that has pyboost:

```sh
pip install -e ".[test]"
pyboost run --device $name train.py  # which op to write next
pyboost check $name  # each kernel against the CPU; pytest runs the same checks
pyboost run --device $name --shadow train.py  # the same, inside a model
```
"""

FILES = {
    "$module.py": _DEVICE,
    "pyproject.toml": _PYPROJECT,
    "README.md": _README,
    "train.py": _TRAIN,
    "tests/test_$module.py": _TESTS,
}
