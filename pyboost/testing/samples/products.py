"""Samples of the matrix products."""

import torch
from torch import Tensor, float16, float32

from ..conformance.sampling import TensorMaker
from .entries import Samples, entry, floats, ints


@entry(
    "MatMulExt",
    reference=torch.matmul,
    bad={
        "3 columns against 2 rows": (floats(2, 3), floats(2, 3)),
        "rank 1 or more": (floats(), floats(2)),
        "other (int32)": (floats(1), ints([1])),
    },
)
def matmul_ext(make: TensorMaker) -> Samples:
    vectors = ((3,), (3,)), ((3,), (3, 2)), ((2, 3), (3,)), ((2, 4, 3), (3,))
    matrices = ((2, 3), (3, 4)), ((3, 3), (3, 3)), ((2, 0), (0, 3)), ((0, 3), (3, 2)), ((17, 33), (33, 18))
    batches = ((2, 2, 3), (2, 3, 4)), ((2, 1, 2, 3), (3, 3, 2)), ((2, 3), (4, 3, 2))
    yield from ((make(*left), make(*right)) for left, right in (*matrices, *vectors, *batches))


def _matmul(
    a: Tensor,
    b: Tensor,
    transpose_a: bool = False,
    transpose_b: bool = False,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    exact = (a.T if transpose_a else a).double() @ (b.T if transpose_b else b).double()
    return (exact if bias is None else exact + bias).to(out_dtype or a.dtype)


@entry(
    "MatMul",
    reference=_matmul,
    dtypes=(float32, float16),
    bad={
        "rank 2": (floats(3), floats(3, 2)),
        "each column": (floats(2, 3), floats(3, 2), False, False, floats(1)),
        "out_dtype": (floats(2, 2), floats(2, 2), False, False, None, float16),
    },
)
def matmul(make: TensorMaker) -> Samples:
    for rows, inner, columns in (2, 3, 4), (3, 3, 3), (1, 1, 1), (17, 33, 18), (2, 0, 3), (0, 3, 2):
        yield make(rows, inner), make(inner, columns)
    yield make(3, 2), make(3, 4), True, False
    yield make(2, 3), make(4, 3), False, True, make(4)
    yield make(17, 2), make(3, 17), True, True, make(3)
    for out_dtype in None, float32:
        yield make(2, 3), make(3, 4), False, False, make(4, dtype=float32), out_dtype
