"""`op.infer` for ATen's ops: shapes from torch's meta kernel, and all else from its CPU kernel.

A meta kernel accepts calls that the CPU refuses, and may give other dtypes and strides. So the CPU is asked too, on
small tensors, once for each kind of call.
"""

import contextlib
import re
import threading
import warnings
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any, TypeGuard

import torch
from torch import Tensor

from .. import profiler, torch_private
from ..caches import remember
from ..errors import ArgumentTypeError
from ..schema.spec import TensorSpec
from ..tensors import memory_order, strides_in_order
from ..torch_private import Overload

_Operand = Tensor | TensorSpec
_Answer = tuple[torch.dtype, list[int], bool] | None  # of one result: its dtype, its memory order, and if it is unused

_NO_CPU_KERNEL = "with arguments from the 'CPU' backend"
_LACKS_SMALL_FLOAT = re.compile(r"not implemented for '(Half|BFloat16|ComplexHalf|Float[48])")

_answers: dict[Hashable, list[_Answer]] = {}
_thread = threading.local()


def infer(overload: Overload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    function = overload if torch_private.takes_numbers(overload) else overload.overloadpacket

    def call(device: str, make: Callable[[_Operand], Tensor]) -> Any:
        swap = partial(_replaced, make, torch.device(device))
        given, by_name = list(map(swap, args)), {name: swap(value) for name, value in kwargs.items()}
        if device == "meta" or torch.Tag.nondeterministic_seeded not in overload.tags:
            return function(*given, **by_name)
        return _without_drawing(overload, function, given, by_name)

    try:
        result = call("meta", lambda operand: _like(operand, operand.shape, "meta"))
    except NotImplementedError as error:
        if _cpu_says_the_same(call, error):  # Then it is the call that is wrong, and no meta kernel that is missing.
            raise ArgumentTypeError(str(error).partition("\n")[0]) from None
        raise
    operands = [leaf for leaf in _leaves([*args, *kwargs.values()]) if isinstance(leaf, _Operand)]
    # Small extents that compare with each other, and with 0 and 1, as the real ones do.
    small = {extent: rank for rank, extent in enumerate(sorted({0, 1}.union(*(x.shape for x in operands))))}
    kind = id(overload), torch.get_default_dtype(), *kwargs, _kind([*args, *kwargs.values()], small)
    if (answers := _answers.get(kind)) is None:
        try:
            answers = _ask_the_cpu(call, small)
        except RuntimeError as error:
            if all(map(_has_data, operands)) or not _is_about_values(error):
                raise
            return _specs(result, iter([]))  # Those values were made up here.
        remember(_answers, kind, answers)
    return _specs(result, iter(answers))


def _without_drawing(overload: Overload, function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
    """To rewind the default generator repeats what other threads drew meanwhile, so that is the last resort."""
    names = [argument.name for argument in torch_private.schema_of(overload).arguments]
    if "generator" in names[: len(args)]:
        args[names.index("generator")] = torch.Generator()
    elif "generator" in names:
        kwargs["generator"] = torch.Generator()
    with torch.random.fork_rng(devices=[], enabled="generator" not in names):
        return function(*args, **kwargs)


def _has_data(operand: _Operand) -> TypeGuard[Tensor]:
    return isinstance(operand, Tensor) and not operand.is_meta


def _is_about_values(error: Exception) -> bool:
    is_singular = isinstance(error, torch.linalg.LinAlgError)  # type: ignore[attr-defined]
    return is_singular or str(error) == "ZeroDivisionError"


def _cpu_says_the_same(call: Callable[..., Any], refusal: Exception) -> bool:
    try:
        with _leaving_no_trace():
            call("cpu", lambda operand: _like(operand, [min(extent, 1) for extent in operand.shape], "cpu"))
    except Exception as error:
        return str(error) == str(refusal)
    return False


def _ask_the_cpu(call: Callable[..., Any], small: dict[int, int], widened: bool = False) -> list[_Answer]:
    def shrunk(device: str, operand: _Operand) -> Tensor:
        return _like(operand, [small[extent] for extent in operand.shape], device)

    def full_size(device: str, operand: _Operand) -> Tensor:
        return _like(operand, operand.shape, device)

    def real(device: str, operand: _Operand) -> Tensor:
        return operand.to(device, copy=True) if _has_data(operand) else full_size(device, operand)

    with _leaving_no_trace():
        # An option may depend on the true extents, and a kernel on the true values. Only the last refusal counts.
        for make in shrunk, full_size, real:
            try:
                on_meta, on_cpu = (_leaves([call(device, partial(make, device))]) for device in ("meta", "cpu"))
                return [_answer(*pair) for pair in zip(on_meta, on_cpu, strict=False)]
            except Exception as error:
                if _NO_CPU_KERNEL in str(error):
                    return []
                if not widened and _LACKS_SMALL_FLOAT.search(str(error)):
                    # A device may well have these. All else about the call must be right, though.
                    _ask_the_cpu(
                        lambda device, make: call(device, lambda operand: _widened(make(operand))), small, True
                    )
                    return []
                if isinstance(error, NotImplementedError):
                    raise ArgumentTypeError(str(error).partition("\n")[0]) from None
                if make is real:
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


def _like(operand: _Operand, shape: Any, device: str) -> Tensor:
    """A tensor that is laid out as `operand` is. It holds ones, or zeros where it may hold indices."""
    strides = _strides(operand)
    stored = [min(extent, 1) if stride == 0 else extent for extent, stride in zip(shape, strides, strict=True)]
    tensor = torch.empty_permuted(stored, _order(operand), dtype=operand.dtype, device=device)
    if device != "meta":
        tensor.fill_(operand.dtype != torch.int64)
    return tensor if stored == list(shape) else tensor.expand(shape)


def _order(operand: _Operand) -> list[int]:
    """Of two axes with one stride, that of size 1 is the inner. With one channel, only that tells channels-last."""
    strides = _strides(operand)
    return sorted(range(len(strides)), key=lambda axis: (strides[axis], operand.shape[axis] > 1), reverse=True)


def _strides(operand: _Operand) -> tuple[int, ...]:
    return operand.stride() if isinstance(operand, Tensor) else operand.strides


def _kind(value: Any, small: dict[int, int]) -> Any:
    """All about an argument that the CPU's answer may depend on."""
    if isinstance(value, _Operand):
        strides = _strides(value)
        layout = *_order(value), *map(bool, strides)
        return value.dtype, *[small[extent] for extent in value.shape], layout
    if isinstance(value, (tuple, list)):
        return tuple([_kind(item, small) for item in value])
    if type(value) is int:  # It may be a count that must fit an extent.
        return value, value in small, sum(extent < value for extent in small)
    return None if isinstance(value, torch.Generator) else (type(value), value)


def _replaced(make: Callable[[_Operand], Tensor], device: torch.device, value: Any) -> Any:
    if isinstance(value, (tuple, list)):
        return [_replaced(make, device, item) for item in value]
    if isinstance(value, _Operand):
        return make(value)
    return device if isinstance(value, torch.device) else None if isinstance(value, torch.Generator) else value


def _leaves(values: Any) -> list[Any]:
    return [leaf for value in values for leaf in (_leaves(value) if isinstance(value, (tuple, list)) else [value])]


class _WhileAsking(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return getattr(_thread, "is_asking", False)


class _TrialWarning(Warning, metaclass=_WhileAsking):
    """Every warning of a thread that is asking the CPU. `catch_warnings` would act on all the other threads too."""


@contextlib.contextmanager
def _leaving_no_trace() -> Iterator[None]:
    warnings.simplefilter("ignore", _TrialWarning)
    was_asking = getattr(_thread, "is_asking", False)
    try:
        _thread.is_asking = True
        with torch.no_grad(), torch.autocast("cpu", enabled=False), profiler.paused():
            yield
    finally:
        _thread.is_asking = was_asking
