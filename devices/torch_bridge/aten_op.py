"""An ATen op as pyboost knows it: its arguments, its kernels, and how to infer its results."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...dispatcher import TensorSpec, torch_private
from ...dispatcher.call import twins
from ...dispatcher.call.kernel import Kernel
from ...dispatcher.call.signatures import annotated_types, parameters_for, takes_numbers
from ...dispatcher.errors import ArgumentTypeError, ArgumentValueError, UnknownNameError, suggest
from ...dispatcher.tensors import map_tensors

# Batch norm writes to these, though its schema does not say so.
_SILENTLY_WRITTEN = ("running_mean", "running_var")
# These are on the CPU by design, or may be, even when the other tensors are not.
_HOST_ARGUMENTS = ("input_lengths", "target_lengths", "lengths", "batch_sizes", "scalars")
_MEMORY_OPS = frozenset(
    f"aten::{name}"
    for name in ("empty", "empty_strided", "resize_", "set_", "_copy_from", "_to_copy", "_local_scalar_dense")
)

known: dict[str, "AtenOp"] = {}


class AtenOp:
    def __init__(self, overload: torch_private.Overload) -> None:
        self.overload, self.call = overload, torch_private.direct(overload)
        self.schema = torch_private.schema_of(overload)
        self.name: str = overload.name()
        self.twin = twins.BY_ATEN_NAME.get(self.name)
        self.policy_names = frozenset([self.name, self.schema.name, *([self.twin.op.name] if self.twin else [])])
        self.sees_storage = "as_strided" in self.name  # It may read bytes that lie outside its tensors.
        self.kernels: dict[str, tuple[Kernel, ...]] = {}

        arguments = list(enumerate(self.schema.arguments))
        self.names = tuple(argument.name for _, argument in arguments)
        self.positional = sum(not argument.kwarg_only for _, argument in arguments)
        self._keywords = list(enumerate(self.names))[self.positional :]
        self.tensor_slots = tuple(slot for slot, argument in arguments if "Tensor" in str(argument.type))
        self.written_slots = tuple(
            slot
            for slot, argument in arguments
            if (argument.alias_info and argument.alias_info.is_write)
            or (argument.name in _SILENTLY_WRITTEN and "backward" not in self.name)
        )
        self.device_bound_slots = tuple(
            slot
            for slot in self.tensor_slots
            if self.names[slot] not in _HOST_ARGUMENTS and str(arguments[slot][1].type) != "List[Optional[Tensor]]"
        )
        # For each result, the written argument that it is, if any.
        owners = {frozenset(a.alias_info.before_set): slot for slot, a in arguments if a.alias_info and a.is_write}
        self.returned_slots = tuple(
            owners.get(frozenset(result.alias_info.before_set)) if result.alias_info else None
            for result in self.schema.returns
        )
        self.takes_numbers = torch_private.takes_numbers(overload)

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """All the arguments in order. torch leaves out those that have their default."""
        return args + tuple([kwargs.get(name, default) for name, default in self._defaults[len(args) :]])

    def apply(self, function: Callable[..., Any], *values: Any) -> Any:
        """Calls `function` on all the arguments, passing by keyword those that torch does."""
        split = self.positional
        if split == len(values):
            return function(*values)
        return function(*values[:split], **{name: values[slot] for slot, name in self._keywords})

    def call_with_numbers(self, *args: Any, **kwargs: Any) -> Any:
        """Calls the op when a Python number stands for a tensor, which few overloads accept as such."""
        return (self.call if self.takes_numbers else self.overload.overloadpacket)(*args, **kwargs)

    @functools.cached_property
    def _defaults(self) -> list[tuple[str, Any]]:
        return [(argument.name, _default(argument)) for argument in self.schema.arguments]

    def infer(self, *args: Any, **kwargs: Any) -> Any:
        """Runs the op on meta tensors."""
        result = self.call_with_numbers(*map(_on_meta, args), **{k: _on_meta(v) for k, v in kwargs.items()})
        return map_tensors(lambda tensor: TensorSpec(tensor.shape, tensor.dtype), result)

    def fit(self, function: Callable[..., Any]) -> Kernel:
        if self.overload.is_view or self.schema.name in _MEMORY_OPS:
            raise ArgumentValueError("it takes no kernel: pyboost serves it from the device's memory")
        split = self.positional
        parameters = parameters_for(function, ["op", *self.names[:split]], str(self.schema), self.names[split:])[1:]
        tensor_only = set()
        for slot in self.tensor_slots:
            wanted, declared = annotated_types(function, parameters[slot]), self.schema.arguments[slot]
            if str(declared.type).startswith("List"):
                continue
            if wanted and Tensor not in wanted and parameters[slot].kind != parameters[slot].VAR_KEYWORD:
                raise ArgumentTypeError(f"{parameters[slot]} does not fit {declared.name}, which is a Tensor")
            if not takes_numbers(wanted):
                tensor_only.add(slot)
        return Kernel(function, tensor_only=frozenset(tensor_only))


def of(overload: torch_private.Overload) -> AtenOp:
    name = overload.name()
    return known.get(name) or known.setdefault(name, AtenOp(overload))


def overload_named(name: str) -> torch_private.Overload:
    namespace, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")


def find(name: str) -> AtenOp:
    """The op for a name such as `aten::add.Tensor`. A bare `aten::add` means its overload on tensors."""
    if name in known:
        return known[name]
    packet, dot, _ = name.partition(".")
    for candidate in [name] if dot else [name, f"{name}.Tensor"]:
        try:
            overload = overload_named(candidate)
            if torch_private.is_dispatched(overload):
                return of(overload)
        except AttributeError:
            continue
    keys = ("CPU", "CompositeExplicitAutograd", "CompositeImplicitAutograd")
    names = sorted(set().union(*map(torch_private.ops_with_kernel, keys)))
    if siblings := [other for other in names if other.partition(".")[0] == packet]:
        raise UnknownNameError(f"{name!r} does not name one overload; use one of {', '.join(siblings)}")
    raise UnknownNameError(f"there is no op named {name!r}{suggest(name, names)}")


def _default(argument: Any) -> Any:
    value = argument.default_value
    # A schema holds these defaults as bare ids.
    if isinstance(value, int) and "MemoryFormat" in str(argument.real_type):
        return (torch.contiguous_format, torch.preserve_format)[value]
    if isinstance(value, int) and "ScalarType" in str(argument.real_type):
        return {4: torch.int64}[value]
    return value


def _on_meta(value: Any) -> Any:
    if isinstance(value, (Tensor, TensorSpec)):
        return torch.empty(value.shape, dtype=value.dtype, device="meta")
    if isinstance(value, (list, tuple)):
        return [_on_meta(item) for item in value]
    return torch.device("meta") if isinstance(value, torch.device) else value
