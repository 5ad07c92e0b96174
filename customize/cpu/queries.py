"""The ops that tell about a sequence or a device, rather than compute on a tensor."""

from typing import Any

import torch

from ...dispatcher import OpRunner, TensorSpec, register, register_infer
from ...dispatcher.infer.checks import check_dtype, with_shape

_FLOAT_STATUS = TensorSpec((8,), torch.int32)


@register_infer("SequenceLen")
def infer_sequence_len(sequence: tuple[Any, ...]) -> TensorSpec:
    return TensorSpec((), torch.int64)


@register("SequenceLen", device="*")
def sequence_len(op: OpRunner, sequence: tuple[Any, ...]) -> int:
    return len(sequence)


# These two have no CPU function: only a device has the register.
@register_infer("NPUGetFloatStatusV2")
@register_infer("NPUClearFloatStatusV2")
def infer_float_status(addr: TensorSpec) -> TensorSpec:
    check_dtype(addr, "addr", [_FLOAT_STATUS.dtype])
    with_shape(addr, "addr", _FLOAT_STATUS.shape, "like the register")
    return _FLOAT_STATUS
