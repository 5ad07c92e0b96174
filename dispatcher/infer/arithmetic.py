"""Rules of the elementwise ops."""

from ..registry import register_infer
from ..spec import TensorSpec
from .dtypes import Operand, promote, shape_of
from .shapes import broadcast_shape


@register_infer("Mul")
def mul(input: Operand, other: Operand) -> TensorSpec:
    shape = broadcast_shape(shape_of(input), shape_of(other), "input", "other")
    return TensorSpec(shape, promote(input, other, "input", "other"))
