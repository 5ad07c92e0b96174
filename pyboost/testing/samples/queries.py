"""Samples of the ops that tell about a sequence or a device."""

from torch import int32

from ..conformance.sampling import TensorMaker
from .entries import Samples, entry, floats, ints

_NO_REGISTER = {"shape (8,)": (ints([0]),), "must be int32": (floats(8),)}


@entry("SequenceLen", reference=len, bad={"tuple or list": (3,)})
def sequence_len(make: TensorMaker) -> Samples:
    yield ((make(2), make(), 3),)
    yield ((),)
    yield ([1, 2.5, "a"],)


@entry("NPUGetFloatStatusV2", reference=None, dtypes=(int32,), bad=_NO_REGISTER)
@entry("NPUClearFloatStatusV2", reference=None, dtypes=(int32,), bad=_NO_REGISTER)
def float_status(make: TensorMaker) -> Samples:
    yield (make(8),)
