"""The group, layer and batch norms."""

import math

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ...dispatcher import ArgumentValueError, OpRunner, TensorSpec, register, register_infer
from ...dispatcher.compiled.entries import compiled
from ...dispatcher.infer.checks import (
    FLOATS,
    check_at_least,
    check_dtype,
    check_min_rank,
    check_same_dtype,
    or_float32,
    with_shape,
)
from ...dispatcher.infer.shapes import Shape, check_not_negative, replaced
from ...dispatcher.schema.spec import UNKNOWN
from ...dispatcher.signals import unless_interrupt
from ...dispatcher.tensors import widened
from ...dispatcher.writes import check_apart
from ..strides import Layout, pad_order

Specs = tuple[TensorSpec, ...]

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


@register_infer("GroupNorm")
def infer_group_norm(
    input: TensorSpec, num_groups: int, weight: TensorSpec | None, bias: TensorSpec | None, eps: float
) -> Specs:
    check_at_least(num_groups, "num_groups", 1)
    output, channels, dtype = _per_channel(input, "input", weight=weight, bias=bias)
    if channels != UNKNOWN and channels % num_groups:
        raise ArgumentValueError(
            f"num_groups is {num_groups}, which does not divide the {channels} channels of input (shape {input.shape})"
        )
    if 0 in input.shape[1:] and not _aten_takes_empty_groups():
        raise ArgumentValueError(f"input has shape {input.shape}, but torch {torch.__version__} refuses empty groups")
    statistic = TensorSpec((max(input.shape[0], UNKNOWN), num_groups), dtype)
    return output, statistic, statistic


def _aten_takes_empty_groups() -> bool:
    try:
        torch.native_group_norm(torch.empty(1, 1, 0, device="cpu"), None, None, 1, 1, 0, 1, 1e-5)
    except unless_interrupt(RuntimeError):
        return False
    return True


@register("GroupNorm", device="cpu")
def group_norm(
    op: OpRunner, input: Tensor, num_groups: int, weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    batch, channels, *space = input.shape
    has_sizes = not is_dynamo_compiling() and type(input.numel()) is int
    if has_sizes and not input.numel():
        op.infer(input, num_groups, weight, bias, eps)  # Some releases of ATen check nothing then.
    # This kernel reads raw memory. Only the CPU's also knows channels last, and it takes the order that pad would.
    if not input.is_contiguous():
        is_last = has_sizes and input.is_cpu and pad_order(Layout(input.shape, input.stride()))[-1] == 1
        order = _CHANNELS_LAST.get(input.dim()) if is_last else None
        input = input.contiguous(memory_format=order or torch.contiguous_format)
    weight = None if weight is None else weight.contiguous()
    bias = None if bias is None else bias.contiguous()
    output, mean, rstd = torch.native_group_norm(
        input, weight, bias, batch, channels, math.prod(space), num_groups, eps
    )
    # ATen ties the statistics into the graph, but not every release has their derivatives.
    return (output, mean.detach(), rstd.detach()) if mean.requires_grad else (output, mean, rstd)


@register_infer("LayerNormExt")
def infer_layer_norm_ext(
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


@register("LayerNormExt", device="cpu")
@compiled("LayerNormExt")
def layer_norm_ext(
    op: OpRunner,
    input: Tensor,
    normalized_shape: tuple[int, ...],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    return torch.native_layer_norm(input, normalized_shape, weight, bias, eps)


@register_infer("BNInferGrad")
def infer_bn_infer_grad(grads: TensorSpec, scale: TensorSpec, batch_variance: TensorSpec, epsilon: float) -> TensorSpec:
    check_at_least(epsilon, "epsilon", 0)
    return _per_channel(grads, "grads", scale=scale, batch_variance=batch_variance)[0]


@register("BNInferGrad", device="cpu")
def bn_infer_grad(op: OpRunner, grads: Tensor, scale: Tensor, batch_variance: Tensor, epsilon: float) -> Tensor:
    op.infer(grads, scale, batch_variance, epsilon)
    return infer_grad(grads, _along_channels(scale, grads), _along_channels(batch_variance, grads), epsilon)


@register_infer("BNTrainingUpdate")
def infer_bn_training_update(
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


@register("BNTrainingUpdate", device="cpu")
def bn_training_update(
    op: OpRunner,
    x: Tensor,
    sum: Tensor,
    square_sum: Tensor,
    scale: Tensor,
    offset: Tensor,
    mean: Tensor,
    variance: Tensor,
    epsilon: float,
    factor: float,
) -> tuple[Tensor, ...]:
    vectors = (sum, square_sum, scale, offset, mean, variance)
    op.infer(x, *vectors, epsilon, factor)
    check_apart({"mean": mean, "variance": variance})
    count = x.shape[0] * math.prod(x.shape[2:])
    y, *statistics = training_update(x, tuple(_along_channels(v, x) for v in vectors), count, epsilon, factor)
    new_mean, new_variance, batch_mean, batch_variance = (statistic.flatten() for statistic in statistics)
    with torch.no_grad():
        mean.copy_(new_mean.detach())  # A graph does not record `no_grad`.
        variance.copy_(new_variance.detach())
    return y, mean, variance, batch_mean, batch_variance


# npusim shares these two. They hold in any layout, if the vectors broadcast against the data.


def infer_grad(grads: Tensor, scale: Tensor, batch_variance: Tensor, epsilon: float) -> Tensor:
    return (grads * (widened(scale) / torch.sqrt(widened(batch_variance) + epsilon))).to(grads.dtype)


def training_update(
    x: Tensor, vectors: tuple[Tensor, ...], count: int, epsilon: float, factor: float
) -> tuple[Tensor, ...]:
    """The five results of BNTrainingUpdate, for `count` elements per channel. It writes to nothing."""
    total, square_total, scale, offset, mean, variance = map(widened, vectors)
    batch_mean = total / count
    batch_variance = square_total / count - batch_mean * batch_mean
    y = scale * (x - batch_mean) / torch.sqrt(batch_variance + epsilon) + offset
    unbias = count / (count - 1) if count > 1 else 0
    new_mean = (1 - factor) * mean + factor * batch_mean
    new_variance = (1 - factor) * variance + factor * unbias * batch_variance
    statistics = (new_mean, new_variance, batch_mean, batch_variance)
    return y.to(x.dtype), *(statistic.to(vectors[0].dtype) for statistic in statistics)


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


def _along_channels(vector: Tensor, data: Tensor) -> Tensor:
    return vector.reshape(*vector.shape, *[1] * (data.dim() - 2))
