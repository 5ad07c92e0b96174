"""The fused steps of torch's optimizers, and the ops of its loss scaler.

A step is worked out for every parameter before any is written, so that a kernel which refuses changes nothing. When the
scaler has found an infinity, the old values are chosen on the device: the host reads nothing.
"""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...dispatcher.decompose.decomposition import as_parts, decomposes
from ...dispatcher.infer.checks import FLOATS
from ...dispatcher.tensors import widened
from ...dispatcher.writes import check_writable
from .operands import Operand, as_tensor, require, where

Tensors = Sequence[Tensor]
Updates = Iterator[tuple[Tensor, Tensor]]  # Each tensor to be written, and its new values.
Slope = Generator[tuple[Tensor, Tensor], None, Tensor]


def _step(updates: Callable[..., Updates], *args: Any) -> None:
    """The last argument is the scaler's `found_inf`, or None."""
    is_skipped = None if args[-1] is None else args[-1].reshape(()) == 1
    writes = []
    for target, values in updates(*args[:-1]):
        check_writable(target, "a tensor of the step")
        values = values.to(target.dtype)
        writes.append((target, values if is_skipped is None else where(is_skipped, target, values)))
    for target, values in writes:
        target.copy_(values)


def _slope(param: Tensor, grad: Tensor, scale: Tensor | None, maximize: bool, *states: Tensor) -> Slope:
    """Returns the gradient to descend by. If it had to be unscaled, that is an update too."""
    alike = all((tensor.shape, tensor.dtype) == (param.shape, param.dtype) for tensor in (grad, *states))
    require(alike and param.dtype in FLOATS, "floats, with a gradient and a state like each parameter")
    slope = widened(grad)
    if scale is not None:
        yield grad, (slope := slope / scale.reshape(()))
    return -slope if maximize else slope


def _one_less_power(base: float, exponent: Tensor) -> Tensor:
    """`1 - base ** exponent`, which would lose most of float32's digits for a base near 1."""
    return -(exponent * math.log(base)).expm1() if base else 1 - base**exponent


def _adam(
    is_decoupled: bool,
    params: Tensors,
    grads: Tensors,
    means: Tensors,
    squares: Tensors,
    peaks: Tensors,
    steps: Tensors,
    rate: Operand,
    beta1: float,
    beta2: float,
    decay: float,
    eps: float,
    amsgrad: bool,
    maximize: bool,
    scale: Tensor | None,
) -> Updates:
    states = zip(params, grads, means, squares, peaks if amsgrad else squares, steps, strict=True)
    for param, grad, mean, square, peak, step in states:
        slope = yield from _slope(param, grad, scale, maximize, mean, square, peak)
        weight, count = widened(param), as_tensor(step, slope.dtype).reshape(())
        if decay and is_decoupled:
            weight = weight * (1 - rate * decay)
        elif decay:
            slope = slope + weight * decay
        yield mean, (new_mean := widened(mean).lerp(slope, 1 - beta1))
        yield square, (new_square := widened(square) * beta2 + slope * (1 - beta2) * slope)
        if amsgrad:
            yield peak, (new_square := torch.maximum(widened(peak), new_square))
        spread = new_square.sqrt() / _one_less_power(beta2, count).sqrt() + eps
        yield param, weight - new_mean * (rate / _one_less_power(beta1, count)) / spread


def _sgd(
    params: Tensors,
    grads: Tensors,
    buffers: Tensors,
    decay: float,
    momentum: float,
    rate: Operand,
    dampening: float,
    nesterov: bool,
    maximize: bool,
    is_first: bool,
    scale: Tensor | None,
) -> Updates:
    require(bool(momentum) == bool(buffers), "a buffer for each parameter if there is a momentum, and otherwise none")
    for param, grad, buffer in zip(params, grads, buffers or params, strict=True):
        slope, weight = (yield from _slope(param, grad, scale, maximize, buffer)), widened(param)
        slope = slope + weight * decay if decay else slope
        if momentum:
            velocity = slope.clone() if is_first else widened(buffer) * momentum + slope * (1 - dampening)
            yield buffer, velocity
            slope = slope + velocity * momentum if nesterov else velocity
        yield param, weight - slope * rate


def _adagrad(
    params: Tensors,
    grads: Tensors,
    sums: Tensors,
    steps: Tensors,
    rate: Operand,
    rate_decay: float,
    decay: float,
    eps: float,
    maximize: bool,
    scale: Tensor | None,
) -> Updates:
    for param, grad, total, step in zip(params, grads, sums, steps, strict=True):
        slope = yield from _slope(param, grad, scale, maximize, total)
        weight, count = widened(param), as_tensor(step, slope.dtype).reshape(())
        slope = slope + weight * decay if decay else slope
        yield total, (new_total := widened(total) + slope * slope)
        yield param, weight - slope * (rate / ((count - 1) * rate_decay + 1)) / (new_total.sqrt() + eps)


def _unscaled(grads: Tensors, found_inf: Tensor, inverse: Tensor) -> Updates:
    require(all(t.numel() == 1 and t.dtype == torch.float32 for t in (found_inf, inverse)), "one float32 in each")
    found = found_inf
    for grad in grads:
        require(grad.dtype in FLOATS, "floats")
        found = where(grad.isfinite().all(), found, 1.0)
        yield grad, widened(grad) * inverse.reshape(())
    yield found_inf, found


def _rescaled(scale: Tensor, streak: Tensor, found_inf: Tensor, growth: float, backoff: float, period: int) -> Updates:
    kinds = [(tensor.numel(), tensor.dtype) for tensor in (scale, streak, found_inf)]
    require(kinds == [(1, torch.float32), (1, torch.int32), (1, torch.float32)], "a float32, an int32 and a float32")
    has_failed, is_due, grown = found_inf.reshape(()) != 0, streak.reshape(()) + 1 == period, scale * growth
    yield scale, where(has_failed, scale * backoff, where(is_due & grown.isfinite(), grown, scale))
    yield streak, where(has_failed | is_due, 0, streak + 1)


# A record would hold the whole model, and be made anew for each learning rate. The parts have their own.
_rule_of = partial(decomposes, widens=False, checks=True, replays=False)

_STEPS = {"adam": partial(_adam, False), "adamw": partial(_adam, True), "sgd": _sgd, "adagrad": _adagrad}
for _name, _updates in _STEPS.items():
    _rule_of(f"_fused_{_name}_", f"_fused_{_name}_.tensor_lr")(partial(as_parts, _step, _updates))


@_rule_of("_amp_foreach_non_finite_check_and_unscale_")
def unscale_(*args: Any) -> None:
    as_parts(_step, _unscaled, *args, None)


@_rule_of("_amp_update_scale_")
def update_scale_(scale: Tensor, *args: Any) -> Tensor:
    as_parts(_step, _rescaled, scale, *args, None)
    return scale
