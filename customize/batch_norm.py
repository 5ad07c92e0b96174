"""The arithmetic of the batch norm ops. It holds in any layout, if the vectors broadcast against the data."""

import torch
from torch import Tensor

from ..dispatcher.tensors import widened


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
