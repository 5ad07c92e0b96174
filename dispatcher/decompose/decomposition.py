"""Serves an op by a rule, which computes it from other ops and, in the end, from the primitives.

While a rule runs, nothing falls back: an op that would raises `Unsupported`, and the outermost op falls back instead,
once. So a rule must write to its arguments last, if at all.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, NoReturn, TypeVar

import torch
from torch import Tensor

from .. import indices, profiler, torch_private
from ..call import launches, steps
from ..call.aten import op_of
from ..call.op import OPS, Args, Boxed, Op
from ..call.steps import NeedsData, thread
from ..errors import DeviceError, Unsupported
from ..infer.checks import HALVES
from ..infer.probe import copy_of, leaving_no_trace, probe
from ..schema.spec import TensorSpec
from ..signals import unless_interrupt
from ..tensors import is_dense, map_tensors, strides_in_order, tensors_in, widened
from . import aten_infer, expected, forms, splitting
from .forms import Run
from .primitives import DTYPES, PRIMITIVES, lacks
from .records import is_nested, replayed
from .replay import Route

F = TypeVar("F", bound=Callable[..., Any])

_COMPOSITE_KEYS = ("CompositeExplicitAutograd", "CompositeImplicitAutograd")
_NO_FAULT_OF_THE_CALL = (Unsupported, DeviceError, MemoryError, NeedsData, Warning)


class Rule(NamedTuple):
    function: Callable[..., Any]  # It takes all the op's arguments by position.
    widens: bool = False  # It is given float32 in place of 16-bit floats.
    checks: bool = False  # It refuses wrong calls itself, and gives the right dtypes and strides.
    replays: bool = True  # Its launches are recorded for each kind of call.


RULES: dict[str, Rule] = {}
"""pyboost's own, by the name of an overload."""

FROM_TORCH: set[str] = set()
"""The ops for which torch's own rules are sound. Each name covers its overloads."""

IN_HALVES: set[str] = set()
"""The ops whose rules may compute in 16 bits, on a device that has no float32. Each name covers its other forms."""

rule_loaders: list[Callable[[], None]] = []
"""They fill those three. Only a device with primitives pays for that."""


def decomposes(*names: str, widens: bool = True, checks: bool = False, replays: bool = True) -> Callable[[F], F]:
    """A decorator for the rule of ATen overloads such as "add.Tensor". Their other forms are derived from it."""

    def decorate(function: F) -> F:
        RULES.update({f"aten::{name}": Rule(function, widens, checks, replays) for name in names})
        return function

    return decorate


def has_primitives(device: str) -> bool:
    return any(device in OPS[name].kernels for name in PRIMITIVES)


def widened_for_rule(x: Tensor) -> Tensor:
    """A 16-bit float as float32, unless the rule that is running must and may do without."""
    return x if x.dtype in HALVES and stays_in_halves() else widened(x)


def stays_in_halves() -> bool:
    op = thread.decomposing[-1] if thread.decomposing else None
    is_listed = op is not None and op.name.partition(".")[0].removesuffix("_") in IN_HALVES
    return is_listed and lacks(indices.current().type, torch.float32)


def ops_with_rules() -> list[Op]:
    for load in rule_loaders:
        load()
    families = {name.partition(".")[0] for name in (*RULES, *FROM_TORCH)}
    ops = [op_of(overload) for name in sorted(families) for overload in torch_private.overloads_of(name)]
    return [op for op in ops if _own_rule(op) or (_torchs_rule(op) and torch_private.has_kernel(op.name, "CPU"))]


def applies(op: Op, device: str) -> bool:
    """Whether there is a rule for the op, and the device has primitives."""
    if op.name in DTYPES or not has_primitives(device):
        return False
    for load in rule_loaders:
        load()
    if op.overload is not None:
        return _find_rule(op)[1] is not None
    # pyboost's CPU functions are made of torch ops, and so are rules for their YAML ops.
    kernels = op.kernels.get("cpu", ())
    is_plain = not (op.written_slots or op.schema.is_comm_op)
    return bool(kernels) and is_plain and all(kernel.built_in and not kernel.reads_values for kernel in kernels)


def step(op: Op, place: torch.device, route: Route) -> Run:
    """The step that decomposes an op to which that `applies`."""
    if op.overload is None:
        run: Run = partial(as_parts, partial(steps.run_portable, op, place, op.kernels["cpu"]))
    else:
        run = _by_rule(op, place, route)
    return profiler.watched(op.name, place.type, run, "decomposed")


def as_parts(function: Callable[..., Any], *args: Any) -> Any:
    """Runs code that leaves its checks to the ops that it calls."""
    open_rules, depth = thread.decomposing, len(thread.decomposing)
    try:
        open_rules.append(None)
        return function(*args)
    finally:
        del open_rules[depth:]  # Unlike a `pop`, this is right wherever an interrupt came.


def _find_rule(op: Op) -> tuple[Op, Rule | None]:
    """The rule, and the op that it is for: this one, or its functional form."""
    candidates = [(each, find(each)) for find in (_own_rule, _torchs_rule) for each in (op, *forms.sources(op))]
    return next((pair for pair in candidates if pair[1]), (op, _composite_rule(op)))


