"""Brings operands into the form that a primitive's contract promises, and launches it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...dispatcher import indices
from ...dispatcher.call.aten import find_op
from ...dispatcher.call.op import OPS
from ...dispatcher.call.route import launch
from ...dispatcher.call.steps import thread
from ...dispatcher.decompose import expected
from ...dispatcher.decompose.decomposition import stays_in_halves, widened_for_rule
from ...dispatcher.decompose.primitives import DTYPES, index_dtype_of, takes
from ...dispatcher.device import bridge_of
from ...dispatcher.errors import ArgumentValueError, PyboostError, Unsupported, dtype_name
from ...dispatcher.infer.checks import HALVES
from ...dispatcher.schema.values import Number
from ...dispatcher.tensors import map_tensors, memory_order, tensors_in
from .words import BY_WORDS

Operand = Tensor | Number

BLOCK = 1024
"""The most floats that a rule has a kernel add in one run. Added one by one, so few are still good to 0.01%."""

MOST_IN_HALVES = 64 * BLOCK
"""The same for 16-bit floats. A kernel adds those in float32, whose drift is then about their own rounding."""

_MOST_IN_INT32 = 2**30  # Then the sum of two positions cannot overflow.

place = indices.current
"""Where the rule's tensors are. Its route has made that index the current one."""


def require(condition: object, what: str) -> None:
    """Gives up on a call. The user gets the CPU's error for it, or the CPU's result if it is not wrong after all."""
    if not condition:
        raise ValueError(f"it needs {what}")


def check(failed: Tensor, needs: str, error: type[PyboostError] = ArgumentValueError) -> None:
    """The call is wrong if any of these bools is true. The rule must be safe to go on with all the same.

    Unlike `require`, this leaves the rule's launches independent of the values. So it can be recorded, and a device
    with a queue need not be waited for.
    """
    if failed.is_cpu or not failed.numel():
        require(not failed.numel() or not failed.any(), needs)
        return
    failed = failed.view(()) if failed.numel() == 1 else failed.amax()
    name = next(op.name for op in thread.decomposing if op is not None)
    (thread.recorder or bridge_of(indices.device_at(None))).check(failed, name, needs, error)


def primitive(name: str, *args: Any) -> Tensor:
    dtype = args[-1].dtype if name == "PrimWhere" else args[0].dtype
    if dtype not in DTYPES[name]:
        raise Unsupported(f"{name} takes no {dtype_name(dtype)}")
    if name in BY_WORDS and torch.int64 in (dtype, args[-1].dtype) and _needs_words(name):
        return BY_WORDS[name](*args)
    result: Tensor = launch(OPS[name], place(), args)
    return result


def _needs_words(name: str) -> bool:
    return index_dtype() == torch.int32 and not takes(place().type, name, torch.int64)


def index_dtype() -> torch.dtype:
    """The dtype in which rules count and index: int64, or int32 on a device that lacks it."""
    return index_dtype_of(place().type)


def can_count_to(size: int) -> bool:
    return size < _MOST_IN_INT32 or index_dtype() == torch.int64


def as_index(index: Tensor) -> Tensor:
    """Positions, which are in range, on the device and in that dtype."""
    dtype = index_dtype()
    if index.dtype == dtype and not index.is_cpu:
        return index
    return as_tensor(unexpanded(index), dtype).expand(index.shape)


def takes_halves(name: str, *operands: Operand) -> bool:
    """Whether these are tensors of one 16-bit float dtype, for which the device has a kernel of the primitive."""
    dtype, *others = {x.dtype if isinstance(x, Tensor) and not x.is_cpu else None for x in operands}
    return not others and dtype in HALVES and takes(place().type, name, dtype)


