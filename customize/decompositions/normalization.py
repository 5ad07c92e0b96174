"""The norms. Models spend much of their launches here, so these rules are leaner than torch's."""

import math
from typing import Any

import torch
from torch import Tensor

from ...dispatcher.decompose.decomposition import decomposes
from ...dispatcher.decompose.pieces import blocks, share_of
from ...dispatcher.tensors import map_tensors, widened
from ...dispatcher.torch_private import decomposition_of
from .operands import as_tensor, common, require, where
from .reductions import centred, count_of

Triple = tuple[Tensor, Tensor, Tensor]


def _standardised(x: Tensor, dims: list[int], eps: float) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`x` with mean 0 and variance 1; and its mean, its variance and the factor that it took."""
    deviations, mean = centred(x, dims)
    variance = (deviations * deviations).mean(dims, True)
    factor = (variance + eps).rsqrt()
    return deviations * factor, mean, variance, factor


def _without_overflow(x: Tensor, dims: list[int], eps: float) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The same. Values whose squares might overflow are first scaled by a power of two, which changes no digit."""
    bits = math.frexp(torch.finfo(x.dtype).max)[1]
    is_large = (x * x).sum(dims, True) > 2.0 ** (bits * 3 // 4)
    scale = where(is_large, 2.0 ** -(bits * 5 // 8), as_tensor(1, x.dtype))
    deviations, mean = centred(x * scale, dims)
    variance = (deviations * deviations).mean(dims, True)
    unit = where(variance == 0, 1, scale)  # Equal values have only eps, which must not be scaled away.
    factor = (variance + unit * eps * unit).rsqrt()
    return deviations * factor, mean / scale, variance / unit / unit, factor * unit


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None, shape: list[int]) -> Tensor:
    x = x if weight is None else x * weight.view(shape)
    return x if bias is None else x + bias.view(shape)


@decomposes("native_layer_norm")
def layer_norm(x: Tensor, shape: list[int], weight: Tensor | None, bias: Tensor | None, eps: float) -> Triple:
    out, mean, _, factor = _without_overflow(x, list(range(-len(shape), 0)), eps)
    return _affine(out, weight, bias, shape), mean, factor


@decomposes("native_group_norm")
def group_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, batch: int, channels: int, area: int, groups: int, eps: float
) -> Triple:
    out, mean, _, factor = _without_overflow(x.reshape(batch, groups, channels // groups * area), [-1], eps)
    out = _affine(out.view(batch, channels, area), weight, bias, [channels, 1])
    return out.view(x.shape), mean.squeeze(-1), factor.squeeze(-1)


@decomposes("native_group_norm_backward", widens=False)
def group_norm_backward(
    grad: Tensor, x: Tensor, mean: Tensor, factor: Tensor, weight: Tensor | None, batch: int, *options: Any
) -> list[Tensor | None]:
    """torch's rule, for some of the batch at a time. It holds several sums for each channel of each member."""
    torchs_rule = decomposition_of(torch.ops.aten.native_group_norm_backward.default)
    assert torchs_rule is not None
    found = []
    for (at,) in blocks([batch], x.numel() // max(batch, 1), share_of(x)):
        parts = map_tensors(widened, (grad[at], x[at], mean[at], factor[at], weight))
        slopes, *sums = torchs_rule(*parts, at.stop - at.start, *options)
        found.append((slopes if slopes is None else slopes.to(x.dtype), *sums))
    if len(found) == 1:
        return list(found[0])
    slopes, *sums = zip(*found, strict=True)
    totals = [None if each[0] is None else torch.stack(each).sum(0) for each in sums]
    return [None if slopes[0] is None else torch.cat(slopes), *totals]


@decomposes("native_batch_norm", "_native_batch_norm_legit")
def batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Triple:
    dims, shape = [0, *range(2, x.dim())], [-1] + [1] * (x.dim() - 2)
    require((running_mean is None) == (running_var is None), "both statistics or neither")
    if not training:
        assert running_mean is not None and running_var is not None
        out = (x - running_mean.view(shape)) * (running_var.to(x.dtype).view(shape) + eps).rsqrt()
        return _affine(out, weight, bias, shape), x.new_empty(0), x.new_empty(0)

    # For the usual layouts the CPU lets the variance overflow, and then gives 0. For the others it works in float64.
    is_usual = x.is_contiguous() or (x.dim() in (4, 5) and x.movedim(1, -1).is_contiguous())
    out, mean, variance, factor = (_standardised if is_usual else _without_overflow)(x, dims, eps)
    mean = where(mean == mean, mean, x.mean(dims, True))  # The CPU's is a plain sum, which keeps an infinity.
    out, count = _affine(out, weight, bias, shape), count_of(x, dims)
    if running_mean is not None and running_var is not None:
        require(count > 1, "more than one value in a channel")
        new_mean = torch.add(running_mean.to(x.dtype) * (1 - momentum), mean.view(-1), alpha=momentum)
        new_var = torch.add(
            running_var.to(x.dtype) * (1 - momentum), variance.view(-1), alpha=momentum * count / (count - 1)
        )
        running_mean.copy_(new_mean)
        running_var.copy_(new_var)
    return out, mean.view(-1), factor.view(-1)


@decomposes("_native_batch_norm_legit.no_stats")
def batch_norm_without_statistics(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, training: bool, momentum: float, eps: float
) -> Triple:
    return batch_norm(x, weight, bias, None, None, training, momentum, eps)


@decomposes("_batch_norm_with_update")
def batch_norm_with_update(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, var: Tensor, momentum: float, eps: float
) -> tuple[Tensor, ...]:
    return *batch_norm(x, weight, bias, mean, var, True, momentum, eps), x.new_empty(0, dtype=torch.uint8)


@decomposes("_weight_norm_interface")
def weight_norm(v: Tensor, g: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    others = [axis for axis in range(v.dim()) if axis != dim]
    norms = (v * v).sum(others, True).sqrt() if others else v.abs()
    return v * (g / norms), norms


@decomposes("_weight_norm_interface_backward", widens=False, checks=True)
def weight_norm_backward(grad: Tensor, v: Tensor, g: Tensor, norms: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    require(v.dim() > 1 and grad.shape == v.shape and g.dim() == norms.dim() == v.dim(), "what the forward saved")
    grad, units = common(grad)[0], v / norms
    along = (grad * units).sum([axis for axis in range(v.dim()) if axis != dim], True)
    return ((grad - units * along) * (g / norms)).to(v.dtype), along.to(g.dtype)
