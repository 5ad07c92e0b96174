"""Mul, on the AI CPU: the chip's general-purpose processor, which works on whole tensors."""

from itertools import permutations

import torch
from torch import Tensor

from ...dispatcher import OpRunner, Unsupported, register
from ..strides import Layout, elementwise_strides
from .aicore import INTEGERS, check_rank

_INEXACT = (torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.complex128)
_DTYPES = (*INTEGERS, *_INEXACT)
_NEVER_MIXED = (torch.uint16, torch.uint32, torch.uint64)
_ROWS = frozenset([*((dtype, dtype) for dtype in _DTYPES), *permutations(set(_DTYPES) - set(_NEVER_MIXED), 2)])


@register("Mul", device="npusim")
def mul(op: OpRunner, input: Tensor | complex, other: Tensor | complex) -> Tensor:
    spec = op.infer(input, other)
    check_rank(spec)
    # A Python number counts as the dtype of the result.
    left, right = (each.dtype if isinstance(each, Tensor) else spec.dtype for each in (input, other))
    if (left, right) not in _ROWS or spec.dtype not in _DTYPES:
        raise Unsupported(f"its kernel has no row for {left} and {right}")

    tensors = [each for each in (input, other) if isinstance(each, Tensor)]
    if all(tensor.is_contiguous() for tensor in tensors):
        output = op.empty(spec)
    else:
        layouts = [Layout(t.shape, t.stride()) if isinstance(t, Tensor) else Layout((), ()) for t in (input, other)]
        strides = elementwise_strides(layouts, spec.shape)
        output = torch.empty_strided(spec.shape, strides, dtype=spec.dtype, device=op.device.name)
    if not isinstance(input, Tensor):
        input, other = other, input  # torch keeps a number's precision only on the right-hand side.
    operands = [op.device.host_tensor(t) if isinstance(t, Tensor) and not t.is_cpu else t for t in (input, other)]
    torch.mul(*operands, out=op.device.host_tensor(output))
    op.record(unit="aicpu")
    return output