def empty(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    return torch.empty(size=shape, dtype=dtype, device=place())


def iota(size: int) -> Tensor:
    require(can_count_to(size), "int64")
    out = empty((size,), index_dtype())
    return primitive("PrimIota", out) if size else out


def positions(part: slice) -> Tensor:
    require(can_count_to(part.stop), "int64")
    counts = iota(part.stop - part.start)
    return counts + part.start if part.start else counts


def as_tensor(x: Any, dtype: torch.dtype) -> Tensor:
    """`x` on the device and in `dtype`. It must only be read."""
    if isinstance(x, Tensor):
        if not x.is_cpu:
            return x if x.dtype == dtype else x.to(dtype)
        if x.dim():
            return x.to(dtype).to(place())
        x = x.item()
    return bridge_of(indices.device_at(None)).constant(x, dtype)


def result_dtype(*operands: Operand) -> torch.dtype:
    if len(operands) == 2:
        return torch.result_type(operands[0], operands[1])
    # Tensors with axes outrank those without, so the latter must meet the former's common dtype.
    first, *rest = sorted(operands, key=lambda x: (not isinstance(x, Tensor), isinstance(x, Tensor) and not x.dim()))
    assert isinstance(first, Tensor)
    for operand in rest:
        first = torch.empty((1,) * first.dim(), dtype=torch.result_type(first, operand), device="meta")
    return first.dtype


def common(*operands: Operand, floats: bool = False) -> list[Tensor]:
    """The operands as tensors of the dtype in which torch computes with them. `floats` makes integers floats."""
    dtype = result_dtype(*operands)
    if floats and not (dtype.is_floating_point or dtype.is_complex):
        dtype = torch.get_default_dtype()
    return [widened_for_rule(as_tensor(x, dtype)) for x in operands]


def real(x: Tensor) -> Tensor:
    return common(x, floats=True)[0]


def each(name: str, *operands: Operand, floats: bool = False) -> Tensor:
    """An elementwise primitive, with torch's promotion and broadcasting."""
    if takes_halves(name, *operands):
        return _elementwise(name, tensors_in(operands))
    return _elementwise(name, common(*operands, floats=floats))


def alone(name: str, *operands: Operand, floats: bool = False) -> Tensor:
    """`each`, for a rule that is this one launch. It is declared with `widens=False`, and this widens if it must."""
    if takes_halves(name, *operands):
        return _elementwise(name, tensors_in(operands))
    if (dtype := result_dtype(*operands)) in HALVES and stays_in_halves():
        limits = torch.finfo(dtype)  # The CPU would not have rounded a number to 16 bits.
        sizes = [abs(complex(x)) for x in operands if not isinstance(x, Tensor) or x.is_cpu]
        require(all(not size or limits.tiny <= size <= limits.max for size in sizes), "float32 to hold a number")
    return _elementwise(name, common(*map_tensors(widened_for_rule, operands), floats=floats))


def where(condition: Tensor, x: Operand, y: Operand) -> Tensor:
    dtype = torch.result_type(x, y)
    return _elementwise("PrimWhere", [as_tensor(condition, torch.bool), as_tensor(x, dtype), as_tensor(y, dtype)])


def _elementwise(name: str, tensors: list[Tensor]) -> Tensor:
    shape = tensors[0].shape
    full = tensors
    if any(tensor.shape != shape for tensor in tensors):
        given, tensors = tensors, list(torch.broadcast_tensors(*tensors))
        shape = tensors[0].shape
        full = [tensor for tensor in given if tensor.shape == shape]
    if 0 in shape:
        return empty(shape, torch.bool if name in ("PrimLt", "PrimEq") else tensors[-1].dtype)
    # As on the CPU, the result lies in memory as the first operand that is not broadcast does.
    model = next((tensor for tensor in full if tensor.is_contiguous() or 0 not in tensor.stride()), None)
    if model is None or model.is_contiguous():
        return primitive(name, *tensors)
    order = memory_order(model.stride())
    return primitive(name, *[tensor.permute(order) for tensor in tensors]).permute(inverse(order))


def laid_as_by(name: str, args: tuple[Any, ...], values: Tensor) -> Tensor:
    """`values`, lying in memory as the CPU's result of this call would."""
    if all(map(Tensor.is_contiguous, tensors_in(args))):
        return values.contiguous()
    order = expected.order(find_op(name), args)
    return values.permute(order).contiguous().permute(inverse(order))


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def reversed_order(x: Tensor) -> Tensor:
    """Makes the smallest value the largest, and is its own inverse. It cannot overflow."""
    return -x if x.is_floating_point() else ~x


def unexpanded(x: Tensor) -> Tensor:
    """`x` with one index on each axis along which it is broadcast."""
    return x[tuple(slice(None) if stride else slice(1) for stride in x.stride())] if 0 in x.stride() else x


def last(x: Tensor, dim: int) -> Tensor:
    """`x` with the axis `dim` last, where the primitives want it. A 0-d tensor gains one."""
    return x.movedim(dim, -1) if x.dim() else x.unsqueeze(0)


def put_back(y: Tensor, dim: int, rank: int) -> Tensor:
    """Undoes `last` for a tensor of this rank."""
    return y.movedim(-1, dim) if rank else y.squeeze(0)


def gather_last(x: Tensor, index: Tensor) -> Tensor:
    """`x[..., index]`, where `index` is in range and broadcasts over the leading axes."""
    require(can_count_to(x.shape[-1]), "int64")
    index = as_index(index).expand(*x.shape[:-1], index.shape[-1])
    return primitive("PrimGather", x, index) if index.numel() else empty(index.shape, x.dtype)


def scatter_last(name: str, out: Tensor, index: Tensor, x: Tensor) -> Tensor:
    """One of the scatters, where `index` is in range and broadcasts to `x`."""
    require(can_count_to(out.shape[-1]), "int64")
    return primitive(name, out, as_index(index).expand(x.shape), x) if x.numel() else out
