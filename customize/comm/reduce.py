"""DistCommAllReduce, in place, and InnerCommAllReduce, into a new tensor."""

import torch
import torch.distributed as c10d
from torch import Tensor

from ...devices.gloo.errors import Call
from ...devices.gloo.group import Collective, Group
from ...devices.gloo.handle import Handle
from ...devices.gloo.tensors import check_input, check_output, deliver, host_copy, is_dense, landing
from ...dispatcher import ArgumentTypeError, ArgumentValueError, OpRunner, register
from ...dispatcher.errors import UnknownNameError, suggest
from .common import conclude, contents, enter

# Each op_type, and the member of torch's ReduceOp that means the same.
OP_TYPES = {"prod": "PRODUCT"} | {w: w.upper() for w in ("sum", "avg", "min", "max", "band", "bor", "bxor")}

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_INTEGERS = (torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64)
_WIDENED = (torch.int16, torch.uint16, torch.uint32)  # Gloo lacks these, but int64 wraps to the same results.
_FOR_BOOL = {"sum": "max", "prod": "min"}  # A real sum would leave the byte 2 in a bool.


@register("DistCommAllReduce", device="*")
def all_reduce(op: OpRunner, input: Tensor, op_type: str, group: str, async_op: bool) -> tuple[Tensor, Handle | None]:
    def prepare(call: Call, members: Group) -> Collective:
        check_output(call, input)
        return _reduction(call, members, input, op_type)

    return input, conclude(enter(op, "all_reduce", group, prepare), async_op)


@register("InnerCommAllReduce", device="*")
def inner_all_reduce(op: OpRunner, input: Tensor, op_type: str, group: str) -> tuple[Tensor, Handle]:
    outputs = []

    def prepare(call: Call, members: Group) -> Collective:
        check_input(call, input)
        if input.requires_grad and torch.is_grad_enabled():
            raise call.error(ArgumentValueError, "the tensor requires grad, but the op has none; detach it")
        outputs.append(torch.empty(input.shape, dtype=input.dtype, device=input.device).copy_(input))
        return _reduction(call, members, outputs[0], op_type)

    handle = enter(op, "all_reduce", group, prepare)
    return outputs[0], handle


def _reduction(call: Call, group: Group, tensor: Tensor, op_type: str) -> Collective:
    if op_type not in OP_TYPES:
        raise call.error(UnknownNameError, f"op_type is {op_type!r}{suggest(op_type, OP_TYPES)}")
    dtype = _working_dtype(call, tensor.dtype, op_type, group.checked)
    staged = landing(tensor) if dtype == tensor.dtype and is_dense(tensor) else host_copy(tensor, dtype)
    numbers = torch.view_as_real(staged.detach()) if dtype.is_complex else staged.detach()

    native = _FOR_BOOL.get(op_type, op_type) if dtype == torch.bool else "sum" if op_type == "avg" else op_type
    options = c10d.AllreduceOptions()
    options.reduceOp = getattr(c10d.ReduceOp, OP_TYPES[native])

    def finish() -> None:
        with torch.inference_mode(numbers.is_inference()):
            if op_type == "avg":
                numbers.div_(group.size())
            elif dtype == torch.bool and not group.checked:  # A plain peer may really have summed.
                numbers.view(torch.uint8).clamp_(max=1)
        deliver(tensor, staged)

    description = f"all_reduce ({op_type}) of {contents(tensor)}"
    return Collective(description, lambda gloo: gloo.allreduce([numbers], options), finish)


def _working_dtype(call: Call, dtype: torch.dtype, op_type: str, checked: bool) -> torch.dtype:
    """The dtype to reduce in. An unchecked group cannot widen, as its peers may be plain ones that do not."""
    if dtype in _FLOATS:
        allowed = ["sum", "prod", "min", "max", "avg"]
    elif dtype in (torch.complex64, torch.complex128):
        allowed = ["sum", "avg"]
    elif dtype in _INTEGERS or (checked and dtype in _WIDENED):
        allowed = ["sum", "prod", "min", "max", "band", "bor", "bxor"]
    else:
        raise call.error(ArgumentTypeError, f"gloo cannot reduce {dtype}; convert the tensor first")
    if op_type not in allowed:
        raise call.error(ArgumentTypeError, f"{op_type} is not defined for {dtype}, only {', '.join(allowed)}")
    if dtype in _WIDENED:
        return torch.int64
    # Two float16 values near 60000 have an average, but no sum.
    return torch.float32 if checked and op_type == "avg" and dtype.itemsize == 2 else dtype
