"""Makes an Op of any op that torch knows, such as `aten::addmm`, and finds both kinds of op by name."""

from collections.abc import Callable
from typing import Any

from .. import torch_private
from ..errors import UnknownNameError
from ..schema.model import REQUIRED, Argument, Cast, Kind, OpSchema, Result, Type
from ..schema.values import wrong_type
from ..text import suggest
from ..torch_private import Overload
from .kernel import Kernel
from .op import OPS, Args, Op

_KINDS = {
    "Tensor": Kind.TENSOR,
    "int": Kind.INT,
    "SymInt": Kind.INT,
    "float": Kind.FLOAT,
    "bool": Kind.BOOL,
    "str": Kind.STR,
    "number": Kind.NUMBER,
    "ScalarType": Kind.DTYPE,
    "Device": Kind.DEVICE,
}
_NUMBERS = frozenset([bool, int, float, complex])
# Batch norm writes to these, though its schema does not say so.
_SILENTLY_WRITTEN = ("running_mean", "running_var")

ATEN_OPS: dict[str, Op] = {}
"""Those that have been called or named so far."""


def find_op(name: str) -> Op:
    """The op for a name such as `Pad` or `aten::add.Tensor`. A bare `aten::add` means its overload on tensors."""
    if not isinstance(name, str):
        raise wrong_type("the name of an op", "a str", name)
    if op := OPS.get(name) or ATEN_OPS.get(name):
        return op
    if "::" not in name:
        raise UnknownNameError(f"there is no op named {name!r}{suggest(name, OPS)}")
    packet, dot, _ = name.partition(".")
    for candidate in [name] if dot else [name, f"{name}.Tensor"]:
        if overload := torch_private.overload_named(candidate):
            return op_of(overload)
    keys = ("CPU", "CompositeExplicitAutograd", "CompositeImplicitAutograd")
    names = sorted(set().union(*map(torch_private.ops_with_kernel, keys)))
    if siblings := [other for other in names if other.partition(".")[0] == packet]:
        raise UnknownNameError(f"{name!r} does not name one overload; use one of {', '.join(siblings)}")
    raise UnknownNameError(f"there is no op named {name!r}{suggest(name, names)}")


def op_of(overload: Overload) -> Op:
    return ATEN_OPS.get(overload.name()) or ATEN_OPS.setdefault(overload.name(), _new_op(overload))


def bound_call(op: Op) -> Callable[[Args], Any]:
    """torch's op, as a function of all its arguments in order."""
    direct, defaults, positional = torch_private.direct(op.overload), op.defaults, len(op.names) - len(op.keywords)
    # Few overloads take a number in a tensor's place. For the rest, torch must pick the one that does.
    may_be_numbers = () if torch_private.takes_numbers(op.overload) else op.tensor_slots

    def call(args: Args) -> Any:
        function, end = direct, len(args)
        for slot in may_be_numbers:
            if type(args[slot]) in _NUMBERS:
                function = op.overload.overloadpacket
        while end and args[end - 1] is defaults[end - 1]:  # torch would take longer to parse these.
            end -= 1
        return function(*args[:end]) if end <= positional else op.apply(function, *args)

    return call


def is_composite(op: Op) -> bool:
    """Whether torch knows the op, and its gradient, only as the ops that it is made of."""
    has_kernel = torch_private.has_kernel
    return has_kernel(op.name, "CompositeImplicitAutograd") and not has_kernel(op.name, "CPU")


def _new_op(overload: Overload) -> Op:
    op = Op(_schema(overload), overload)
    call = bound_call(op)
    op.call = lambda *args, **kwargs: call(op.bind(args, kwargs))
    op.kernels["cpu"] = (Kernel(lambda runner, /, *args, **kwargs: op.call(*args, **kwargs), "cpu", built_in=True),)
    return op


def _schema(overload: Overload) -> OpSchema:
    name, theirs = overload.name(), torch_private.schema_of(overload)
    args = tuple(
        Argument(
            argument.name,
            _type(argument),
            torch_private.default_of(argument) if argument.has_default_value() else REQUIRED,
            casts=frozenset([Cast.NUMBER] if _type(argument) == Type(Kind.TENSOR) else []),
            written=argument.is_write or (argument.name in _SILENTLY_WRITTEN and "backward" not in name),
            keyword_only=argument.kwarg_only,
        )
        for argument in theirs.arguments
    )
    writers = {frozenset(a.alias_info.before_set): a.name for a in theirs.arguments if a.is_write}
    returns = tuple(
        Result(result.name, _type(result), result.alias_info and writers.get(frozenset(result.alias_info.before_set)))
        for result in theirs.returns
    )
    return OpSchema(name, args, returns, view=overload.is_view)


def _type(declared: Any) -> Type:
    text = str(declared.real_type)
    return Type(_KINDS.get(text.rpartition("[")[2].rstrip("]"), Kind.ANY), text.count("List["))
