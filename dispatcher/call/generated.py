"""The globals of every generated function. Each starts with two underscores, which no argument's name may."""

import torch

from ..schema.enums import DEVICE_BY_SPELLING, DTYPE_BY_SPELLING
from ..schema.values import Value
from ..torch_private import is_traced
from .diagnose import diagnose
from .dispatch import dispatch
from .op import CPU

__dispatch, __diagnose, __is_traced = dispatch, diagnose, is_traced
__is_compiling = torch.compiler.is_dynamo_compiling
__type, __isinstance, __Exception = type, isinstance, Exception
__tuple, __int, __float, __bool, __str = tuple, int, float, bool, str
__Tensor, __dtype, __device, __Value, __CPU = torch.Tensor, torch.dtype, torch.device, Value, CPU
__NUMBERS, __SEQUENCES, __NAMES = (float, int, bool, complex), (list, tuple), (int, str)
__DTYPES, __DEVICES = DTYPE_BY_SPELLING, DEVICE_BY_SPELLING
