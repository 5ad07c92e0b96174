"""The globals of every generated function. Each starts with an underscore, so no argument's name can shadow it."""

import torch

from .diagnose import diagnose
from .routing import dispatch

_dispatch, _diagnose = dispatch, diagnose
_type, _isinstance, _Exception = type, isinstance, Exception
_tuple, _int, _float, _bool, _str = tuple, int, float, bool, str
_Tensor, _dtype = torch.Tensor, torch.dtype
_NUMBERS, _SEQUENCES = (float, int, bool, complex), (list, tuple)
