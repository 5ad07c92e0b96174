"""The ops that torch lacks, written element by element or on torch's own layers. They share no code with pyboost."""

import numpy as np
import torch
import torch.nn.functional as F


def space_to_batch(x, blocks, paddings):
    blocks = (blocks, blocks) if isinstance(blocks, int) else blocks
    padded = F.pad(x, [amount for pair in reversed(paddings) for amount in pair])
    offsets = np.ndindex(*blocks)
    return torch.cat([padded[(..., *(slice(o, None, b) for o, b in zip(at, blocks, strict=True)))] for at in offsets])


def batch_to_space(x, blocks, crops):
    blocks = (blocks, blocks) if isinstance(blocks, int) else blocks
    parts = x.chunk(int(np.prod(blocks)))
    whole = x.new_zeros(tuple(np.multiply(parts[0].shape, (1,) * (x.dim() - len(blocks)) + tuple(blocks))))
    for part, at in zip(parts, np.ndindex(*blocks), strict=True):
        whole[(..., *(slice(o, None, b) for o, b in zip(at, blocks, strict=True)))] = part
    return F.pad(whole, [-amount for pair in reversed(crops) for amount in pair])


def group_norm(x, groups, weight=None, bias=None, eps=1e-5):
    variance, mean = torch.var_mean(x.reshape(len(x), groups, -1), 2, correction=0)
    return F.group_norm(x, groups, weight, bias, eps), mean, (variance + eps).rsqrt()


def layer_norm(x, shape, weight=None, bias=None, eps=1e-5):
    variance, mean = torch.var_mean(x, tuple(range(-len(shape), 0)), correction=0, keepdim=True)
    return F.layer_norm(x, shape, weight, bias, eps), mean, (variance + eps).rsqrt()


def gradient(function, x, grad):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(function(x), x, grad)[0]


def bn_infer_grad(grads, scale, variance, epsilon=1e-4):
    return gradient(lambda x: F.batch_norm(x, torch.zeros_like(scale), variance, scale, eps=epsilon), grads, grads)


def bn_training_update(x, total, square_total, scale, offset, mean, variance, epsilon=1e-5, factor=0.1):
    y = F.batch_norm(x, mean, variance, scale, offset, True, factor, epsilon)
    batch_variance, batch_mean = torch.var_mean(x.to(mean.dtype).transpose(0, 1).flatten(1), 1, correction=0)
    return y, mean, variance, batch_mean, batch_variance


def matmul(a, b, transpose_a=False, transpose_b=False, bias=None, out_dtype=None):
    exact = (a.T if transpose_a else a).double() @ (b.T if transpose_b else b).double()
    return (exact if bias is None else exact + bias).to(out_dtype or a.dtype)


def grouped_matmul(x, weight, bias=None, _s=None, _o=None, scale=None, offset=None, ends=None, *settings):
    transpose_a, transpose_b = settings[2:] or (False, False)
    x = [each.mT if transpose_a else each for each in x]
    if ends is not None:  # One group for each row.
        groups = [int((ends <= row).sum()) for row in range(len(x[0]))]
        weight, bias, scale, offset = (each and each[0][groups].unbind() for each in (weight, bias, scale, offset))
        x = x[0].split(1)
    results = []
    for i, (left, right) in enumerate(zip(x, weight, strict=True)):
        right = (right.T if transpose_b else right).to(left.dtype)
        right = (right + (offset[i] if offset else 0)) * (scale[i] if scale else 1)
        results.append(left @ right + (bias[i] if bias else 0))
    return tuple(results) if ends is None else (torch.cat(results),)


def depthwise_conv2d(x, filter, bias=None, stride=(1, 1), dilation=(1, 1), pads=(0, 0, 0, 0)):
    padded = F.pad(x, (*pads[2:], *pads[:2])).double()
    channels = [
        F.conv2d(padded[:, [c]], filter[:, [c]].double(), None, stride[-2:], 0, dilation[-2:])
        for c in range(x.shape[1])
    ]
    return (torch.cat(channels, 1) + (0 if bias is None else bias[:, None, None])).to(x.dtype)


