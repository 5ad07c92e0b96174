"""Mistakes that a fast path could make, each as small as can be, to show that the comparison finds them."""

import contextlib
import warnings
from unittest import mock

import torch


def last_bit(neg, x):
    result = neg(x)
    if result.dtype == torch.float32:
        result.data.view(torch.int32).bitwise_xor_(1)
    return result


def nan_sign(neg, x):
    result = neg(x)
    result.data.copy_(torch.where(x.data.isnan(), x.data, result.data))
    return result


def strides(neg, x):
    result = neg(x)
    result.data = result.data.contiguous()
    return result


def version(neg, x):
    torch.autograd.graph.increment_version(x)
    return neg(x)


def view(neg, x):
    return neg(x)[...]


def node(neg, x):
    return x * -1 if x.requires_grad else neg(x)


def gradient(neg, x):
    result = neg(x)
    if result.requires_grad:
        result.register_hook(lambda grad: grad * (1 + 2**-23))
    return result


def error_text(neg, x):
    try:
        return neg(x)
    except RuntimeError as error:
        raise type(error)(f"{error}.") from None


def warning(neg, x):
    warnings.warn("boosted", stacklevel=2)
    return neg(x)


def stale_plan(neg, x, plans={}):  # noqa: B006
    """Right in the first call with each layout."""
    result = neg(x)
    result.data.copy_(plans.setdefault((x.dtype, x.shape, x.stride()), result.data.clone()))
    return result


FAULTS = {
    fault.__name__: fault
    for fault in (last_bit, nan_sign, strides, version, view, node, gradient, error_text, warning, stale_plan)
}


@contextlib.contextmanager
def injected(name):
    """Breaks `-x` and `x.neg()`."""
    neg = torch.Tensor.neg

    def broken(x):
        return FAULTS[name](neg, x)

    with mock.patch.object(torch.Tensor, "neg", broken), mock.patch.object(torch.Tensor, "__neg__", broken):
        yield
