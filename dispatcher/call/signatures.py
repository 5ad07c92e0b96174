"""Checks a customize function against its op's schema, and reads from its annotations the forms it wants."""

import collections.abc
import inspect
import numbers
import sys
import types
import typing
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..arrays import device as array_device
from ..errors import ArgumentTypeError, ArgumentValueError, describe
from ..schema.enums import ID_BY_DEVICE, ID_BY_DTYPE
from ..schema.model import Argument, Cast, Kind, Type
from ..schema.values import BoolImm, FP32Imm, Int64Imm, Scalar, StringImm, Value, ValueTuple
from ..signals import unless_interrupt
from .kernel import Kernel
from .op import Op

if sys.version_info >= (3, 14):
    import annotationlib

_Adapter = Callable[[Any], Any]
_Forms = dict[Any, _Adapter | None]  # by annotation; None where the plain form will do

_NUMBER_TYPES = (float, int, complex, bool, numbers.Number)
_SEQUENCE_TYPES = (tuple, collections.abc.Sequence, collections.abc.Collection, collections.abc.Iterable)


def fit(op: Op, function: Callable[..., Any], device: str) -> Kernel:
    """The kernel that calls `function`. Raises if its signature does not fit the op."""
    positional = op.names[: len(op.names) - len(op.keywords)]
    parameters = parameters_for(function, ["op", *positional], str(op.schema), op.keywords)[1:]
    boxed, adapters, tensor_only = set(), [], set()
    for index, (argument, parameter) in enumerate(zip(op.schema.args, parameters, strict=True)):
        if op.overload is not None and (argument.type != Type(Kind.TENSOR) or parameter.kind is parameter.VAR_KEYWORD):
            tensor_only |= {index} if Cast.NUMBER in argument.casts else set()
            continue  # It arrives as torch passes it.
        wanted = _annotated_types(function, parameter)
        if device in array_device.names and argument.type == Type(Kind.TENSOR):
            wanted = {each if each in (*_NUMBER_TYPES, Scalar) else torch.Tensor for each in wanted}  # its arrays
        forms = _forms(argument)
        form = next((form for form in forms if form in wanted), None)
        if wanted and form is None:
            choices = " or ".join(dict.fromkeys(form.__name__ for form in forms if form not in _SEQUENCE_TYPES[1:]))
            raise ArgumentTypeError(
                f"{_title(function)} annotates {parameter.name} as {inspect.formatannotation(parameter.annotation)}, "
                f"but the op passes '{argument}' there; use {choices}"
            )
        adapter = forms.get(form)
        if Cast.NUMBER in argument.casts and wanted.isdisjoint(_NUMBER_TYPES):
            if Scalar in wanted:
                adapter = _box_number
            else:
                tensor_only.add(index)
        if adapter is not None:
            adapters.append((index, adapter))
        if form is not None and issubclass(form, Value):
            boxed.add(index)
    return Kernel(function, device, None, (), frozenset(boxed), tuple(adapters), frozenset(tensor_only))


def parameters_for(
    function: Callable[..., Any], positional: Sequence[str], schema: str, keywords: Sequence[str] = ()
) -> list[inspect.Parameter]:
    """The parameter of `function` that receives each of these arguments. Raises unless all have one."""
    signature = _signature(function)
    expected = ", ".join([*positional, *(["*", *keywords] if keywords else [])])
    try:
        signature.bind(*positional, **dict.fromkeys(keywords))
    except unless_interrupt(TypeError) as error:
        raise ArgumentTypeError(f"{_title(function)} must take ({expected}) to fit {schema}: {error}") from None

    declared = list(signature.parameters.values())
    rest = next((index for index, p in enumerate(declared) if p.kind is p.VAR_POSITIONAL), len(declared))
    parameters = [declared[min(index, rest)] for index in range(len(positional))]
    for name, parameter in zip(positional, parameters, strict=True):
        # Names are free, but one that belongs to another argument means that the order is mixed up.
        if parameter.name != name and parameter.name in positional:
            raise ArgumentTypeError(
                f"{_title(function)} has {parameter.name} where {name} is passed; it must take ({expected})"
            )
    return parameters + [signature.parameters.get(name, declared[-1]) for name in keywords]


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    try:
        if sys.version_info >= (3, 14):  # It would evaluate every annotation, though some names are for type checkers.
            return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)
        return inspect.signature(function)
    except unless_interrupt(TypeError, ValueError):
        got = describe(function)
        raise ArgumentTypeError(f"only a function with a signature can be registered, but got {got}") from None