def gather_nd(x, indices, negative=False):
    slices = [x[tuple(indices[at].tolist())] for at in np.ndindex(indices.shape[:-1])]
    return torch.stack(slices).reshape(indices.shape[:-1] + slices[0].shape)


def scatter_nd_add(var, indices, updates):
    for at in np.ndindex(indices.shape[:-1]):
        var[tuple(indices[at].tolist())] += updates[at]
    return var


def scatter_mul(var, indices, updates):
    for at in np.ndindex(indices.shape):
        var[int(indices[at])] *= updates[at]
    return var


def adagrad(var, accum, grad, indices, lr, epsilon, update_slots=True):
    for row in range(len(var)):
        if (indices == row).any():
            summed = grad[indices == row].sum(0)
            accum[row] += summed**2 * update_slots
            var[row] -= lr * summed / (accum[row].sqrt() + epsilon)
    return var, accum


def unique_consecutive(x, inverse=False, counts=False, dim=None):
    full = torch.unique_consecutive(x, True, True, dim)
    return full[0], full[1] if inverse else torch.tensor(0), full[2] if counts else torch.tensor(0)


def addr_clean(buffers, sizes=None):
    for buffer, size in zip(buffers, sizes or [None] * len(buffers), strict=True):
        buffer.numpy().reshape(-1).view(np.uint8)[:size] = 0
    return tuple(buffers)


def _place(layout, index, extents, c0):
    """Where a layout keeps an element. `index` and `extents` are in the order N, C, [D,] H, W."""
    if layout == "FRACTAL_NZ":
        *batch, h, w = index
        return *batch, w // c0, h // 16, h % 16, w % c0
    n, c, *d, h, w = index
    height, width = extents[-2:]
    return {
        "NCHW": (n, c, h, w),
        "NHWC": (n, h, w, c),
        "HWCN": (h, w, c, n),
        "NCDHW": (n, c, *d, h, w),
        "NDHWC": (n, *d, h, w, c),
        "NC1HWC0": (n, c // c0, h, w, c % c0),
        "NDC1HWC0": (n, *d, c // c0, h, w, c % c0),
        "FRACTAL_Z": ((c // c0 * height + h) * width + w, n // 16, n % 16, c % c0),
        "C1HWNCoC0": (c // c0, h, w, n, c % c0, c % c0),
    }[layout]


def trans_data(x, source, target, shape=None):
    """Moves each element by the index formulas. The plain tensor must have its full rank, and not be empty."""
    plain, plain_shape = (source, x.shape) if shape is None else (target, shape)
    axes = "NCDHW" if len(plain_shape) == 5 else "NCHW"
    if plain == "ND" or "FRACTAL_NZ" in (source, target):
        extents, order = plain_shape, range(len(plain_shape))
    else:
        extents, order = [plain_shape[plain.index(axis)] for axis in axes], [axes.index(axis) for axis in plain]
    index = np.indices(extents).reshape(len(extents), -1)
    c0 = 32 if x.dtype in (torch.int8, torch.uint8) else 16
    plain_at = tuple(index[axis] for axis in order)
    other = target if shape is None else source
    other_at = _place(other, index, extents, c0)
    source_at, target_at = (plain_at, other_at) if shape is None else (other_at, plain_at)
    if shape is None:
        fixed = {
            "NC1HWC0": [c0],
            "NDC1HWC0": [c0],
            "FRACTAL_NZ": [16, c0],
            "FRACTAL_Z": [16, c0],
            "C1HWNCoC0": [c0, c0],
        }
        blocks = fixed.get(target, [])
        shape = [int(at.max()) + 1 for at in target_at[: len(target_at) - len(blocks)]] + blocks
    result = torch.zeros(shape, dtype=x.dtype)
    bits = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[x.dtype.itemsize]
    result.view(bits).numpy()[target_at] = x.view(bits).numpy()[source_at]
    return result
