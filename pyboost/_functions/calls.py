"""The generated call functions behind the public ones."""

import textwrap
from collections.abc import Callable
from typing import Any

from ..dispatcher.call.op import OPS
from .annotations import annotations_of


def call_function(name: str) -> Callable[..., Any]:
    """Calls the built-in op of this name, even after a user's op file has given the name to another."""
    return OPS[name].call


def plain_function(name: str) -> Callable[..., Any]:
    """An op's call function, made to be its public function. A wrapper would add a Python frame to every call."""
    schema, function = OPS[name].schema, call_function(name)
    function.__name__ = function.__qualname__ = schema.public
    function.__module__ = "pyboost"  # where pickle looks for it
    function.__doc__ = textwrap.fill(schema.doc, 110, break_on_hyphens=False)
    function.__annotations__ = annotations_of(schema)
    return function
