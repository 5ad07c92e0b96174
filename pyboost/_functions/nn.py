"""The layers, under the names of `torch.nn.functional`."""

from torch import Tensor

from ..dispatcher.schema.values import is_set
from .annotations import Ints
from .calls import call_function
from .tensors import copy_

_group_norm, _layer_norm, _silu = call_function("GroupNorm"), call_function("LayerNormExt"), call_function("SiLU")


def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Normalises each sample over `num_groups` groups of its channels (axis 1), then scales and shifts each channel."""
    output: Tensor = _group_norm(input, num_groups, weight, bias, eps)[0]
    return output


def layer_norm(
    input: Tensor, normalized_shape: Ints, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Normalises over the last axes, which must have `normalized_shape`, then scales and shifts each element."""
    output: Tensor = _layer_norm(input, normalized_shape, weight, bias, eps)[0]
    return output


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """Computes `input * sigmoid(input)`. With `inplace`, the result overwrites `input`."""
    if inplace is not False and is_set(inplace, "inplace", "SiLU") and isinstance(input, Tensor):
        # The backward pass needs the values that are about to be overwritten.
        return copy_(input, _silu(input.clone() if input.requires_grad else input))
    output: Tensor = _silu(input)
    return output
