"""The losses for which torch's own rules differ from the CPU."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from ...dispatcher.decompose.decomposition import decomposes
from ...dispatcher.decompose.pieces import Block, assembled
from ...dispatcher.tensors import tensors_in
from .indexing import in_range
from .operands import check, common, gather_last, require, scatter_last, where
from .reductions import by_parts, sums

_NONE, _MEAN, _SUM = range(3)


def _reduced(losses: Tensor, reduction: int) -> Tensor:
    return losses if reduction == _NONE else losses.mean() if reduction == _MEAN else losses.sum()


@decomposes("mse_loss_backward")
def mse_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    require(x.is_floating_point(), "floats")
    return (x - target) * (2 / max(x.numel(), 1) if reduction == _MEAN else 2) * grad


def _of_pairs(losses: Callable[..., Tensor], reduction: int, *tensors: Tensor) -> Tensor:
    """For a loss that each element has by itself."""

    def terms(*parts: Tensor) -> Tensor:
        return losses(*common(*parts))

    x, *others = torch.broadcast_tensors(*tensors)
    if reduction == _NONE:
        return terms(x, *others)
    total = by_parts(sums, terms, None, False, x, *others)
    return total / x.numel() if reduction == _MEAN else total


@decomposes("binary_cross_entropy", widens=False)
def binary_cross_entropy(x: Tensor, target: Tensor, weight: Tensor | None, reduction: int) -> Tensor:
    def losses(x: Tensor, target: Tensor, *weights: Tensor) -> Tensor:
        check(~((x >= 0) & (x <= 1) & (target >= 0) & (target <= 1)), "probabilities")
        out = (target - 1) * (-x).log1p().clamp(min=-100) - target * x.log().clamp(min=-100)
        return out * weights[0] if weights else out

    return _of_pairs(losses, reduction, *tensors_in([x, target, weight]))


def _smoothed(width: float, slope: float, x: Tensor, target: Tensor) -> Tensor:
    """A parabola, which goes on as a line of this slope once the error is `width`."""
    size = (x - target).abs()
    return where(size < width, size * size * (slope / (2 * width)), (size - width / 2) * slope) if width else size


@decomposes("smooth_l1_loss", widens=False)
def smooth_l1(x: Tensor, target: Tensor, reduction: int, beta: float) -> Tensor:
    return _of_pairs(partial(_smoothed, beta, 1), reduction, x, target)


@decomposes("huber_loss", widens=False)
def huber(x: Tensor, target: Tensor, reduction: int, delta: float) -> Tensor:
    return _of_pairs(partial(_smoothed, delta, delta), reduction, x, target)


@decomposes("smooth_l1_loss_backward")
def smooth_l1_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int, beta: float) -> Tensor:
    error = x - target
    slope = where(error <= -beta, -1, where(error >= beta, 1, error / beta))
    return slope * (grad / max(x.numel(), 1) if reduction == _MEAN else grad)


@decomposes("nll_loss_backward", "nll_loss2d_backward")
def nll_backward(
    grad: Tensor, x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignored: int, total_weight: Tensor
) -> Tensor:
    """torch's rule multiplies by a mask of the targets, so that one infinite gradient makes all the classes NaN."""
    out = x.new_zeros(x.shape)
    rows = out.movedim(1, -1) if x.dim() > 1 else out
    target = target.long()[..., None] if x.dim() > 1 else target.long().reshape(-1)[:1]
    is_ignored = target == ignored
    classes = in_range(where(is_ignored, 0, target), rows.shape[-1])
    share = -(grad / total_weight if reduction == _MEAN else grad)
    share = share[..., None] if reduction == _NONE and x.dim() > 1 else share
    if weight is not None:
        share = share * gather_last(weight.reshape(-1).expand(rows.shape), classes)
    scatter_last("PrimScatter", rows, classes, where(is_ignored, 0, share))
    return out


# torch's meta kernels give these two another shape than the CPU does, so they check their own calls.


def _scores(x: Tensor, target: Tensor) -> Tensor:
    """`x` with a row for each sample."""
    require(x.dtype in (torch.float32, torch.float64) and target.dtype == torch.int64, "floats, and int64 classes")
    rows = x if x.dim() > 1 else x.reshape(1, x.numel())
    require(rows.dim() == 2 and rows.shape[1], "a score for each class")
    return rows


@decomposes("multi_margin_loss", widens=False, checks=True)
def multi_margin(x: Tensor, target: Tensor, p: float, margin: float, weight: Tensor | None, reduction: int) -> Tensor:
    rows = _scores(x, target)
    count, classes = rows.shape
    require(p in (1, 2) and target.dim() <= 1 and target.numel() == count, "a p of 1 or 2, and a class for each row")
    chosen = in_range(target.reshape(count, 1), classes)
    excess = margin - gather_last(rows, chosen) + rows
    terms = excess if p == 1 else excess * excess
    if weight is not None:
        require(weight.dtype == x.dtype and weight.dim() <= 1 and weight.numel() == classes, "a weight for each class")
        terms = terms * gather_last(weight.expand(rows.shape), chosen)
    terms = scatter_last("PrimScatter", where(excess > 0, terms, 0), chosen, rows.new_zeros(count, 1))
    return _reduced(terms.mean(1).view(target.shape), reduction)


@decomposes("multilabel_margin_loss_forward", widens=False, checks=True)
def multilabel_margin(x: Tensor, target: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    """Each row of `target` lists classes up to its first -1. Also gives the mask of those classes."""
    rows = _scores(x, target)
    require(target.shape == x.shape and len(rows), "some rows, and a target of their shape")
    labels = in_range(target.reshape(rows.shape), classes := rows.shape[1], -1)
    is_listed = (labels < 0).cumsum(1) == 0
    most = int(is_listed.sum(1).amax())
    is_listed, labels = is_listed[:, :most], labels[:, :most].relu()
    is_target = rows.new_zeros(rows.shape).scatter_add(1, labels, is_listed.to(x.dtype)).clamp(max=1)

    def of_labels(at: Block) -> Tensor:
        scores = rows[at[0]]
        excess = 1 - gather_last(scores, labels[at])[..., None] + scores[:, None]
        return where((excess > 0) & is_listed[at][..., None] & (is_target[at[0], None] == 0), excess, 0).sum(2)

    losses = assembled(labels.shape, classes, rows.numel(), of_labels).sum(1) / classes
    return _reduced(losses.view(x.shape[:-1]), reduction), is_target.view(x.shape)
