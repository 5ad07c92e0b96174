"""The group, layer and batch norms."""

import math

import torch
from torch import Tensor

from ...dispatcher import OpRunner, register
from ...dispatcher.writes import check_apart
from ..batch_norm import infer_grad, training_update

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


@register("GroupNorm", device="cpu")
def group_norm(
    op: OpRunner, input: Tensor, num_groups: int, weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    batch, channels, *space = input.shape
    # This kernel reads raw memory. Only the CPU's also knows the channels-last order.
    if not input.is_contiguous():
        order = _CHANNELS_LAST.get(input.dim()) if input.is_cpu and input.stride(1) == 1 else None
        input = input.contiguous(memory_format=order or torch.contiguous_format)
    weight = None if weight is None else weight.contiguous()
    bias = None if bias is None else bias.contiguous()
    output, mean, rstd = torch.native_group_norm(
        input, weight, bias, batch, channels, math.prod(space), num_groups, eps
    )
    # ATen ties the statistics into the graph, but not every release has their derivatives.
    return (output, mean.detach(), rstd.detach()) if mean.requires_grad else (output, mean, rstd)


@register("LayerNormExt", device="cpu")
def layer_norm_ext(
    op: OpRunner,
    input: Tensor,
    normalized_shape: tuple[int, ...],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    return torch.native_layer_norm(input, normalized_shape, weight, bias, eps)


@register("BNInferGrad", device="cpu")
def bn_infer_grad(op: OpRunner, grads: Tensor, scale: Tensor, batch_variance: Tensor, epsilon: float) -> Tensor:
    op.infer(grads, scale, batch_variance, epsilon)
    return infer_grad(grads, _along_channels(scale, grads), _along_channels(batch_variance, grads), epsilon)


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
        mean.copy_(new_mean)
        variance.copy_(new_variance)
    return y, mean, variance, batch_mean, batch_variance


def _along_channels(vector: Tensor, data: Tensor) -> Tensor:
    return vector.reshape(*vector.shape, *[1] * (data.dim() - 2))