def _annotated_types(function: Callable[..., Any], parameter: inspect.Parameter) -> set[Any]:
    """The classes in a parameter's annotation, other than None. It is empty if anything will do."""
    annotation = parameter.annotation
    if any(isinstance(each, (str, typing.ForwardRef)) for each in _classes(annotation)):
        holder = types.SimpleNamespace(__annotations__={"hint": annotation})
        try:
            names = _USUAL_NAMES | getattr(inspect.unwrap(function), "__globals__", {})
            annotation = typing.get_type_hints(holder, names)["hint"]
        except unless_interrupt(NameError, AttributeError, SyntaxError, TypeError) as error:
            raise ArgumentTypeError(
                f"the annotation of {parameter.name} in {_title(function)} cannot be resolved: {error}"
            ) from None
    classes = _classes(annotation) - {type(None)}
    return set() if classes & {inspect.Parameter.empty, Any, object} else classes


def _classes(annotation: Any) -> set[Any]:
    origin, members = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return set().union(*map(_classes, members))
    if origin is typing.Annotated:
        return _classes(members[0])
    if origin is typing.Literal:
        return {type(member) for member in members}
    return {origin or annotation}


def _forms(argument: Argument) -> _Forms:
    """The annotations that fit an argument, the plain form first."""
    if argument.type.depth:
        return {**dict.fromkeys(_SEQUENCE_TYPES), list: list, ValueTuple: ValueTuple}
    if argument.type.kind is Kind.ENUM:
        return {int: None, str: argument.words.__getitem__, Int64Imm: Int64Imm}
    return _SCALAR_FORMS[argument.type.kind]


def _id_of(value: torch.dtype | torch.device) -> int:
    number = ID_BY_DTYPE.get(value) if isinstance(value, torch.dtype) else ID_BY_DEVICE.get(value.type)
    if number is None:
        raise ArgumentValueError(f"its customize function takes an id, and {value} has none")
    return number


def _box_number(value: Any) -> Any:
    return value if isinstance(value, torch.Tensor) else Scalar(value)


def _title(function: Callable[..., Any]) -> str:
    return f"{getattr(function, '__name__', 'the function')}()"


_ID_FORMS: _Forms = {int: _id_of, Int64Imm: lambda value: Int64Imm(_id_of(value))}
_SCALAR_FORMS: dict[Kind, _Forms] = {
    Kind.TENSOR: {torch.Tensor: None},
    Kind.INT: {int: None, Int64Imm: Int64Imm},
    Kind.FLOAT: {float: None, FP32Imm: FP32Imm},
    Kind.BOOL: {bool: None, BoolImm: BoolImm},
    Kind.STR: {str: None, StringImm: StringImm},
    Kind.NUMBER: {**dict.fromkeys(_NUMBER_TYPES), Scalar: Scalar},
    Kind.DTYPE: {torch.dtype: None, **_ID_FORMS},
    Kind.DEVICE: {torch.device: None, str: str, **_ID_FORMS},
}
# What an annotation means by a name that its module imports only for type checkers.
_USUAL_NAMES: dict[str, Any] = {"torch": torch} | {
    form.__name__: form for forms in (*_SCALAR_FORMS.values(), (*_SEQUENCE_TYPES, ValueTuple)) for form in forms
}
