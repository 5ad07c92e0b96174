"""Samples of the ops that come from Ascend's registrations. Their channels fall on both sides of a block of 16."""

import torch

from ...dispatcher import OpRunner, PyboostError
from ..conformance.declarations import register_samples
from ..conformance.maker import TensorMaker
from .core import SHAPES, Samples

_INDEX_DTYPES = (torch.int32, torch.int64)
_NOTHING = ((0, 0), (0, 0))


@register_samples("SpaceToBatch")
def space_to_batch(make: TensorMaker) -> Samples:
    yield make(1, 2, 2, 4), 2, _NOTHING
    yield make(2, 17, 3, 2), 2, ((1, 0), (1, 3))
    yield make(1, 1, 4, 3), 3, ((0, 2), (0, 0))
    yield make(0, 2, 2, 2), 2, _NOTHING


@register_samples("SpaceToBatchND")
def space_to_batch_nd(make: TensorMaker) -> Samples:
    yield make(1, 2, 2, 6), (2, 3), _NOTHING
    yield make(2, 17, 3, 2), (2, 1), ((1, 0), (1, 2))
    yield make(2, 5), (3,), ((0, 1),)
    yield make(0, 2, 2, 2), (2, 2), _NOTHING


@register_samples("BatchToSpace")
def batch_to_space(make: TensorMaker) -> Samples:
    yield make(4, 2, 1, 2), 2, _NOTHING
    yield make(8, 17, 2, 3), 2, ((1, 0), (1, 3))
    yield make(9, 1, 2, 1), 3, ((0, 2), (0, 0))
    yield make(0, 2, 1, 1), 2, _NOTHING


@register_samples("BatchToSpaceND")
def batch_to_space_nd(make: TensorMaker) -> Samples:
    yield make(6, 2, 1, 2), (2, 3), _NOTHING
    yield make(4, 17, 2, 5), (2, 1), ((1, 0), (1, 2))
    yield make(6, 2), (3,), ((0, 1),)
    yield make(0, 2, 1, 1), (2, 2), _NOTHING


def _statistics_dtypes(make: TensorMaker) -> list[torch.dtype]:
    """Statistics are float32 even beside narrower data."""
    return list(dict.fromkeys([torch.float32, make.dtype]))


@register_samples("BNInferGrad")
def bn_infer_grad(make: TensorMaker) -> Samples:
    for dtype in _statistics_dtypes(make):
        for shape, epsilon in ((2, 3, 2, 2), 1e-4), ((1, 17, 1, 3), 0.5), ((4, 3), 1e-4), ((0, 3, 2, 2), 1e-4):
            yield make(*shape), make(shape[1], dtype=dtype), make(shape[1], low=0.5, dtype=dtype), epsilon


@register_samples("BNTrainingUpdate")
def bn_training_update(make: TensorMaker) -> Samples:
    for dtype in _statistics_dtypes(make) if make.dtype.is_floating_point else ():
        for shape, epsilon, factor in ((2, 3, 2, 2), 1e-5, 0.1), ((1, 17, 2, 3), 0.5, 0.75), ((1, 2, 1, 1), 0.5, 0.1):
            x = make(*shape)
            sums = [(x.double() ** power).sum((0, 2, 3)).to(dtype) for power in (1, 2)]
            scale, offset, mean = (make(shape[1], dtype=dtype) for _ in range(3))
            yield x, *sums, scale, offset, mean, make(shape[1], low=0.5, dtype=dtype), epsilon, factor


@register_samples("DataFormatDimMap")
def data_format_dim_map(make: TensorMaker) -> Samples:
    yield from ((make(*shape, high=3),) for shape in SHAPES)
    for source, target in ("NCHW", "NHWC"), ("NHWC", "NHWC"):
        yield torch.arange(-4, 4).to(make.dtype), source, target


@register_samples("DepthwiseConv2D")
def depthwise_conv2d(make: TensorMaker) -> Samples:
    yield make(1, 2, 3, 4), make(1, 2, 2, 3)
    yield make(2, 17, 4, 4), make(1, 17, 3, 3), make(17), 1, 1, (1, 1, 1, 1)
    yield make(1, 3, 6, 7), make(1, 3, 2, 2), None, 2, 2, (0, 1, 2, 0)
    yield make(1, 3, 5, 6), make(1, 3, 2, 2), make(3), (1, 2), (2, 1)
    yield make(1, 1, 1, 1), make(1, 1, 1, 1)
    yield make(0, 2, 3, 3), make(1, 2, 2, 2)


