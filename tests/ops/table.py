"""One entry per compute op: a reference, calls that it serves, and calls that it refuses with part of the message."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from ops import references as ref
from torch import float16, float32, float64, int8, int32, int64

_generator = torch.Generator().manual_seed(0)


def rand(*shape, dtype=float32):
    """Values from 0.5 to 2, away from the poles of every op."""
    return (torch.rand(shape, generator=_generator) * 1.5 + 0.5).to(dtype)


def ints(values, dtype=int32):
    return torch.tensor(values, dtype=dtype)


def half(*shape):
    return rand(*shape, dtype=float16)


def batch(x, dtype=float32):
    """The tensors of a BNTrainingUpdate call."""
    channels = x.to(dtype).transpose(0, 1).flatten(1)
    return x, channels.sum(1), channels.square().sum(1), *(rand(len(channels), dtype=dtype) for _ in range(4))


class Entry(NamedTuple):
    reference: Callable | None  # None if the values are left uninitialised, or are the device's
    good: list[tuple]
    bad: dict[str, tuple]


PAIRS = ((1, 0), (0, 2))
ABSENT = (None, None)
STATUS = Entry(None, [(ints([0] * 8),)], {"shape (8,)": (ints([0]),), "must be int32": (rand(8),)})
UPDATE = (rand(4, 2), rand(4, 2), rand(5, 2), ints([2, 0, 2, 7, -1]))

TABLE = {
    "Mul": Entry(torch.mul, [(rand(2, 3), rand(3)), (ints([1, 2]), 2.5)], {"broadcast": (rand(2), rand(3))}),
    "Reshape": Entry(torch.reshape, [(rand(2, 3), (3, -1))], {"6 elements": (rand(2, 3), (4,))}),
    "Meshgrid": Entry(
        lambda inputs: torch.meshgrid(inputs, indexing="xy"), [((rand(2), rand(3)),)], {"rank": ((rand(2, 2),),)}
    ),
    "Empty": Entry(None, [((2, 3), int8)], {"negative": ((2, -3),)}),
    "EmptyLike": Entry(None, [(rand(2, 3), int8)], {"no dtype": (rand(2), "abacus")}),
    "Pad": Entry(
        lambda x, pairs: F.pad(x, (*pairs[1], *pairs[0])), [(rand(2, 3), PAIRS)], {"2 pairs": (rand(2), PAIRS)}
    ),
    "Tile": Entry(torch.tile, [(rand(2, 3), (2, 1, 2))], {"negative": (rand(2), (-1,))}),
    "DivMod": Entry(
        lambda a, b, mode=None: torch.div(a, b, rounding_mode=mode),
        [
            (rand(2, 3), rand(3)),
            (2, rand(3)),
            (ints([7, -7, 6]), ints([[2], [-2]]), "trunc"),
            (ints([7, -7]), 2, "floor"),
        ],
        {
            "'ceil'": (rand(2), rand(2), "ceil"),
            "by zero": (ints([1]), 0, "floor"),
            "broadcast": (rand(2), rand(3)),
            "input (complex64)": (rand(2, dtype=torch.complex64), 2, "trunc"),
        },
    ),
    "PowScalarTensor": Entry(
        torch.pow, [(1.1, rand(3, dtype=float64)), (2, ints([1, 3]))], {"a number": ("2", rand(2))}
    ),
    "PowTensorScalar": Entry(
        torch.pow,
        [(rand(2, 3, dtype=float64), 1.1), (ints([1, 3]), 2), (ints([1, 4]), 0.5)],
        {"negative powers": (ints([2]), -1), "does not fit": (ints([2], int8), 300)},
    ),
    "Round": Entry(
        lambda x, decimals=0: torch.round(x, decimals=decimals) if decimals else x.round(),
        [(rand(2, 3),), (rand(5), 1), (ints([3]),)],
        {"input (int32)": (ints([3]), 1)},
    ),
    "SiLU": Entry(F.silu, [(rand(2, 3),)], {"may all be float16": (ints([1]),)}),
    "SiLUGrad": Entry(
        lambda dout, x: ref.gradient(lambda x: x * x.sigmoid(), x.conj(), dout),
        [(rand(2, 3), rand(2, 3)), (rand(2, dtype=torch.complex64) * 1j, rand(2) + 1j * rand(2))],
        {"broadcast": (rand(2), rand(3)), "dout (int32)": (ints([1]), ints([1]))},
    ),
    "NewEmpty": Entry(None, [(rand(2), (3, 1)), (rand(2), 3, int8)], {"negative": (rand(2), (-1,))}),
    "NewOnes": Entry(
        lambda x, size, dtype=None: x.new_ones(size, dtype=dtype),
        [(half(2), (3, 1)), (rand(2), 3, int8)],
        {"negative": (rand(2), (-1,))},
    ),
    "NewZeros": Entry(
        lambda x, size, dtype=None: x.new_zeros(size, dtype=dtype),
        [(half(2), (3, 1)), (rand(2), 3, int8)],
        {"negative": (rand(2), (-1,))},
    ),
    "Identity": Entry(torch.clone, [(rand(2, 3),)], {"a tensor": ([1.0],)}),
    "InplaceCopy": Entry(
        torch.Tensor.copy_, [(rand(2, 3), rand(3)), (ints([1, 2]), rand(2))], {"broadcast": (rand(3), rand(1, 3))}
    ),
    "Cast": Entry(
        torch.Tensor.to, [(rand(3), int32), (rand(2, 3), float64), (rand(2), float32)], {"no dtype": (rand(2), "x")}
    ),
    "DynamicBroadcastTo": Entry(
        lambda x, shape: x.expand(torch.as_tensor(shape).tolist()),
        [(rand(3, 1), ints([2, 3, 4])), (rand(3, 1), (2, -1, 0)), (rand(), (2,))],
        {"fewer axes": (rand(2, 3), ints([3])), "broadcast": (rand(2), ints([3])), "negative": (rand(), (-1,))},
    ),
    "DynamicAtomicAddrClean": Entry(
        ref.addr_clean,
        [((rand(2, 3), ints([1, 2])),), ((rand(2, 3), ints([1, 2])), (8, 4))],
        {"has 8 bytes": ((rand(3), rand(2)), (4, 9)), "1 sizes": ((rand(3), rand(2)), (4,))},
    ),
    "SequenceLen": Entry(len, [((1, 2.5, "a"),), ([],)], {"tuple or list": (3,)}),
    "NPUGetFloatStatusV2": STATUS,
    "NPUClearFloatStatusV2": STATUS,
    "Max": Entry(torch.max, [(rand(2, 3),), (ints([0, 1], torch.bool),)], {"empty": (rand(0, 2),)}),
    "Min": Entry(torch.min, [(rand(2, 3),)], {"input (complex64)": (rand(2, dtype=torch.complex64),)}),
    "MeanExt": Entry(
        lambda x, dim=None, keep=False, dtype=None: x.mean(dim, keep, dtype=dtype),
        [(rand(2, 3),), (rand(2, 3, 2), (0, -1), True), (ints([1, 2]), 0, False, float64)],
        {"input (int32)": (ints([1]),), "from -2 to 1": (rand(2, 3), 2)},
    ),
    "SumExt": Entry(
        lambda x, dim=None, keep=False, dtype=None: x.sum(dim, keep, dtype=dtype),
        [(rand(2, 3), ()), (rand(2, 3), None, True), (ints([[1, 2]]), 1), (ints([1, 2]), 0, True, int8)],
        {"twice": (rand(2, 3), (1, -1))},
    ),
    "ProdExt": Entry(
        torch.prod,
        [(rand(2, 3),), (rand(2, 3), -1, True), (ints([[2, 3]]), 1)],
        {"no dim to keep": (rand(2), None, True), "an int": (rand(2, 3), (0, 1))},
    ),
    "MaskedSelect": Entry(
        torch.masked_select,
        [(rand(2, 3), rand(3) > 1)],
        {"must be bool": (rand(2), rand(2)), "broadcast": (rand(2), rand(3) > 1)},
    ),
    "NonZero": Entry(torch.nonzero, [(rand(2, 3).floor(),), (rand(),)], {"a tensor": ("x",)}),
    "SearchSorted": Entry(
        lambda sequence, values, sorter=None, dtype=int64, right=False: torch.searchsorted(
            sequence, values, sorter=sorter, out_int32=dtype == int32, right=right
        ),
        [
            (ints([1, 2, 2]), rand(2, 2)),
            (ints([1, 2, 2]), 2),
            (ints([[2, 1, 2]]), ints([[2]]), ints([[1, 0, 2]], int64), int32, True),
        ],
        {
            "all axes but the last": (rand(2, 3), rand(3, 1)),
            "int32 or int64": (rand(2), rand(2), None, int8),
            "like sorted_sequence": (rand(2), rand(2), ints([0], int64)),
        },
    ),
    "UniqueConsecutive": Entry(
        ref.unique_consecutive,
        [(ints([1, 1, 2, 1]),), (rand(2, 3).floor(), True, True), (ints([[1, 1, 2], [3, 3, 3]]), True, False, -1)],
        {"from -1 to 0": (rand(2), False, False, 1), "are empty": (rand(0, 2), False, False, 1)},
    ),
    "MatMulExt": Entry(
        torch.matmul,
        [(rand(2, 1, 2, 3), rand(2, 3, 1)), (rand(3), rand(2, 3, 2)), (rand(2, 3), rand(3)), (rand(3), rand(3))],
        {
            "3 columns against 2 rows": (rand(2, 3), rand(2, 3)),
            "rank 1 or more": (rand(), rand(2)),
            "other (int32)": (rand(1), ints([1])),
        },
    ),
    "MatMul": Entry(
        ref.matmul,
        [
            (rand(2, 3), rand(3, 4)),
            (rand(3, 2), rand(4, 3), True, True, rand(4)),
            (half(2, 3), half(3, 2), False, False, rand(2), float32),
        ],
        {
            "rank 2": (rand(3), rand(3, 2)),
            "each column": (rand(2, 3), rand(3, 2), False, False, rand(1)),
            "out_dtype": (rand(2, 2), rand(2, 2), False, False, None, float16),
        },
    ),
    "GroupedMatmul": Entry(
        ref.grouped_matmul,
        [
            ((rand(2, 3), rand(2, 1, 2)), (rand(3, 2), rand(2, 3)), (rand(2), rand(3))),
            (
                (rand(3, 2),),
                (ints([[1, -2, 3], [4, 5, -6]], int8),),
                None,
                *ABSENT,
                (rand(2),),
                (rand(2),),
                None,
                0,
                -1,
                True,
                True,
            ),
            ((rand(5, 2),), (rand(3, 2, 4),), (rand(3, 4),), *ABSENT, *ABSENT, ints([2, 2, 5], int64), 3, 0),
            (
                (rand(2, 3),),
                ((rand(2, 4, 2) * 9).to(int8),),
                (rand(2, 4),),
                *ABSENT,
                (rand(2, 4),),
                (rand(2, 4),),
                ints([1, 3], int64),
                3,
                0,
                True,
                True,
            ),
        ],
        {
            "weight has 2 tensors": ((rand(2, 2),), (rand(2, 2), rand(2, 2))),
            "cannot be multiplied": ((rand(2, 3),), (rand(2, 2),)),
            "not supported": ((rand(2, 2),), (rand(2, 2),), None, (rand(2),)),
            "needs an antiquant_scale": ((rand(2, 2),), (rand(2, 2),), None, *ABSENT, None, (rand(2),)),
            "needs a group_list": ((rand(2, 2),), (rand(1, 2, 2),), None, *ABSENT, *ABSENT, None, 3, 0),
            "is (2, 0)": ((rand(2, 2),), (rand(1, 2, 2),), None, *ABSENT, *ABSENT, ints([2], int64), 2, 0),
        },
    ),
    "DepthwiseConv2D": Entry(
        ref.depthwise_conv2d,
        [
            (rand(1, 2, 3, 3), rand(1, 2, 2, 2)),
            (half(1, 2, 4, 5), half(1, 2, 3, 2), half(2), (1, 1, 2, 1), (1, 2), (1, 0, 2, 1)),
        ],
        {
            "shape (1, 2, -1, -1)": (rand(1, 2, 3, 3), rand(2, 1, 2, 2)),
            "spans 4": (rand(1, 1, 3, 3), rand(1, 1, 4, 1)),
            "negative": (rand(1, 1, 3, 3), rand(1, 1, 1, 1), None, 1, 1, (0, -1, 0, 0)),
        },
    ),
    "GroupNorm": Entry(
        ref.group_norm,
        [(rand(2, 4, 3), 2, rand(4), rand(4), 0.1), (rand(2, 6), 2), (rand(2, 2, 2, 2), 1, rand(2))],
        {
            "does not divide": (rand(2, 4), 3),
            "weight has shape": (rand(2, 4), 2, rand(3)),
            "rank 2 or more": (rand(4), 2),
        },
    ),
    "LayerNormExt": Entry(
        ref.layer_norm,
        [(rand(2, 2, 3), (2, 3), rand(2, 3), rand(2, 3), 0.1), (rand(2, 4), (4,))],
        {
            "end in normalized_shape": (rand(2, 3), (2,)),
            "bias is float64": (rand(2), (2,), None, rand(2, dtype=float64)),
        },
    ),
    "BNInferGrad": Entry(
        ref.bn_infer_grad,
        [(rand(2, 3, 1, 2), rand(3), rand(3)), (rand(2, 3), rand(3), rand(3), 0.5)],
        {"scale has shape": (rand(2, 3, 1, 1), rand(1), rand(3)), "epsilon": (rand(2, 3), rand(3), rand(3), -1.0)},
    ),
    "BNTrainingUpdate": Entry(
        ref.bn_training_update,
        [(*batch(rand(3, 2, 2, 2)), 0.1), (*batch(rand(8, 2)), 0.5, 0.75)],
        {
            "variance has shape": (*batch(rand(2, 3, 1, 2))[:-1], rand(1)),
            "factor": (*batch(rand(2, 3)), 0.1, 2.0),
            "no elements": batch(rand(0, 3, 1, 1)),
        },
    ),
    "GatherNd": Entry(
        ref.gather_nd,
        [
            (rand(2, 3, 2), ints([[[1, 2]], [[1, 2]]])),
            (rand(2, 3), ints([-1, -3], int64), True),
            (rand(2), ints([[], []])),
        ],
        {"3 indices per position": (rand(2, 3), ints([0, 0, 0])), "int32 or int64": (rand(2), rand(1))},
    ),
    "ScatterNdAdd": Entry(
        ref.scatter_nd_add,
        [(rand(2, 3, 2), ints([[1, 2], [0, 0], [1, 2]]), rand(3, 2)), (rand(2), ints([[], []]), rand(2, 2))],
        {"rank 2 or more": (rand(2), ints([0]), rand()), "updates has shape": (rand(2, 3), ints([[0]]), rand(3))},
    ),
    "ScatterMul": Entry(
        ref.scatter_mul,
        [(rand(3, 2), ints([[2, 0], [2, 2]]), rand(2, 2, 2)), (ints([2, 3]), ints(1), ints(4))],
        {"updates is int32": (rand(2), ints([0]), ints([2])), "updates has shape": (rand(2, 3), ints([0]), rand(3))},
    ),
    "InplaceIndexAdd": Entry(
        lambda var, indices, updates, axis: var.index_add_(axis, indices, updates),
        [(rand(2, 3), ints([2, 0, 2]), rand(2, 3), -1), (rand(), ints([0]), rand(), 0)],
        {"from -1 to 0": (rand(2), ints([0]), rand(1), 1), "updates has shape": (rand(2, 3), ints([0]), rand(1, 1), 0)},
    ),
    "SparseApplyAdagrad": Entry(
        lambda *args: ref.adagrad(*args[:5], 0, *args[5:]),
        [(*UPDATE, 0.1), (*UPDATE, 0.1, False)],
        {
            "accum has shape": (rand(3), rand(2), rand(1), ints([0]), 0.1),
            "rank 1": (rand(3), rand(3), rand(), ints(0), 0.1),
        },
    ),
    "SparseApplyAdagradV2": Entry(
        lambda *args: ref.adagrad(*args[:6], *args[7:]),
        [(*UPDATE, 0.1, 0.5), (*UPDATE, 0.1, 0.5, True, False)],
        {"grad is float16": (rand(3), rand(3), half(1), ints([0]), 0.1, 0.5)},
    ),
    "PixelShuffle": Entry(
        F.pixel_shuffle, [(rand(2, 8, 1, 2), 2)], {"multiple": (rand(3, 1, 1), 2), "at least 1": (rand(4, 1, 1), -2)}
    ),
    "SpaceToBatchND": Entry(
        ref.space_to_batch,
        [(rand(2, 2, 3, 1), (2, 3), PAIRS), (rand(2, 5), (3,), ((0, 1),)), (rand(1, 1, 2), 2, PAIRS)],
        {"multiple": (rand(1, 1, 2, 2), (2, 2), PAIRS), "rank 3 or more": (rand(1, 2), (2, 2), PAIRS)},
    ),
    "BatchToSpaceND": Entry(
        ref.batch_to_space,
        [(rand(12, 2, 1, 2), (2, 3), PAIRS), (rand(3, 2), (3,), ((0, 1),))],
        {"multiple": (rand(3, 1, 2, 2), (2, 2), PAIRS), "leaves none": (rand(4, 1, 1, 1), (2, 2), PAIRS)},
    ),
    "SpaceToBatch": Entry(
        ref.space_to_batch,
        [(rand(2, 2, 3, 2), 2, PAIRS)],
        {"at least 2": (rand(1, 1, 1, 1), 1, PAIRS), "negative": (rand(1, 1, 3, 2), 2, ((-1, 0), (0, 0)))},
    ),
    "BatchToSpace": Entry(ref.batch_to_space, [(rand(8, 2, 1, 2), 2, PAIRS)], {"rank 4": (rand(4, 2, 2), 2, PAIRS)}),
    "DataFormatDimMap": Entry(
        lambda x, src="NHWC", dst="NCHW": x.clone().apply_(lambda axis: src.index(dst[axis % 4])),
        [(ints([[0, 1], [-2, 7]]),), (ints([0, 1, 2, 3], int64), "NCHW", "NHWC")],
        {"'ABCD'": (ints([0]), "ABCD")},
    ),
    "TransData": Entry(
        ref.trans_data,
        [
            (rand(2, 3, 1, 2), "NCHW", "NHWC"),
            (rand(1, 2, 1, 2), "NHWC", "NC1HWC0"),
            (rand(2, 3), "ND", "FRACTAL_NZ"),
            (rand(1, 1, 1, 2, 16), "NC1HWC0", "NCHW", (1, 3, 1, 2)),
            (rand(1, 2, 1, 1), "HWCN", "FRACTAL_Z"),
        ],
        {
            "must be given": (rand(1, 1, 1, 1, 16), "NC1HWC0", "ND"),
            "form of shape": (rand(1, 1, 1, 1, 16), "NC1HWC0", "ND", (17,)),
            "did you mean 'NC1HWC0'": (rand(2), "ND", "NC1HWC"),
            "both blocked": (rand(1, 1, 1, 1, 16), "NC1HWC0", "FRACTAL_Z"),
            "same axes": (rand(1, 1, 1, 1), "NHWC", "NDC1HWC0"),
            "multiple of 16": (rand(5), "ND", "FRACTAL_NZ"),
            "has rank 4": (rand(2, 3), "NHWC", "HWCN"),
            "groups": (rand(2), "ND", "FRACTAL_Z", None, 2),
        },
    ),
}
