"""From each rank to each: all_to_all, on lists or on the rows of one tensor. Data moves as bytes."""

import math
from collections.abc import Sequence

import torch
import torch.distributed as c10d
from torch import Tensor

from ....dispatcher import ArgumentTypeError, ArgumentValueError
from ..checks.arguments import check_input, check_list, check_output, contents
from ..checks.signature import Shapes, Signature, Splits, TensorType
from ..errors import Call
from ..members import Members
from ..staging import as_bytes, deliver, deliver_all, landing
from .collective import Collective, Executor, Steps


def plan_all_to_all(outputs: Sequence[Tensor], inputs: Sequence[Tensor], call: Call, group: Members) -> Collective:
    check_list(call, group, "input_tensor_list", inputs, None)
    check_list(call, group, "output_tensor_list", outputs, None, written=True)
    dtype = _common_dtype(call, [*inputs, *outputs])
    splits = Splits([list(tensor.shape) for tensor in inputs], [list(tensor.shape) for tensor in outputs])

    def steps(gloo: c10d.ProcessGroup, staged: list[Tensor]) -> Steps:
        counts = [output.numel() for output in outputs]
        landed = torch.empty(sum(counts), dtype=dtype, device="cpu")
        yield _exchange(gloo, landed, torch.cat([as_bytes(part) for part in staged]), splits)
        deliver_all(outputs, [part.view(shape) for part, shape in zip(landed.split(counts), splits[1], strict=True)])

    return Collective(_signature(dtype), Executor(inputs, outputs, steps), splits)


def plan_all_to_all_single(
    output: Tensor,
    input: Tensor,
    output_rows: Sequence[int],
    input_rows: Sequence[int],
    call: Call,
    group: Members,
) -> Collective:
    check_input(call, input, "the input")
    check_output(call, output, "the output")
    dtype = _common_dtype(call, [input, output])
    splits = Splits(_split(call, group, "input", input, input_rows), _split(call, group, "output", output, output_rows))

    def steps(gloo: c10d.ProcessGroup, staged: list[Tensor]) -> Steps:
        landed = landing(output)
        yield _exchange(gloo, landed, staged[0], splits)
        deliver(output, landed)

    return Collective(_signature(dtype), Executor([input], [output], steps), splits)


def _signature(dtype: torch.dtype) -> Signature:
    return Signature("all_to_all", (TensorType(str(dtype)),))


def _exchange(gloo: c10d.ProcessGroup, landed: Tensor, staged: Tensor, splits: Splits) -> c10d.Work:
    sent, expected = ([math.prod(shape) * landed.element_size() for shape in shapes] for shapes in splits)
    return gloo.alltoall_base(as_bytes(landed), as_bytes(staged), expected, sent, c10d.AllToAllOptions())


def _common_dtype(call: Call, tensors: Sequence[Tensor]) -> torch.dtype:
    if len(dtypes := dict.fromkeys(tensor.dtype for tensor in tensors)) > 1:
        raise call.error(ArgumentTypeError, f"the tensors must have one dtype, not {' and '.join(map(str, dtypes))}")
    return tensors[0].dtype


def _split(call: Call, group: Members, name: str, tensor: Tensor, rows: Sequence[int]) -> Shapes:
    """The shape of each rank's part of a tensor. With no `rows`, the parts are equal."""
    size = group.size
    if not tensor.dim() or (not rows and len(tensor) % size):
        cause = f"the {name} is {contents(tensor)}, whose rows do not split evenly among {size} ranks"
        raise call.error(ArgumentValueError, cause)
    if rows and (len(rows) != size or min(rows) < 0 or sum(rows) != len(tensor)):
        cause = f"{name}_split_sizes is {list(rows)}, but must split {len(tensor)} row(s) among {size} ranks"
        raise call.error(ArgumentValueError, cause)
    return [[int(count), *tensor.shape[1:]] for count in rows or [len(tensor) // size] * size]