def _by_rule(op: Op, place: torch.device, route: Route) -> Run:
    source, rule = _find_rule(op)
    assert rule is not None
    run = _applying(source, rule)
    run = run if source is op else forms.derived(op, source, run)
    return _guarded(op, replayed(op, place, route, run) if rule.replays else run)


def _own_rule(op: Op) -> Rule | None:
    return RULES.get(op.name)


def _torchs_rule(op: Op) -> Rule | None:
    if op.written_slots or op.name.partition(".")[0] not in FROM_TORCH:
        return None
    function = torch_private.decomposition_of(op.overload)
    return function and Rule(partial(op.apply, function))


def _composite_rule(op: Op) -> Rule | None:
    """For an op that torch would have taken apart, had pyboost not claimed it for some kernel."""
    if op.written_slots or torch_private.has_kernel(op.name, "CPU") or op.name == "aten::_to_copy":
        return None
    key = next((key for key in _COMPOSITE_KEYS if torch_private.has_kernel(op.name, key)), None)
    if key is None:
        return None
    return Rule(partial(as_parts, op.apply, torch_private.kernel_at(op.overload, key)), widens=False, checks=True)


def _guarded(op: Op, run: Run) -> Run:
    """Makes a rule a step, which serves the call, raises what the CPU would, or passes the call on untouched."""

    def guarded(args: Args, boxed: Boxed) -> Any:
        open_rules, depth = thread.decomposing, len(thread.decomposing)
        if op in open_rules:
            raise Unsupported("its rule leads back to it")
        try:
            open_rules.append(op)
            with torch_private.below_autocast_and_autograd():
                return run(args, boxed)
        except unless_interrupt(Exception) as error:
            if is_nested() or isinstance(error, _NO_FAULT_OF_THE_CALL) or launches.is_a_kernels(error):
                raise
            failure = f"its rule cannot take this call ({type(error).__name__}: {error})"
        finally:
            del open_rules[depth:]
        _blame(op, args, failure)

    return guarded


def _blame(op: Op, args: Args, failure: str) -> NoReturn:
    """After a rule has failed: raises the CPU's own error if the call is wrong, and otherwise passes the call on."""
    leaving_no_trace(aten_infer.may_draw(op.overload), probe, partial(op.apply, op.call), args, copy_of)
    raise Unsupported(failure)


def _applying(op: Op, rule: Rule) -> Run:
    """Runs a rule between the checks that the CPU makes and the dtypes and strides that it gives."""
    pointwise = expected.is_pointwise(op)
    expect = expected.pointwise_outputs if pointwise else expected.outputs
    written = op.written_slots

    def compute(args: Args) -> Any:
        if rule.widens and any(tensor.dtype in HALVES for tensor in tensors_in(args)):
            args = tuple(
                value if slot in written else map_tensors(widened_for_rule, value) for slot, value in enumerate(args)
            )
        if (result := rule.function(*args)) is NotImplemented:
            raise Unsupported("torch's rule for it does not cover this call")
        return result

    def run(args: Args, boxed: Boxed) -> Any:
        inputs, specs = tensors_in(args), None
        if not rule.checks and (not is_nested() or any(tensor.dtype in HALVES for tensor in inputs)):
            specs = expect(op, args)
        result = splitting.in_blocks(op, compute, args, specs) if thread.splits else compute(args)
        if op.schema.returns and op.schema.returns[0].inplace:
            return result
        if pointwise and isinstance(specs, TensorSpec) and not all(map(Tensor.is_contiguous, inputs)):
            strides = strides_in_order(result.shape, expected.order(op, args))
            specs = TensorSpec(result.shape, specs.dtype, strides=strides)
        return _fitted(result, specs, inputs)

    return run


def _fitted(result: Any, spec: Any, taken: list[Tensor]) -> Any:
    """The result with each tensor as its spec says, if it has one, and in memory of its own."""
    if isinstance(result, (tuple, list)):
        items = [_fitted(*pair, taken) for pair in zip(result, spec or [None] * len(result), strict=True)]
        return tuple(items)
    if not isinstance(result, Tensor):
        return result
    if spec is not None and spec.rank is not None and not _lies_as(result, spec):
        out = torch.empty_strided(spec.shape, spec.strides, dtype=spec.dtype, device=result.device)
        if out.numel() and out.shape != result.shape:
            raise Unsupported(f"its rule gives the shape {tuple(result.shape)}, and the CPU {spec.shape}")
        return out.copy_(result) if out.numel() else out
    if spec is not None and result.dtype != spec.dtype:
        return result.to(spec.dtype)
    is_whole = result.untyped_storage().nbytes() == result.nbytes and (result.is_contiguous() or is_dense(result))
    if not is_whole or any(torch_private.share_storage(result, tensor) for tensor in taken):
        result = result.clone()
    taken.append(result)
    return result


def _lies_as(tensor: Tensor, spec: TensorSpec) -> bool:
    strides = zip(spec.shape, tensor.stride(), spec.strides, strict=True)
    return tensor.shape == spec.shape and all(ours == theirs for extent, ours, theirs in strides if extent > 1)
