"""Serves an ATen call on the device: by its kernel, by the kernel of its YAML twin, or on the CPU."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...dispatcher import profiler
from ...dispatcher.call import fallbacks, launch, twins
from ...dispatcher.call.diagnose import named
from ...dispatcher.call.kernel import Kernel, call_dtypes, choose, number_as_tensor, operands
from ...dispatcher.call.routing import Args, run_on_plugin
from ...dispatcher.call.runner import bound_runner
from ...dispatcher.errors import ArgumentTypeError, ArgumentValueError, PyboostError, Unsupported, describe
from ...dispatcher.schema.values import Number
from ...dispatcher.tensors import map_tensors, tensors_in
from . import interrupts
from .aten_op import AtenOp
from .memory import Memory
from .staging import Stage


def serve(memory: Memory, op: AtenOp, /, *args: Any, **kwargs: Any) -> Any:
    interrupts.deliver()
    try:
        values = args if len(args) == len(op.names) else op.bind(args, kwargs)
        has_numbers = _check_operands(memory, op, values)
        device, twin = memory.device.name, op.twin
        if twin and device in twin.op.kernels and device not in op.kernels and (converted := twin.convert(*values)):
            route = partial(_route_to_twin, memory, op, values, has_numbers, twin, converted)
            return profiler.watch(twin.op.name, device, route) if profiler.active else route()
        if profiler.active:
            return profiler.watch(op.name, device, _route, memory, op, values, has_numbers)
        return _route(memory, op, values, has_numbers)
    except PyboostError as error:
        named(error, op.name)
        raise


def _check_operands(memory: Memory, op: AtenOp, values: Args) -> bool:
    """Refuses tensors of other devices. Returns whether a Python number stands for a tensor."""
    has_numbers = False
    for slot in op.device_bound_slots:
        value = values[slot]
        for item in value if type(value) is list else (value,):
            if not isinstance(item, Tensor):
                has_numbers |= item is not None
            elif item.is_cpu and item.dim():
                raise ArgumentValueError(
                    f"expected all tensors to be on the same device, but {op.names[slot]} ({describe(item)}) is on "
                    f"{item.device} and the rest is on {memory.place}"
                )
    return has_numbers


def _route(memory: Memory, op: AtenOp, values: Args, has_numbers: bool) -> Any:
    device = memory.device.name
    policy = fallbacks.policy_for(op.policy_names)
    reason = "it has no kernel"
    if device in op.kernels:
        try:
            if policy == "force":
                raise Unsupported("the policy forces it")
            dtypes = partial(call_dtypes, op.names, values, op.tensor_slots)
            return _launch(memory, op, choose(op.kernels[device], dtypes, frozenset()), values)
        except Unsupported as refusal:
            reason = fallbacks.reason_of(refusal)
    fallbacks.admit(op.name, policy, device, reason)
    return run_on_cpu(memory, op, values, has_numbers)


def _route_to_twin(memory: Memory, op: AtenOp, values: Args, has_numbers: bool, twin: twins.Twin, args: Args) -> Any:
    try:
        return run_on_plugin(
            twin.op,
            memory.place,
            args,
            frozenset(),
            lambda _: run_on_cpu(memory, op, values, has_numbers),
            tracked=False,
        )
    except (ArgumentTypeError, ArgumentValueError):
        if twin.accepts(args):
            raise
    # Whether this call is wrong, and in what words, is for torch to say.
    result = run_on_cpu(memory, op, values, has_numbers)
    policy = fallbacks.policy_for(op.policy_names)
    fallbacks.admit(twin.op.name, policy, memory.device.name, f"only {op.name} accepts these arguments")
    return result


def _launch(memory: Memory, op: AtenOp, kernel: Kernel, values: Args) -> Any:
    place = memory.place
    written = tensors_in(values[slot] for slot in op.written_slots)
    if any(tensor.is_cpu or tensor.is_conj() or tensor.is_neg() for tensor in written):
        raise Unsupported("it would write to a CPU tensor, or to a lazily conjugated or negated view")
    with torch.no_grad():
        values = map_tensors(lambda tensor: launch.prepare(tensor, place), values)
        given = [
            number_as_tensor(value, operands(op.names, values), place)
            if slot in kernel.tensor_only and isinstance(value, Number)
            else value
            for slot, value in enumerate(values)
        ]
        run = partial(op.apply, partial(kernel.function, bound_runner(op, place)), *given)
        has_numbers = any(isinstance(values[slot], Number) for slot in op.tensor_slots)
        on_cpu = partial(op.apply, op.call_with_numbers if has_numbers else op.call)
        return launch.start(launch.Launch(op.name, place, op.names, values, run, on_cpu), len(op.returned_slots))


def run_on_cpu(memory: Memory, op: AtenOp, values: Args, has_numbers: bool) -> Any:
    memory.device.synchronize()
    function = op.call_with_numbers if has_numbers else op.call
    if op.written_slots:
        return _write_on_cpu(memory, op, function, values, resizable=False)
    stage = Stage(memory, op.sees_storage)
    return stage.bring_back(op.apply(function, *map(stage.lend, values)))


def _write_on_cpu(memory: Memory, op: AtenOp, function: Callable[..., Any], values: Args, resizable: bool) -> Any:
    stage = Stage(memory, op.sees_storage)
    written = [tensor for tensor in tensors_in(values[slot] for slot in op.written_slots) if not tensor.is_cpu]
    for tensor in written:
        if resizable or not tensor.numel():
            stage.use_copy(tensor)
    try:
        result = op.apply(function, *map(stage.lend, values))
    except RuntimeError as error:
        # An `out` of the wrong size is rare, and found out before the kernel computes anything.
        if resizable or "not resizable" not in str(error):
            raise
        return _write_on_cpu(memory, op, function, values, resizable=True)

    for tensor in written:
        stage.write_back(tensor)
    results = result if len(op.returned_slots) > 1 else [result] * len(op.returned_slots)
    returned = [
        stage.bring_back(item) if slot is None else values[slot]
        for slot, item in zip(op.returned_slots, results, strict=True)
    ]
    return tuple(returned) if len(returned) > 1 else returned[0] if returned else None
