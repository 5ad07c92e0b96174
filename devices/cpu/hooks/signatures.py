"""Describes how Python calls each overload of the core, from torch's schemas."""

import sys
from typing import Any, NamedTuple

import torch

from ....dispatcher import torch_private


class Signature(NamedTuple):
    name: str
    names: list[str | None]  # None for a parameter that cannot be given by name
    defaults: list[Any]  # ... for a parameter that has none
    positional: int
    self: int = 0  # where a method's tensor goes
    numbers: int = 0  # a bit for each position where a number may stand for a tensor
    lone_ints: int = 0  # and for each where an int may stand for a list of one
    gathers_ints: bool = False  # as `x.view(2, 3)` does
    is_factory: bool = False
    result_type: type | None = None


def of_own_function(name: str, parameters: str) -> Signature:
    """`parameters` is written as in Python, and None is the only default."""
    words = parameters.replace(",", "").split()
    positional = words.index("*") if "*" in words else len(words)
    words = [word for word in words if word != "*"]
    names = [_keyword(word.removesuffix("=None")) for word in words]
    return Signature(name, names, [None if word.endswith("=None") else ... for word in words], positional)


def of_overload(name: str, as_method: bool) -> Signature:
    overload = torch_private.overload_named(name)
    schema = torch_private.schema_of(overload)
    arguments = schema.arguments
    names = [argument.name for argument in arguments]
    positional = [argument for argument in arguments if not argument.kwarg_only]
    given = [str(argument.type) for argument in positional if not (as_method and argument.name == "self")]
    has_fields = len(schema.returns) > 1 and all(result.name for result in schema.returns)
    return Signature(
        name,
        [_keyword(each) for each in names],
        [torch_private.default_of(each) if each.has_default_value() else ... for each in arguments],
        len(positional),
        self=names.index("self") if as_method else 0,
        numbers=~1 & 0xFFFF if torch_private.takes_numbers(overload) else 0,
        lone_ints=sum(1 << index for index, argument in enumerate(arguments) if argument.N == 1),
        gathers_ints=given == ["List[int]"],
        is_factory="pin_memory" in names and not as_method,
        result_type=getattr(torch.return_types, overload.overloadpacket.__name__) if has_fields else None,
    )


def _keyword(name: str) -> str | None:
    """The core compares names by identity, as Python first does."""
    return None if name == "self" else sys.intern(name)
