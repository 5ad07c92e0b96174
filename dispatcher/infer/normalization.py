"""Rules of the group, layer and batch norms."""

import torch

from ..call.registry import register_infer
from ..errors import ArgumentValueError
from ..schema.spec import UNKNOWN, TensorSpec
from .checks import FLOATS, check_at_least, check_dtype, check_min_rank, check_same_dtype, or_float32, with_shape
from .shapes import Shape, check_not_negative, replaced

Specs = tuple[TensorSpec, ...]


@register_infer("GroupNorm")
def group_norm(
    input: TensorSpec, num_groups: int, weight: TensorSpec | None, bias: TensorSpec | None, eps: float
) -> Specs:
    check_at_least(num_groups, "num_groups", 1)
    output, channels, dtype = _per_channel(input, "input", weight=weight, bias=bias)
    if channels != UNKNOWN and channels % num_groups:
        raise ArgumentValueError(
            f"num_groups is {num_groups}, which does not divide the {channels} channels of input (shape {input.shape})"
        )
    statistic = TensorSpec((max(input.shape[0], UNKNOWN), num_groups), dtype)
    return output, statistic, statistic


@register_infer("LayerNormExt")
def layer_norm_ext(
    input: TensorSpec, normalized_shape: Shape, weight: TensorSpec | None, bias: TensorSpec | None, eps: float
) -> Specs:
    if not normalized_shape:
        raise ArgumentValueError("normalized_shape is (), but needs at least one extent")
    check_not_negative(normalized_shape, "normalized_shape")
    dtype = _parameter_dtype(input, "input", weight=weight, bias=bias)
    for name, spec in (("weight", weight), ("bias", bias)):
        if spec is not None:
            with_shape(spec, name, normalized_shape, "as normalized_shape says")
    if input.rank is None:
        return input, TensorSpec(input.shape, dtype), TensorSpec(input.shape, dtype)
    kept = input.shape[: -len(normalized_shape)]
    shape = with_shape(input, "input", (*kept, *normalized_shape), "to end in normalized_shape")
    statistic = TensorSpec(kept + (1,) * len(normalized_shape), dtype)
    return TensorSpec(shape, input.dtype), statistic, statistic


@register_infer("BNInferGrad")
def bn_infer_grad(grads: TensorSpec, scale: TensorSpec, batch_variance: TensorSpec, epsilon: float) -> TensorSpec:
    check_at_least(epsilon, "epsilon", 0)
    return _per_channel(grads, "grads", scale=scale, batch_variance=batch_variance)[0]


@register_infer("BNTrainingUpdate")
def bn_training_update(
    x: TensorSpec,
    sum: TensorSpec,
    square_sum: TensorSpec,
    scale: TensorSpec,
    offset: TensorSpec,
    mean: TensorSpec,
    variance: TensorSpec,
    epsilon: float,
    factor: float,
) -> Specs:
    check_at_least(epsilon, "epsilon", 0)
    if not 0 <= factor <= 1:
        raise ArgumentValueError(f"factor is {factor}, but must be from 0 to 1")
    y, channels, dtype = _per_channel(
        x, "x", sum=sum, square_sum=square_sum, scale=scale, offset=offset, mean=mean, variance=variance
    )
    if 0 in (x.shape[0], *x.shape[2:]):
        raise ArgumentValueError(f"x has shape {x.shape}, so its channels have no elements to take statistics of")
    return y, *[TensorSpec((channels,), dtype)] * 4


def _per_channel(data: TensorSpec, name: str, /, **vectors: TensorSpec | None) -> tuple[TensorSpec, int, torch.dtype]:
    """Checks vectors that hold a value per channel. Returns all that is known of `data`, its channels, their dtype."""
    check_min_rank(data, name, 2)
    dtype = _parameter_dtype(data, name, **vectors)
    channels = UNKNOWN if data.rank is None else data.shape[1]
    for vector_name, spec in vectors.items():
        if spec is not None:
            (channels,) = with_shape(spec, vector_name, (channels,), f"for the channels of {name} (shape {data.shape})")
    return data if data.rank is None else TensorSpec(replaced(data.shape, 1, channels), data.dtype), channels, dtype


def _parameter_dtype(data: TensorSpec, name: str, /, **parameters: TensorSpec | None) -> torch.dtype:
    check_dtype(data, name, FLOATS)
    check_same_dtype(**parameters)
    for parameter_name, spec in parameters.items():
        if spec is not None:
            check_dtype(spec, parameter_name, or_float32(data.dtype))
            return spec.dtype
    return data.dtype
