"""Samples for ATen ops, from torch's OpInfo database. Importing this takes seconds, and needs expecttest.

OpInfo describes Python functions, while a kernel serves one overload, which may be reached only from inside another
function or from a backward pass. So the samples are run on the CPU, and the ATen calls that they make are recorded.
"""

import contextlib
import functools
import itertools
import math
import random
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from ...dispatcher import torch_private
from ...dispatcher.call.aten import op_of
from ...dispatcher.call.op import CPU, Args, Op
from ...dispatcher.schema.model import REQUIRED, Kind, Type
from ...dispatcher.schema.values import Number
from ...dispatcher.signals import suppress
from ...dispatcher.tensors import map_tensors, tensors_in
from . import layouts
from .calls import call, is_pointwise, seeded, size_of, transform
from .layouts import copy_arguments

database = torch_private.opinfo_database()

_FOREACH = [info for name, db in vars(database).items() if re.fullmatch(r"foreach_\w+_db", name) for info in db]
_EDGE_SHAPES = ((), (0,), (2, 0, 3), (2, 3), (2, 3, 4), (3, 67))
_MOST_RUN = 64  # samples of each OpInfo and dtype
_MOST_KEPT = 32  # calls of each dtype
_MOST_ELEMENTS = 20_000


def opinfo_samples(op: Op, dtypes: Sequence[torch.dtype]) -> dict[torch.dtype, list[Args]]:
    stems = {_stem(op.name), re.sub(r"[123]d$", "", _stem(op.name))}
    infos = [info for info in (*database.op_db, *_FOREACH) if stems & _stems_of(info)]
    samples = {dtype: _gather(op, infos, dtype) for dtype in dtypes}
    if not any(samples.values()):
        samples = {dtype: _gather(op, _callers().get(_family(op.name), [])[:6], dtype) for dtype in dtypes}
    # A kernel may take a dtype in which no OpInfo reaches its op. The CPU will refuse the casts that make no sense.
    donor, cases = next((pair for pair in samples.items() if pair[1]), (None, []))
    for dtype in dtypes:
        samples[dtype] = samples[dtype] or [_cast(case, donor, dtype) for case in cases]
        if is_pointwise(op) and samples[dtype]:
            samples[dtype] += _in_edge_shapes(op, samples[dtype][-1])
    return samples


def _cast(args: Args, old: torch.dtype | None, new: torch.dtype) -> Args:
    return transform(args, lambda tensor: tensor.to(new) if tensor.dtype == old else tensor)


def _in_edge_shapes(op: Op, args: Args) -> list[Args]:
    """An elementwise call in any shape is still a call, and some OpInfos have only one."""

    def reshaped(shape: tuple[int, ...], tensor: Tensor) -> Tensor:
        values = tensor.flatten() if tensor.numel() else tensor.new_ones(1)
        return values[torch.arange(math.prod(shape)) % len(values)].reshape(shape)

    cases = [transform(args, functools.partial(reshaped, shape)) for shape in _EDGE_SHAPES]
    if torch_private.takes_numbers(op.overload) and len(args) > 1 and isinstance(args[1], Tensor):
        cases += [(cases[-2][0], number, *cases[-2][2:]) for number in (3, 2.5)]
    return cases


def _family(name: str) -> str:
    """What an op has in common with its other overloads and its in-place form."""
    return name.partition(".")[0].removesuffix("_")


def _stem(name: str) -> str:
    return re.sub(r"^.*::_*(native_)?|(_with_indices)?(_forward|_backward(_data)?)?$", "", _family(name))


def _stems_of(info: Any) -> set[str]:
    names = [info.name, info.aten_name, info.aten_backward_name, *(alias.name for alias in info.aliases)]
    return {_stem(f"aten::{name.rpartition('.')[2]}") for name in names if name} | {info.name.replace(".", "_")}


@functools.cache
def _callers() -> dict[str, list[Any]]:
    """For each family of ATen ops, the OpInfos whose first samples call it."""
    callers: dict[str, list[Any]] = {}
    for info in database.op_db:
        called: set[str] = set()
        _run(info, torch.float32, 3, lambda overload, *_, called=called: called.add(_family(overload.name())), True)
        for family in called:
            callers.setdefault(family, []).append(info)
    return callers


