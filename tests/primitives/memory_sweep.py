"""The passes of sweep.py that hold each rule's peak memory to its bound, and that run rules in blocks."""

import contextlib
import itertools
import re
from functools import partial
from unittest import mock

import torch
from device.opinfo_sweep import call, tensors
from peaks import cramped, measured, most_for
from samples import fullest, is_elementwise, outer_sizes, room_to_stretch, thinnest
from torch.utils._python_dispatch import TorchDispatchMode

from pyboost.dispatcher.decompose import pieces

# Their time grows faster than their axes. test_peaks.py and test_real_sizes.py measure those that have rules.
TOO_SLOW = re.compile(
    "svd|pca|qr$|^lu|lu_factor|pinv|vander|combinations|cartesian|ctc|linear_cross"
    "|attention|[cp]dist|multilabel_margin|unique$|embedding_bag|index_fill"
)


def memory(dtype):
    """Each rule's peak, forward and backward, on samples stretched to half a million elements."""

    def check(info, device):
        if TOO_SLOW.search(info.name) or ("grid_sample" in info.name and dtype != torch.float32):
            return  # The latter falls back, and at these sizes the CPU's kernel reads out of bounds.
        has_gradient = info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
        samples = list(itertools.islice(info.sample_inputs("cpu", dtype), 640))
        chosen = fullest(samples, 1) if is_elementwise(info) else fullest(samples, 2) + thinnest(samples, 1)
        for sample in {id(each): each for each in chosen}.values():
            for size in outer_sizes(sample):
                if times := room_to_stretch(info, sample, size, most=2**19):
                    stretched = sample.transform(partial(_repeated, size, times, has_gradient))
                    # The other passes judge errors.
                    with cramped(), _Peaks() as peaks, contextlib.suppress(RuntimeError, ValueError):
                        outputs = [t for t in tensors(call(info, stretched, device, True)[1]) if t.requires_grad]
                        torch.autograd.backward(outputs, list(map(torch.ones_like, outputs)))
                    assert not peaks.excesses, peaks.excesses

    return check


def in_blocks(check):
    """Another pass, with so little room that every rule which can is cut up."""

    def in_little_room(info, device):
        with cramped(7), mock.patch.object(pieces, "fits", lambda *_: False):
            check(info, device)

    return in_little_room


def _repeated(size, times, needs_gradient, x):
    if not torch.is_tensor(x):
        return x
    x = x.repeat_interleave(times, x.shape.index(size)) if size in x.shape else x.detach()
    return x.requires_grad_(needs_gradient and x.is_floating_point())


class _Peaks(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.excesses = {}

    def __torch_dispatch__(self, op, types, args, kwargs=None):
        result, rise = measured(op, *args, **(kwargs or {}))
        given, returned = (sum(t.nbytes for t in tensors(each)) for each in ((args, kwargs), result))
        peak, data = given + rise, given + returned
        is_a_rule = torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "CPU")  # and not torch's composite
        if is_a_rule and peak > most_for(data):
            self.excesses[op.name()] = round(peak / data, 1)
        return result
