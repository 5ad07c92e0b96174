"""Samples of the two sparse Adagrad steps."""

import torch
from torch import Tensor, float16, int32

from ..conformance.sampling import TensorMaker
from .entries import Samples, entry, floats, ints


def _step(
    var: Tensor, accum: Tensor, grad: Tensor, indices: Tensor, lr: float, epsilon: float, update_slots: bool = True
) -> tuple[Tensor, Tensor]:
    for row in range(len(var)):
        if (indices == row).any():
            summed = grad[indices == row].sum(0)
            accum[row] += summed**2 * update_slots
            var[row] -= lr * summed / (accum[row].sqrt() + epsilon)
    return var, accum


@entry(
    "SparseApplyAdagrad",
    reference=lambda var, accum, grad, indices, lr, *rest: _step(var, accum, grad, indices, lr, 0, *rest),
    bad={
        "accum has shape": (floats(3), floats(2), floats(1), ints([0]), 0.1),
        "rank 1": (floats(3), floats(3), floats(), ints(0), 0.1),
    },
)
def sparse_apply_adagrad(make: TensorMaker) -> Samples:
    for turn, tensors in enumerate(_tensors(make)):
        yield (*tensors, 0.5, False) if turn == 1 else (*tensors, 0.5)


@entry(
    "SparseApplyAdagradV2",
    reference=lambda *args: _step(*args[:6], *args[7:]),
    bad={"grad is float16": (floats(3), floats(3), floats(1, dtype=float16), ints([0]), 0.1, 0.5)},
)
def sparse_apply_adagrad_v2(make: TensorMaker) -> Samples:
    for turn, tensors in enumerate(_tensors(make)):
        yield (*tensors, 0.5, 0.25, True, False) if turn == 1 else (*tensors, 0.5, 0.25)


def _tensors(make: TensorMaker) -> Samples:
    for row, rows in ((3,), [2, 0]), ((3,), [1, 3]), ((), [1, 1, 3]), ((2, 2), [0, 9, -1]), ((3,), []):
        indices = torch.tensor(rows, dtype=int32)
        yield make(4, *row), make(4, *row, low=1), make(len(rows), *row), indices