@register_samples("MatMul")
def matmul(make: TensorMaker) -> Samples:
    for rows, inner, columns in (2, 3, 4), (3, 3, 3), (1, 1, 1), (17, 33, 18), (2, 0, 3), (0, 3, 2):
        yield make(rows, inner), make(inner, columns)
    yield make(3, 2), make(3, 4), True, False
    yield make(2, 3), make(4, 3), False, True, make(4)
    yield make(17, 2), make(3, 17), True, True, make(3)
    for out_dtype in None, torch.float32:
        yield make(2, 3), make(3, 4), False, False, make(4, dtype=torch.float32), out_dtype


@register_samples("GatherNd")
def gather_nd(make: TensorMaker) -> Samples:
    for dtype in _INDEX_DTYPES:
        yield make(3, 4), make.indices(3, 5, 2, dtype=dtype)
        yield make(3, 4, 2), make.indices(3, 2, 2, 1, dtype=dtype)
    yield make(3, 4), torch.tensor([2, 3])
    yield make(3, 4), torch.tensor([[-1, -4], [0, -1]]), True
    yield make(3, 4), make.indices(3, 0, 2)
    yield make(3, 0), make.indices(3, 2, 1)
    yield make.extremes(), torch.arange(8).reshape(8, 1)


@register_samples("InplaceIndexAdd")
def inplace_index_add(make: TensorMaker) -> Samples:
    for dtype in _INDEX_DTYPES:
        yield make(4, 3), torch.tensor([3, 0], dtype=dtype), make(2, 3), 0
        yield make(2, 3, 2), torch.tensor([1, 1, 2, 1], dtype=dtype), make(2, 4, 2), 1
        yield make(2, 3), torch.tensor([2], dtype=dtype), make(2, 1), -1
        yield make(3), make.indices(3, 0, dtype=dtype), make(0), 0


@register_samples("ScatterMul")
def scatter_mul(make: TensorMaker) -> Samples:
    for dtype in _INDEX_DTYPES:
        yield make(4, 3), torch.tensor([3, 0], dtype=dtype), make(2, 3)
        yield make(3), torch.tensor([[1, 2], [1, 0]], dtype=dtype), make(2, 2)
        yield make(3, 2), torch.tensor(2, dtype=dtype), make(2)
        yield make(3, 2), make.indices(3, 0, dtype=dtype), make(0, 2)


@register_samples("ScatterNdAdd")
def scatter_nd_add(make: TensorMaker) -> Samples:
    for dtype in _INDEX_DTYPES:
        yield make(3, 4), torch.tensor([[2, 3], [0, 1], [2, 3]], dtype=dtype), make(3)
        yield make(3, 2, 2), make.indices(3, 2, 2, 1, dtype=dtype), make(2, 2, 2, 2)
        yield make(3, 2), make.indices(3, 0, 1, dtype=dtype), make(0, 2)


@register_samples("DynamicAtomicAddrClean")
def dynamic_atomic_addr_clean(make: TensorMaker) -> Samples:
    yield ((make(2, 3),),)
    yield ((make(67), make(), make(0)),)
    yield (make(5), make(2, 2)), (2 * make.dtype.itemsize, 0)


@register_samples("NPUClearFloatStatusV2")
@register_samples("NPUGetFloatStatusV2")
def float_status(make: TensorMaker) -> Samples:
    yield (make(8),)


@register_samples("TransData")
def trans_data(make: TensorMaker) -> Samples:
    conversions = [
        *(("NCHW", (2, 3, 2, 4), layout) for layout in ("NHWC", "HWCN", "NC1HWC0", "FRACTAL_NZ")),
        *(("NCHW", (17, 33, 1, 2), layout) for layout in ("NC1HWC0", "FRACTAL_Z")),
        *(("HWCN", (2, 1, 17, 2), layout) for layout in ("NHWC", "FRACTAL_Z", "C1HWNCoC0")),
        ("NHWC", (1, 2, 2, 17), "NC1HWC0"),
        ("NCHW", (1, 2, 17, 33), "FRACTAL_NZ"),
        ("NCHW", (0, 3, 2, 2), "NC1HWC0"),
        ("NCDHW", (1, 17, 2, 1, 2), "NDC1HWC0"),
    ]
    for source, shape, target in conversions:
        plain = make(*shape)
        yield plain, source, target
        try:
            yield OpRunner("TransData")(plain, source, target), target, source, shape
        except PyboostError:
            continue  # Then the CPU refuses the way there too.
