"""`op.infer` for ATen's ops: shapes from torch's meta kernel, and all else from its CPU kernel.

A meta kernel accepts calls that the CPU refuses, and may give other dtypes and strides. So the CPU is asked too, on
small tensors, once for each kind of call.
"""

import re
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .. import torch_private
from ..caches import remember
from ..errors import ArgumentTypeError
from ..infer import probe
from ..infer.probe import Make, Operand, laid_out_as
from ..schema.spec import TensorSpec
from ..signals import unless_interrupt
from ..tensors import memory_order, strides_in_order
from ..torch_private import Overload

_Call = Callable[[Make, str], Any]  # the call in question, on stand-ins
_Answer = tuple[torch.dtype, list[int], bool] | None  # of one result: its dtype, its memory order, and if it is unused

_NO_CPU_KERNEL = "with arguments from the 'CPU' backend"
_LACKS_SMALL_FLOAT = re.compile(r"not implemented for '(Half|BFloat16|ComplexHalf|Float[48])")

_answers: dict[Hashable, list[_Answer]] = {}


def infer(overload: Overload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    function = overload if torch_private.takes_numbers(overload) else overload.overloadpacket

    def unflattened(*values: Any) -> Any:
        return function(*values[: len(args)], **dict(zip(kwargs, values[len(args) :], strict=True)))

    values = [*args, *kwargs.values()]
    call, quietly = partial(probe.probe, unflattened, values), partial(probe.leaving_no_trace, may_draw(overload))
    try:
        result = call(laid_out_as, "meta")
    except unless_interrupt(NotImplementedError) as error:
        if quietly(_cpu_says_the_same, call, error):  # Then the call is wrong, and no meta kernel is missing.
            raise ArgumentTypeError(str(error).partition("\n")[0]) from None
        raise
    operands = [leaf for leaf in _leaves(values) if isinstance(leaf, Operand)]
    # Small extents that compare with each other, and with 0 and 1, as the real ones do.
    small = {extent: rank for rank, extent in enumerate(sorted({0, 1}.union(*(x.shape for x in operands))))}
    kind = id(overload), torch.get_default_dtype(), *kwargs, probe.map_leaves(partial(_kind, small), values)
    if (answers := _answers.get(kind)) is None:
        try:
            answers = quietly(_ask_the_cpu, call, small)
        except unless_interrupt(RuntimeError) as error:
            if all(map(probe.has_data, operands)) or not _is_about_values(error):
                raise
            return _specs(result, iter([]))  # Those values were made up here.
        remember(_answers, kind, answers)
    return _specs(result, iter(answers))


def may_draw(overload: Overload) -> bool:
    return torch.Tag.nondeterministic_seeded in overload.tags


def _is_about_values(error: Exception) -> bool:
    is_singular = isinstance(error, torch.linalg.LinAlgError)  # type: ignore[attr-defined]
    return is_singular or str(error) == "ZeroDivisionError"


def _cpu_says_the_same(call: _Call, refusal: Exception) -> bool:
    try:
        call(partial(probe.miniature, most=1), "cpu")
    except unless_interrupt(Exception) as error:
        return str(error) == str(refusal)
    return False


def _ask_the_cpu(call: _Call, small: dict[int, int], widened: bool = False) -> list[_Answer]:
    def shrunk(operand: Operand, device: str) -> Tensor:
        return laid_out_as(operand, device, [small[extent] for extent in operand.shape])

    # An option may depend on the true extents, and a kernel on the true values. Only the last refusal counts.
    makes: list[Make] = [shrunk, laid_out_as, probe.copy_of]
    for make in makes:
        try:
            on_meta, on_cpu = (_leaves([call(make, device)]) for device in ("meta", "cpu"))
            return [_answer(*pair) for pair in zip(on_meta, on_cpu, strict=False)]
        except unless_interrupt(Exception) as error:
            if _NO_CPU_KERNEL in str(error):
                return []
            if not widened and _LACKS_SMALL_FLOAT.search(str(error)):
                # A device may well have these. All else about the call must be right, though.
                _ask_the_cpu(lambda make, device: call(lambda *given: _widened(make(*given)), device), small, True)
                return []
            if isinstance(error, NotImplementedError):
                raise ArgumentTypeError(str(error).partition("\n")[0]) from None
            if make is probe.copy_of:
                raise
    raise AssertionError


def _widened(tensor: Tensor) -> Tensor:
    if tensor.dtype == torch.complex32:
        return tensor.to(torch.complex64)
    return tensor.float() if tensor.is_floating_point() and tensor.itemsize < 4 else tensor


def _answer(on_meta: Any, on_cpu: Any) -> _Answer:
    if not (isinstance(on_meta, Tensor) and isinstance(on_cpu, Tensor) and on_cpu.layout is torch.strided):
        return None
    return on_cpu.dtype, memory_order(on_cpu.stride()), on_cpu.shape == (0,) != on_meta.shape


def _specs(result: Any, answers: Iterator[_Answer]) -> Any:
    if isinstance(result, (tuple, list)):
        items = [_specs(item, answers) for item in result]
        return items if isinstance(result, list) else tuple(items)
    answer = next(answers, None)
    if not isinstance(result, Tensor):
        return result
    dtype, order, unused = answer or (result.dtype, memory_order(result.stride()), False)
    shape = (0,) if unused else result.shape
    return TensorSpec(shape, dtype, strides=strides_in_order(shape, order) if len(order) == len(shape) else None)


def _kind(small: dict[int, int], value: Any) -> Any:
    """All about an argument that the CPU's answer may depend on."""
    if isinstance(value, Operand):
        return probe.layout_of(value), *[small[extent] for extent in value.shape]
    if type(value) is int:  # It may be a count that must fit an extent.
        return value, value in small, sum(extent < value for extent in small)
    return None if isinstance(value, torch.Generator) else (type(value), value)


def _leaves(values: Any) -> list[Any]:
    return [leaf for value in values for leaf in (_leaves(value) if isinstance(value, (tuple, list)) else [value])]
