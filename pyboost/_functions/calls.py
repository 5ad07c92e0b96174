"""Joins a public function, written out for editors and type checkers, to an op's generated function."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from ..dispatcher.call.generate import generate
from ..dispatcher.call.op import OPS

F = TypeVar("F", bound=Callable[..., Any])


def generated(name: str) -> Callable[[F], F]:
    """Gives a bodiless function, whose parameters are those of the op `name`, that op's generated body.

    A wrapper would add a Python frame to every call; this way the public function is the call function.
    """

    def replace(declared: F) -> F:
        op, code = OPS[name], declared.__code__
        function = call_function(name)
        if code.co_varnames[: code.co_argcount] != op.names or declared.__defaults__ != function.__defaults__:
            raise TypeError(f"{declared.__name__} must have the parameters and defaults of {op.schema}")
        functools.update_wrapper(function, declared)
        del function.__wrapped__  # type: ignore[attr-defined]  # Tools that unwrap would find no body.
        return cast(F, function)

    return replace


def call_function(name: str) -> Callable[..., Any]:
    """The generated function of an op, for a public function whose parameters differ from the op's."""
    op = OPS[name]
    op.call = generate(op)
    return op.call
