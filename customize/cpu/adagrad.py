"""The two sparse Adagrad steps."""

import torch
from torch import Tensor

from ...dispatcher import OpRunner, TensorSpec, register, register_infer
from ...dispatcher.call.kernel import reads_values
from ...dispatcher.infer.checks import FLOATS, INDICES, check_dtype, check_same_dtype, with_rank, with_shape
from ...dispatcher.infer.shapes import joined
from ...dispatcher.tensors import widened
from ...dispatcher.writes import check_apart
from .indexing import row_shape, to_fit


@register_infer("SparseApplyAdagrad")
@register_infer("SparseApplyAdagradV2")
def infer_sparse_apply_adagrad(
    var: TensorSpec, accum: TensorSpec, grad: TensorSpec, indices: TensorSpec, *settings: float
) -> tuple[TensorSpec, TensorSpec]:
    check_dtype(var, "var", FLOATS)
    check_same_dtype(var=var, accum=accum, grad=grad)
    check_dtype(indices, "indices", INDICES)
    var = TensorSpec(with_shape(accum, "accum", var.shape, "like var"), var.dtype)
    with_shape(grad, "grad", joined(with_rank(indices, "indices", 1), row_shape(var)), to_fit(var, indices))
    return var, var


@register("SparseApplyAdagrad", device="cpu")
@reads_values
def sparse_apply_adagrad(
    op: OpRunner,
    var: Tensor,
    accum: Tensor,
    grad: Tensor,
    indices: Tensor,
    lr: float,
    update_slots: bool,
    use_locking: bool,
) -> tuple[Tensor, Tensor]:
    op.infer(var, accum, grad, indices, lr)
    return _step(var, accum, grad, indices, lr, 0.0, update_slots)


@register("SparseApplyAdagradV2", device="cpu")
@reads_values
def sparse_apply_adagrad_v2(
    op: OpRunner,
    var: Tensor,
    accum: Tensor,
    grad: Tensor,
    indices: Tensor,
    lr: float,
    epsilon: float,
    use_locking: bool,
    update_slots: bool,
) -> tuple[Tensor, Tensor]:
    op.infer(var, accum, grad, indices, lr, epsilon)
    return _step(var, accum, grad, indices, lr, epsilon, update_slots)


def _step(
    var: Tensor, accum: Tensor, grad: Tensor, indices: Tensor, lr: float, epsilon: float, update_slots: bool
) -> tuple[Tensor, Tensor]:
    check_apart({"var": var, "accum": accum})
    if var.is_meta:
        return var, accum
    with torch.no_grad():
        indices = indices.long()
        valid = (indices >= 0) & (indices < len(var))
        rows, slots = indices[valid].unique(return_inverse=True)
        grad = widened(grad[valid])
        summed = grad.new_zeros(len(rows), *var.shape[1:]).index_add_(0, slots, grad)
        squares = widened(accum[rows]) + summed * summed if update_slots else widened(accum[rows])
        stepped = var[rows] - lr * summed / (squares.sqrt() + epsilon)
        var[rows] = stepped.to(var.dtype)
        if update_slots:
            accum[rows] = squares.to(accum.dtype)
    return var, accum
