"""Samples of arithmetic, reductions, norms and products."""

import torch
from torch import Tensor

from ..conformance.declarations import register_samples
from ..conformance.maker import TensorMaker
from .core import BROADCASTS, SHAPES, Samples

_AXES = (((2, 3), 0), ((2, 3), -1), ((2, 3, 4), 1), ((), 0), ((0, 3), 0), ((0, 3), 1), ((1, 4), 0), ((67, 3), 0))


@register_samples("Mul")
def mul(make: TensorMaker) -> Samples:
    yield from ((make(*left), make(*right)) for left, right in BROADCASTS)
    for number in 3, 2.5, True, 1 + 2j:
        yield make(2, 3), number
    yield -1.5, make(3)
    yield make.extremes().reshape(8, 1), make.extremes()


@register_samples("DivMod")
def div_mod(make: TensorMaker) -> Samples:
    for mode in None, "trunc", "floor":
        for left, right in BROADCASTS if mode is None else BROADCASTS[:6]:
            yield make(*left, low=-9, high=9), _divisors(make, right), mode
        yield make(2, 3, low=-9, high=9), -2, mode
        yield 7, _divisors(make, (3,)), mode
    yield make.extremes().reshape(8, 1), make.extremes()


def _divisors(make: TensorMaker, shape: tuple[int, ...]) -> Tensor:
    """Powers of two and 3: none is zero, and no quotient is within rounding of a whole number without being one."""
    choices = torch.tensor([2, 1, 4, 3, -2, -4] if make.dtype.is_signed else [2, 1, 4, 3])
    return choices[make.indices(len(choices), *shape)].to(make.dtype)


@register_samples("SiLU")
def silu(make: TensorMaker) -> Samples:
    yield from ((make(*shape),) for shape in SHAPES)
    yield (make(16, low=-100, high=100),)


@register_samples("SiLUGrad")
def silu_grad(make: TensorMaker) -> Samples:
    yield from ((make(*left), make(*right)) for left, right in BROADCASTS)
    yield make(16), make(16, low=-100, high=100)


@register_samples("Round")
def round_(make: TensorMaker) -> Samples:
    yield from ((make(*shape),) for shape in SHAPES)
    yield (make.extremes(),)
    if make.dtype.is_floating_point:
        yield (torch.tensor([0.5, 1.5, 2.5, -0.5, -1.5, -2.5]).to(make.dtype),)
        for decimals in 1, -1:
            yield torch.tensor([0.12, -1.38, 17.0, -23.0]).to(make.dtype), decimals


@register_samples("PowTensorScalar")
def pow_tensor_scalar(make: TensorMaker) -> Samples:
    yield from ((make(*shape), 2) for shape in SHAPES)
    for exponent in 0, 1, 3, -1, 0.5, -1.5:
        yield make(2, 3, low=1), exponent
    yield make(2, 3), 3


@register_samples("PowScalarTensor")
def pow_scalar_tensor(make: TensorMaker) -> Samples:
    yield from ((2, make(*shape, low=0)) for shape in SHAPES)
    for base in 1, 0.5, 2.5:
        yield base, make(2, 3)


@register_samples("Max")
@register_samples("Min")
def extremum(make: TensorMaker) -> Samples:
    yield from ((make(*shape),) for shape in SHAPES)
    yield (make(5, low=1),)
    yield (make(5, high=-1),)
    yield (make.extremes(),)
    yield (make.extremes()[:7].clone(),)


@register_samples("SumExt")
@register_samples("MeanExt")
def sum_or_mean(make: TensorMaker) -> Samples:
    yield from ((make(*shape),) for shape in SHAPES)
    for turn, (shape, axis) in enumerate(_AXES):
        yield make(*shape), (axis,), turn % 2 == 1
    yield make(2, 3, 4), (2, 0), True
    yield make(2, 3), ()
    yield make(2, 3), (1,), False, torch.float64
    yield (make(40, low=100, high=127),)  # More than a narrow integer can add up.


@register_samples("ProdExt")
def prod(make: TensorMaker) -> Samples:
    yield from ((make(*shape, low=1, high=2),) for shape in SHAPES[:6])
    for turn, (shape, axis) in enumerate(_AXES[:-1]):
        yield make(*shape), axis, turn % 2 == 1
    yield make(2, 3), 1, False, torch.float64
    yield (make(4, low=5, high=9),)


@register_samples("GroupNorm")
def group_norm(make: TensorMaker) -> Samples:
    yield make(2, 4, 3), 2
    yield make(2, 6, 2, 3), 3, make(6), make(6)
    yield make(3, 4), 1, make(4), None, 0.5
    yield make(1, 3, 67), 3, None, make(3)
    yield make(0, 4, 3), 2, make(4), make(4)


@register_samples("LayerNormExt")
def layer_norm(make: TensorMaker) -> Samples:
    yield make(2, 5), (5,)
    yield make(2, 3, 4), (3, 4), make(3, 4), make(3, 4)
    yield make(6), (6,), make(6), None, 0.5
    yield make(3, 67), (67,), None, make(67)
    yield make(0, 4), (4,), make(4), make(4)


@register_samples("MatMulExt")
def matmul_ext(make: TensorMaker) -> Samples:
    vectors = ((3,), (3,)), ((3,), (3, 2)), ((2, 3), (3,)), ((2, 4, 3), (3,))
    matrices = ((2, 3), (3, 4)), ((3, 3), (3, 3)), ((2, 0), (0, 3)), ((0, 3), (3, 2)), ((17, 33), (33, 18))
    batches = ((2, 2, 3), (2, 3, 4)), ((2, 1, 2, 3), (3, 3, 2)), ((2, 3), (4, 3, 2))
    yield from ((make(*left), make(*right)) for left, right in (*matrices, *vectors, *batches))


@register_samples("GroupedMatmul")
def grouped_matmul(make: TensorMaker) -> Samples:
    x, weight, vectors = (make(2, 3), make(4, 2)), (make(3, 4), make(2, 5)), (make(4), make(5))
    yield x, weight
    yield x, weight, vectors
    yield (make(0, 3), make(2, 0)), (make(3, 2), make(0, 2))
    yield (make(3, 2),), (make(4, 3),), *[None] * 6, 0, -1, True, True
    quantised = tuple(make(*each.shape, dtype=torch.int8) for each in weight)
    yield x, quantised, None, None, None, vectors, (make(4), make(5))
    for ends in (2, 3, 6), (0, 6, 6):
        yield (make(6, 3),), (make(3, 3, 4),), (make(3, 4),), *[None] * 4, torch.tensor(ends), 3, 0


@register_samples("SparseApplyAdagrad")
def sparse_apply_adagrad(make: TensorMaker) -> Samples:
    for turn, tensors in enumerate(_adagrad_tensors(make)):
        yield *tensors, 0.5, turn != 1


@register_samples("SparseApplyAdagradV2")
def sparse_apply_adagrad_v2(make: TensorMaker) -> Samples:
    for turn, tensors in enumerate(_adagrad_tensors(make)):
        yield *tensors, 0.5, 0.25, False, turn != 1


def _adagrad_tensors(make: TensorMaker) -> Samples:
    for row, rows in ((3,), [2, 0]), ((3,), [1, 3]), ((), [1, 1, 3]), ((2, 2), [0, 9, -1]), ((3,), []):
        indices = torch.tensor(rows, dtype=torch.int32)
        yield make(4, *row), make(4, *row, low=1), make(len(rows), *row), indices
