"""The customize functions. Each lays out a row of numbers per axis, in the order of its struct in kernels.cl."""

import numpy as np
import torch
from torch import Tensor

import pyboost as pb

# A dtype's position is its code in kernels.cl.
C_TYPES = {
    torch.bool: "uchar",
    torch.uint8: "uchar",
    torch.int8: "char",
    torch.int16: "short",
    torch.int32: "int",
    torch.int64: "long",
    torch.float32: "float",
    torch.float64: "double",
}


@pb.register("Mul", device="ocl", dtypes=list(C_TYPES))
def mul(op: pb.OpRunner, input: Tensor, other: Tensor) -> Tensor:
    spec = op.infer(input, other)
    if torch.float64 in (input.dtype, other.dtype) and not op.device.has_float64:
        raise pb.Unsupported("this OpenCL device has no float64")
    out = op.empty(spec)
    left, right = input.expand(spec.shape), other.expand(spec.shape)
    axes = list(zip(spec.shape, left.stride(), right.stride(), strict=True))
    codes = [list(C_TYPES).index(tensor.dtype) for tensor in (left, right)]
    return _launch(op, f"mul_{C_TYPES[spec.dtype]}", axes, out, [left, right], *codes)


@pb.register("Pad", device="ocl")
def pad(op: pb.OpRunner, input: Tensor, paddings: tuple[tuple[int, int], ...], value: complex) -> Tensor:
    out = op.empty(op.infer(input, paddings, value))
    axes = list(zip(out.shape, input.shape, input.stride(), (before for before, _ in paddings), strict=True))
    fill = torch.empty(1, dtype=input.dtype, device="cpu").fill_(value).view(torch.uint8).numpy()
    return _launch(op, f"pad_{input.element_size()}", axes, out, [input], np.void(fill.tobytes()))


@pb.register("Tile", device="ocl")
def tile(op: pb.OpRunner, input: Tensor, dims: tuple[int, ...]) -> Tensor:
    out = op.empty(op.infer(input, dims))
    input = input[(None,) * (out.dim() - input.dim())]
    axes = list(zip(out.shape, input.shape, input.stride(), strict=True))
    return _launch(op, f"tile_{input.element_size()}", axes, out, [input])


def _launch(
    op: pb.OpRunner, kernel: str, axes: list[tuple[int, ...]], out: Tensor, inputs: list[Tensor], *args: object
) -> Tensor:
    if out.numel():
        places = [part for tensor in inputs for part in (op.device.buffer(tensor), tensor.storage_offset())]
        op.device.launch(kernel, out.numel(), axes, op.device.buffer(out), *places, *args)
    return out