def _gather(op: Op, infos: list[Any], dtype: torch.dtype) -> list[Args]:
    found: dict[str, Args] = {}

    def record(overload: Any, args: Args, kwargs: dict[str, Any]) -> None:
        if _family(overload.name()) != _family(op.name):
            return
        source = op_of(overload)
        values = source.bind(args, kwargs)
        if all(t.layout == torch.strided and t.is_cpu for t in tensors_in(values)) and size_of(values) < _MOST_ELEMENTS:
            # A sample's own layout would hide which faults need one; the variations bring them back.
            for case in _adapt(source, op, transform(values, layouts.contiguous)):
                found.setdefault(repr(map_tensors(lambda tensor: (tensor.shape, tensor.dtype), case)), case)

    # Autograd takes a composite op apart before it can be seen, and inference mode does not.
    is_composite = torch_private.has_kernel(op.name, "CompositeImplicitAutograd")
    for info in infos:
        if is_composite:
            with torch.inference_mode():
                _run(info, dtype, _MOST_RUN, record, backward=False)
        _run(info, dtype, _MOST_RUN, record, backward=_stem(op.name) not in _stems_of(info) or "backward" in op.name)
    cases = sorted(found.values(), key=size_of)
    spread = {index * len(cases) // _MOST_KEPT for index in range(_MOST_KEPT)} if cases else set()
    return [copy_arguments(cases[index]) for index in sorted(spread)]


def _adapt(source: Op, target: Op, values: Args) -> Iterator[Args]:
    """The call as one of `target`, which may be the in-place, `out` or Scalar form of the op that was called."""
    if "device" in source.names and not tensors_in(values):
        values = tuple(CPU if name == "device" else value for name, value in zip(source.names, values, strict=True))
    if source is target:
        yield values
        return
    positional = len(source.names) - len(source.keywords)
    outs = [slot for slot in target.written_slots if slot >= positional]
    if positional != len(target.names) - len(target.keywords) or any(s >= positional for s in source.written_slots):
        return
    keywords = dict(zip(source.keywords, values[positional:], strict=True))
    rest = zip(target.keywords, target.defaults[positional:], strict=True)
    case = [*values[:positional], *(keywords.get(name, None if value is REQUIRED else value) for name, value in rest)]
    for slot, value in enumerate(case):
        wants_tensor = slot in target.tensor_slots
        if target.schema.args[slot].type == Type(Kind.NUMBER) and isinstance(value, Tensor) and value.numel():
            case[slot] = value.flatten()[0].item()
        elif (wants_tensor and isinstance(value, Number)) or (not wants_tensor and tensors_in([value])):
            return
    if not outs:
        yield tuple(case)
        return
    results = tensors_in([call(source, *copy_arguments(values))])
    # An `out` may come in its final shape, or empty, to be resized.
    for make in (torch.zeros_like, lambda result: result.new_empty(0)) if len(results) == len(outs) else ():
        for slot, result in zip(outs, results, strict=True):
            case[slot] = make(result)
        yield tuple(case)


class _Recorder:
    def __init__(self, record: Callable[..., None]) -> None:
        self._record = record

    def __torch_dispatch__(self, func: Any, types: Any, args: Args = (), kwargs: Any = None) -> Any:
        self._record(func, args, kwargs or {})
        return func(*args, **(kwargs or {}))


def _run(info: Any, dtype: torch.dtype, most: int, record: Callable[..., None], backward: bool) -> None:
    if not info.supports_dtype(dtype, "cpu") or "sparse" in info.name:
        return
    backward = backward and info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")

    def run(sample: Any) -> None:
        outputs: list[Tensor] = tensors_in([info.op(sample.input, *sample.args, **sample.kwargs)])
        if tracked := [output for output in outputs if output.requires_grad and backward]:
            torch.autograd.backward(tracked, [torch.randn_like(output) for output in tracked])

    def run_all() -> None:
        samples: list[Any] = []
        # A sample that the CPU cannot make or run is one sample fewer.
        with suppress(Exception):
            made = info.sample_inputs("cpu", dtype, requires_grad=backward, set_seed=False)
            samples.extend(itertools.islice(made, most))
        for sample in samples:
            with suppress(Exception):
                torch_private.in_mode(_Recorder(record), functools.partial(run, sample))

    with _global_generators_spared():
        seeded(run_all)


@contextlib.contextmanager
def _global_generators_spared() -> Iterator[None]:
    """OpInfo seeds and rewinds torch's generator around each random op, and some samples draw from Python's."""
    with contextlib.ExitStack() as patches:
        patches.enter_context(mock.patch.object(database, "wrapper_set_seed", lambda op, *a, **k: op(*a, **k)))
        for module in torch_private.OPINFO_USERS_OF_RANDOM:
            patches.enter_context(mock.patch(f"{module}.random", random.Random(0), create=True))
        yield
