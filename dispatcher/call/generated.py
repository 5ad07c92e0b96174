"""The globals of every generated function. Each starts with an underscore, so no argument's name can shadow it."""

import torch

from ..schema.enums import DEVICE_ALIASES, DEVICE_BY_ID, DTYPE_BY_ID, DTYPE_BY_NAME
from ..schema.values import Value
from ..torch_private import is_traced
from .diagnose import diagnose
from .dispatch import dispatch
from .op import CPU

_dispatch, _diagnose, _is_traced = dispatch, diagnose, is_traced
_type, _isinstance, _Exception = type, isinstance, Exception
_tuple, _int, _float, _bool, _str = tuple, int, float, bool, str
_Tensor, _dtype, _device, _Value, _CPU = torch.Tensor, torch.dtype, torch.device, Value, CPU
_NUMBERS, _SEQUENCES, _NAMES = (float, int, bool, complex), (list, tuple), (str, int)
_DTYPES = DTYPE_BY_ID | DTYPE_BY_NAME
_DEVICES = {key: CPU for key, name in ({"cpu": "cpu"} | DEVICE_ALIASES | DEVICE_BY_ID).items() if name == "cpu"}
