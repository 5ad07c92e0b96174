"""Rules of the ops that tell about a sequence or a device, rather than compute on a tensor."""

from typing import Any

import torch

from ..call.registry import register_infer
from ..schema.spec import TensorSpec
from .checks import check_dtype, with_shape

_FLOAT_STATUS = TensorSpec((8,), torch.int32)


@register_infer("SequenceLen")
def sequence_len(sequence: tuple[Any, ...]) -> TensorSpec:
    return TensorSpec((), torch.int64)


@register_infer("NPUGetFloatStatusV2")
@register_infer("NPUClearFloatStatusV2")
def float_status(addr: TensorSpec) -> TensorSpec:
    check_dtype(addr, "addr", [_FLOAT_STATUS.dtype])
    with_shape(addr, "addr", _FLOAT_STATUS.shape, "like the register")
    return _FLOAT_STATUS
