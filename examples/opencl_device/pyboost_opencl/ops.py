"""The customize functions. Each says which axes are shared out among work items; a further, last axis is a row."""

from torch import Tensor

import pyboost as pb

from .device import C_TYPES


def kernel(*names: str):
    def register(function):
        for name in names:
            pb.register(f"Prim{name}", device="ocl", dtypes=list(C_TYPES))(function)
        return function

    return register


@kernel("Exp", "Expm1", "Log", "Log1p", "Sqrt", "Sin", "Cos", "Tanh", "Erf", "Erfc", "Floor", "Pow", "Atan2")
@kernel("Add", "Sub", "Mul", "Div", "Fmod", "And", "Xor", "Maximum", "Lt", "Eq", "Where")
def elementwise(op: pb.OpRunner, *inputs: Tensor) -> Tensor:
    out = op.empty(op.infer(*inputs))
    return op.device.launch(op.name, inputs[-1].dtype, out.shape, [out, *inputs])


@kernel("Sum", "Cumsum", "Amax", "Argsort")
def by_row(op: pb.OpRunner, x: Tensor) -> Tensor:
    return op.device.launch(op.name, x.dtype, x.shape[:-1], [op.empty(op.infer(x)), x])


@kernel("Bmm")
def bmm(op: pb.OpRunner, x: Tensor, y: Tensor) -> Tensor:
    out = op.empty(op.infer(x, y))
    rows, columns = (each.expand(*out.shape, -1) for each in (x[:, :, None], y.mT[:, None]))
    return op.device.launch(op.name, x.dtype, out.shape, [out, rows, columns])


@kernel("Gather")
def gather(op: pb.OpRunner, x: Tensor, index: Tensor) -> Tensor:
    out = op.empty(op.infer(x, index))
    return op.device.launch(op.name, x.dtype, out.shape, [out, x.unsqueeze(-2).expand(*out.shape, -1), index])


@kernel("Scatter", "ScatterAdd", "ScatterMax")
def scatter(op: pb.OpRunner, out: Tensor, index: Tensor, x: Tensor) -> Tensor:
    op.infer(out, index, x)
    return op.device.launch(op.name, x.dtype, x.shape[:-1], [out, index, x])


@kernel("Copy")
def copy(op: pb.OpRunner, out: Tensor, x: Tensor) -> Tensor:
    op.infer(out, x)
    return op.device.launch(f"PrimCopy_{C_TYPES[x.dtype][0]}", out.dtype, out.shape, [out, x])


@kernel("Iota", "Uniform")
def fill(op: pb.OpRunner, out: Tensor, *seed: int) -> Tensor:
    op.infer(out, *seed)
    return op.device.launch(op.name, out.dtype, out.shape, [out], *seed)
