"""The batch norm ops, in NC1HWC0. There a vector of channels is (1, C1, 1, 1, C0), and broadcasts against the data."""

from typing import Any

from torch import Tensor, float16, float32

from ....dispatcher import OpRunner, Unsupported
from ...cpu.normalization import infer_grad, training_update
from ..rows import Slot, row
from .runner import kernel

_VECTOR = Slot(float32, "NC1HWC0")
_DATA = (Slot(float16, "NC1HWC0"), Slot(float32, "NC1HWC0"))
_INFER_GRAD_ROWS = [row(data, grads=data, scale=_VECTOR, batch_variance=_VECTOR) for data in _DATA]
_UPDATE_VECTORS = dict.fromkeys(("sum", "square_sum", "scale", "offset", "mean", "variance"), _VECTOR)
_UPDATE_ROWS = [row(data, *[_VECTOR] * 4, x=data, **_UPDATE_VECTORS) for data in _DATA]


def _images_only(data: Tensor, *others: Any) -> None:
    if data.dim() != 4:
        raise Unsupported(f"its kernel takes rank 4, but the call has rank {data.dim()}")


@kernel("BNInferGrad", _INFER_GRAD_ROWS, limit=_images_only, uses_cpu_code=True)
def bn_infer_grad(op: OpRunner, grads: Tensor, scale: Tensor, batch_variance: Tensor, epsilon: float) -> Tensor:
    return infer_grad(grads, scale, batch_variance, epsilon)


@kernel("BNTrainingUpdate", _UPDATE_ROWS, limit=_images_only, uses_cpu_code=True)
def bn_training_update(op: OpRunner, x: Tensor, *others: Any) -> tuple[Tensor, ...]:
    *vectors, epsilon, factor = others
    batch, _, height, width, _ = x.shape
    return training_update(x, tuple(vectors), batch * height * width, epsilon, factor)
