"""The files that `pyboost new-device` writes, as templates."""

_DEVICE = '''\
"""The $name device. NumPy stands in for its driver: replace it with yours."""

${imports}import numpy as np
import torch
from torch import Tensor

import pyboost as pb

DTYPES = $dtypes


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


$kernels'''

_MUL = """\
# This serves `x * y`, `torch.mul` and `pb.mul`. Other ops, and other dtypes, fall back to the CPU.
@pb.register("Mul", device="$name", dtypes=list(DTYPES))
def mul(op: pb.OpRunner, input: Tensor, other: Tensor) -> Tensor:
    out = op.empty(op.infer(input, other))
    with np.errstate(all="ignore"):
        np.multiply(array(op, input), array(op, other), out=array(op, out), dtype=DTYPES[out.dtype])
    return out
"""

_HELPERS = '''\
def places(index: np.ndarray) -> tuple[np.ndarray, ...]:
    """The elements that `index` picks along the last axis, as NumPy's indexing wants them."""
    return *np.indices(index.shape, sparse=True)[:-1], index


def wide(x: np.ndarray) -> np.dtype:
    """The dtype to add in. A long sum drifts in float32; a device with nothing wider can add in blocks."""
    return np.dtype(np.float64) if x.dtype.kind == "f" else x.dtype


'''

_FUNCTIONAL = """\
primitive("PrimExp", np.exp)
primitive("PrimExpm1", np.expm1)
primitive("PrimLog", np.log)
primitive("PrimLog1p", np.log1p)
primitive("PrimSqrt", np.sqrt)
primitive("PrimSin", np.sin)
primitive("PrimCos", np.cos)
primitive("PrimTanh", np.tanh)
primitive("PrimErf", np.vectorize(math.erf))
primitive("PrimErfc", np.vectorize(math.erfc))
primitive("PrimFloor", np.floor)
primitive("PrimPow", np.float_power)
primitive("PrimAtan2", np.arctan2)
primitive("PrimAdd", np.add)
primitive("PrimSub", np.subtract)
primitive("PrimMul", np.multiply)
primitive("PrimDiv", lambda x, y: x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y)
primitive("PrimFmod", np.fmod)
primitive("PrimAnd", np.bitwise_and)
primitive("PrimXor", np.bitwise_xor)
primitive("PrimMaximum", np.maximum)
primitive("PrimLt", np.less)
primitive("PrimEq", np.equal)
primitive("PrimWhere", np.where)
primitive("PrimSum", lambda x: x.sum(-1, wide(x)))
primitive("PrimCumsum", lambda x: x.cumsum(-1, wide(x)))
primitive("PrimAmax", lambda x: x.max(-1))
primitive("PrimArgsort", lambda x: x.argsort(-1, kind="stable"))
primitive("PrimBmm", np.matmul)
primitive("PrimGather", lambda x, index: x[places(index)])
"""

_PRIMITIVES = '''\
def primitive(name: str, compute) -> None:
    """Makes a function of arrays the kernel of a primitive. `pyboost ops NAME` prints what it must do."""

    @pb.register(name, device="$name", dtypes=list(DTYPES))
    def kernel(op: pb.OpRunner, *args) -> Tensor:
        spec = op.infer(*args)
        with np.errstate(all="ignore"):
            values = compute(*[array(op, arg) if isinstance(arg, Tensor) else arg for arg in args])
        if op.schema.args[0].written:
            return args[0]
        out = op.empty(spec)
        array(op, out)[...] = values
        return out


${helpers}def uniform(out: np.ndarray, seed: int) -> None:
    bits = np.arange(1, len(out) + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(seed)
    bits = (bits ^ bits >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> 27) * np.uint64(0x94D049BB133111EB)
    out[:] = ((bits ^ bits >> 31) >> 40) / 2**24


${functional}primitive("PrimScatter", lambda out, index, x: np.put_along_axis(out, index, x, -1))
primitive("PrimScatterAdd", lambda out, index, x: np.add.at(out, places(index), x))
primitive("PrimScatterMax", lambda out, index, x: np.maximum.at(out, places(index), x))
primitive("PrimCopy", lambda out, x: np.copyto(out, x, "unsafe"))
primitive("PrimIota", lambda out: np.copyto(out, np.arange(len(out))))
primitive("PrimUniform", uniform)
'''

_ARRAY_DEVICE = '''\
"""The $name device. NumPy stands in for its runtime: replace it with yours. No array is written once it is returned."""

import math

import numpy as np
import torch
from torch import Tensor

import pyboost as pb

DTYPES = $dtypes


class $cls(pb.ArrayDevice):
    name = "$name"
    namespace = np  # for reshape, transpose, broadcast_to, concatenate and take
    dtypes = DTYPES

    def upload(self, values: Tensor) -> np.ndarray:
        return values.numpy()

    def download(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(np.array(array))

    def compile(self, graph):
        # The graph is a function of arrays. Hand it to your runtime's tracer here, such as jax.jit or mx.compile.
        return graph


def primitive(name: str, compute) -> None:
    """Makes a function of arrays the kernel of a primitive. `pyboost ops NAME` prints what it must do."""

    @pb.register(name, device="$name", dtypes=list(DTYPES))
    def kernel(op: pb.OpRunner, *args) -> np.ndarray:
        with np.errstate(all="ignore"):
            values = np.asarray(compute(*args))
            return values.astype(np.float32) if values.dtype == np.float64 else values  # NumPy may have widened it.


${helpers}def scatter(at, out: np.ndarray, index: np.ndarray, x: np.ndarray) -> np.ndarray:
    """A primitive that writes `out` returns its new value."""
    at(out := out.copy(), places(index), x)
    return out


def uniform(out: pb.TensorSpec, seed: np.ndarray) -> np.ndarray:
    bits = np.arange(1, out.shape[0] + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15) + seed.astype(np.uint64)
    bits = (bits ^ bits >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> 27) * np.uint64(0x94D049BB133111EB)
    return (((bits ^ bits >> 31) >> 40) / 2**24).astype(DTYPES[out.dtype])


${functional}primitive("PrimScatter", lambda *args: scatter(np.ndarray.__setitem__, *args))
primitive("PrimScatterAdd", lambda *args: scatter(np.add.at, *args))
primitive("PrimScatterMax", lambda *args: scatter(np.maximum.at, *args))
primitive("PrimCopy", lambda out, x: x.astype(DTYPES[out.dtype]))
primitive("PrimIota", lambda out: np.arange(out.shape[0], dtype=DTYPES[out.dtype]))
primitive("PrimUniform", uniform)
'''

ONE_KERNEL = {"imports": "", "dtypes": "{torch.float32: np.float32, torch.int64: np.int64}", "kernels": _MUL}
ALL_PRIMITIVES = {
    "imports": "import math\n\n",
    "dtypes": "{torch.float32: np.float32, torch.int64: np.int64, torch.int32: np.int32, torch.bool: np.bool_}",
    "helpers": _HELPERS,
    "functional": _FUNCTIONAL,
    "kernels": _PRIMITIVES,
}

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
ARRAY_FILES = FILES | {"$module.py": _ARRAY_DEVICE}
